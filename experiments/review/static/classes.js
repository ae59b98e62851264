// The list of classes, where they are added, renamed and merged.

import { act } from "./actions.js";
import { $, classNamed, count, element, get, plural, post, postAsking, quoted, state } from "./common.js";
import { drawList, sending } from "./drawing.js";
import { followRenaming } from "./history.js";

const screen = $("#classes");

function rename(form, old, typed) {
  const sent = sending(form);
  const saving = async () => {
    const now = await postAsking("rename", { old, new: typed });
    if (now === null) return;
    followRenaming(old, now);
    await sent();
    const line = [...$("tbody", screen).children].find(({ key }) => key === now);
    if (line && document.activeElement === document.body) $("input", line).focus();
    return `${quoted([old])} is now ${quoted([now])}.`;
  };
  act(form, saving, { subject: `class “${old}”` });
}

function line({ name }) {
  const input = element("input", { defaultValue: name, dir: "auto", required: true, ariaLabel: `Name of ${name}` });
  input.setAttribute("list", "names");
  const button = element("button", { className: "primary" });
  const remove = element("button", { type: "button", className: "quiet", ariaLabel: `Delete ${name}` }, "Delete");
  const deleting = () => post("delete_class", { name }).then(() => `Deleted ${quoted([name])}.`);
  remove.onclick = () => act(remove, deleting, { subject: `“${name}”`, failure: "Not deleted" });
  const form = element("form", { className: "naming", autocomplete: "off" }, input, button, remove);
  form.oninput = () => {
    button.hidden = input.value === name;
    button.textContent = [name, undefined].includes(classNamed(input.value)) ? "Rename" : "Merge";
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    if (input.value !== name) rename(form, name, input.value);
  };
  const links = ["labelled", "unlabelled"].map((status) =>
    element("a", { href: `#rows?${new URLSearchParams({ name, status })}`, title: "Show these texts" }),
  );
  function show({ labelled, predicted, unused }) {
    remove.hidden = !unused;
    [links[0].textContent, links[1].textContent] = [count(labelled), count(predicted)];
    form.oninput();
  }
  const counts = links.map((link) => element("td", { className: "number" }, link));
  return element("tr", { show }, element("td", { className: "wide" }, form), ...counts);
}

$("form", screen).onsubmit = (event) => {
  event.preventDefault();
  const [form, name] = [event.target, event.target.elements.name.value];
  const sent = sending(form);
  const adding = async () => {
    const known = classNamed(name);
    await post("add_class", { name });
    await sent();
    return known ? `${quoted([known])} is a class already.` : `Added ${quoted([name])}.`;
  };
  act(form, adding, { subject: `class “${name}”` });
};

export const classesScreen = {
  read: () => get("classes"),

  draw(classes) {
    drawList($("tbody", screen), classes, ({ name }) => name, line);
    const unseen = state.unseen ? ` They leave out ${plural(state.unseen, "random text")} that you have yet to label.` : "";
    $(".note", screen).textContent = `The counts are of distinct texts.${unseen}`;
  },
};
