// The groups that were found without labels: their map, and a form that names each one.

import { mayMerge } from "./classes.js";
import { $, attempt, classNamed, confirmSaved, element, get, plural, post, quoted } from "./common.js";
import { followRenaming } from "./history.js";

const screen = $("#groups");
const map = $("svg", screen);
const colour = (index) => `oklch(${index % 2 ? 0.72 : 0.6} 0.15 ${(255 + index * 137.5) % 360})`;
const inputs = () => screen.querySelectorAll(".naming input");

function spotlight(index) {
  [...map.children].forEach((dots, place) => dots.classList.toggle("faint", index >= 0 && place !== index));
}

function dots(points, index) {
  const path = document.createElementNS(map.namespaceURI, "path");
  const members = points.filter(([, , group]) => group === index);
  path.setAttribute("d", members.map(([x, y]) => `M${100 * x} ${100 * y}h0`).join(""));
  path.setAttribute("stroke", colour(index));
  path.onclick = () => inputs()[index].select();
  return path;
}

function example({ id, text, labels }, group) {
  const foreign = labels !== null && !labels.includes(group.class);
  const checked = labels === null ? !group.named : !foreign;
  const box = element("input", { type: "checkbox", value: id, checked, disabled: labels !== null });
  const note = foreign && element("small", { className: "muted" }, ` labelled ${quoted(labels)}`);
  return element("label", {}, box, element("span", { dir: "auto" }, text, note));
}

function panel(group, index, groups) {
  const input = element("input", { value: group.class, dir: "auto", required: true });
  input.ariaLabel = `Name of group ${index + 1}`;
  input.setAttribute("list", "names");
  const swatch = element("span", { className: "swatch" });
  swatch.style.background = colour(index);
  const button = element("button", { className: group.named ? "" : "primary" }, group.named ? "Rename" : "Name");
  const phrases = element("bdi", {}, group.phrases.join(", "));
  const form = element(
    "form",
    { className: `panel group ${group.named ? "named" : ""}`, autocomplete: "off" },
    element("div", { className: "naming" }, swatch, input, button),
    element("p", { className: "muted" }, plural(group.size, "row"), group.phrases.length > 0 && " · ", phrases),
    ...group.typical.map((text) => example(text, group)),
  );
  form.onmouseenter = () => spotlight(index);
  form.onmouseleave = () => spotlight(-1);
  form.addEventListener("focusin", () => spotlight(index));
  form.onsubmit = (event) => {
    event.preventDefault();
    const shared = groups.some((other) => other !== group && other.class === group.class);
    if (group.named && !shared && !mayMerge(group.class, input.value)) return;
    const ticked = [...form.querySelectorAll("label input:checked")];
    attempt(async () => {
      await post("name_group", { group: group.name, name: input.value, examples: ticked.map(({ value }) => value) });
      const name = classNamed(input.value) ?? input.value;
      if (!shared) followRenaming(group.class, name);
      await load();
      confirmSaved(`Saved the group as ${quoted([name])}, with ${plural(ticked.length, "labelled text")}.`);
      const next = inputs()[index + 1] ?? inputs()[index];
      next.select();
      next.form.scrollIntoView({ block: "nearest" });
    });
  };
  return form;
}

async function load() {
  const { groups, map: points } = await get("groups");
  $(".list", screen).replaceChildren(...groups.map(panel));
  map.replaceChildren(...groups.map((_, index) => dots(points, index)));
}

export const groupsScreen = { enter: () => attempt(load, "Not loaded.") };
