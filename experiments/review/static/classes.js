// The list of classes, where they are added, renamed and merged.

import { $, attempt, classNamed, confirmSaved, count, element, get, post, quoted } from "./common.js";
import { followRenaming } from "./history.js";

const screen = $("#classes");

// Whether the user, told that `typed` is another class, wants to merge `old` into it.
export function mayMerge(old, typed) {
  const other = classNamed(typed);
  if (!other || other === old) return true;
  return confirm(`Merge ${quoted([old])} into ${quoted([other])}? Their labels cannot be told apart afterwards.`);
}

function line({ name, labelled, predicted, unused }) {
  const input = element("input", { value: name, dir: "auto", required: true, ariaLabel: `Name of ${name}` });
  input.setAttribute("list", "names");
  const button = element("button", { className: "primary", hidden: true });
  const form = element("form", { className: "naming", autocomplete: "off" }, input, button);
  input.oninput = () => {
    button.hidden = input.value === name;
    button.textContent = [name, undefined].includes(classNamed(input.value)) ? "Rename" : "Merge";
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    if (input.value === name || !mayMerge(name, input.value)) return;
    attempt(async () => {
      const now = await post("rename", { old: name, new: input.value });
      followRenaming(name, now);
      await load();
      confirmSaved(`${quoted([name])} is now ${quoted([now])}.`);
      [...screen.querySelectorAll("tbody input")].find(({ value }) => value === now)?.focus();
    });
  };
  if (unused) {
    const remove = element("button", { type: "button", className: "quiet", ariaLabel: `Delete ${name}` }, "Delete");
    remove.onclick = () =>
      attempt(async () => {
        await post("delete_class", { name });
        await load();
        confirmSaved(`Deleted ${quoted([name])}.`);
      });
    form.append(remove);
  }
  const link = element("a", { href: `#rows/${encodeURIComponent(name)}`, title: "Show its rows" }, count(predicted));
  return element(
    "tr",
    {},
    element("td", { className: "wide" }, form),
    element("td", { className: "number" }, count(labelled)),
    element("td", { className: "number" }, link),
  );
}

async function load() {
  $("tbody", screen).replaceChildren(...(await get("classes")).map(line));
}

$("form", screen).onsubmit = (event) => {
  event.preventDefault();
  const input = event.target.elements.name;
  attempt(async () => {
    const known = classNamed(input.value);
    await post("add_class", { name: input.value });
    await load();
    confirmSaved(known ? `${quoted([known])} is a class already.` : `Added ${quoted([input.value])}.`);
    input.value = "";
  });
};

export const classesScreen = { enter: () => attempt(load, "Not loaded.") };
