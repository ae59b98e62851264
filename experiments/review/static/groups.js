// The groups that were found without labels: their map, and a form that names each one.

import { act, busy, hasty, settle } from "./actions.js";
import { $, classNamed, element, get, plural, postAsking, quoted } from "./common.js";
import { drawList, sending } from "./drawing.js";
import { followRenaming } from "./history.js";

const screen = $("#groups");
const map = $("svg", screen);
const colour = (index) => `oklch(${index % 2 ? 0.72 : 0.6} 0.15 ${(255 + index * 137.5) % 360})`;
const inputs = () => screen.querySelectorAll(".naming input");
let groups = [];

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

function example({ id, text }) {
  const box = element("input", { type: "checkbox", value: id });
  const note = element("small", { className: "muted" });
  function show({ labels, group }) {
    box.disabled = labels !== null && !labels.includes(group.class);
    box.defaultChecked = labels === null ? !group.named : !box.disabled;
    note.textContent = box.disabled ? ` labelled ${quoted(labels)}` : "";
  }
  return element("label", { show }, box, element("span", { dir: "auto" }, text, note));
}

// `shown` is the name that the group had when the user began to type another.
function save(form, group, shown) {
  const name = $(".naming input", form).value;
  const boxes = [...form.querySelectorAll("label input:enabled")];
  const ids = (wanted) => boxes.filter(wanted).map(({ value }) => value);
  const examples = ids((box) => box.checked);
  const unticked = ids((box) => box.defaultChecked && !box.checked);
  const shared = groups.some((other) => other !== group && other.class === group.class);
  // A group that joins a class in sight can leave it again. Any other merge needs a question.
  const ask = !classNamed(name) || (group.named && !shared);
  const sent = sending(form);
  const saving = async () => {
    const now = await postAsking("name_group", { group: group.name, name, examples, unticked, shown, ask });
    if (now === null) return;
    if (!shared) followRenaming(group.class, now);
    await sent();
    const labelled = groups.find((other) => other.name === group.name).typical.filter(({ labels }) => labels?.includes(now));
    return `Saved the group as ${quoted([now])}, with ${plural(labelled.length, "labelled text")}.`;
  };
  act(form, saving, { subject: `the group “${shown}”` });
}

function panel(group, index) {
  const input = element("input", { dir: "auto", required: true, ariaLabel: `Name of group ${index + 1}` });
  input.setAttribute("list", "names");
  const swatch = element("span", { className: "swatch" });
  swatch.style.background = colour(index);
  const [button, examples] = [element("button"), element("div")];
  const phrases = element("bdi", {}, group.phrases.join(", "));
  const unsaved = element("p", { className: "doubt", role: "status" }, "These changes are not saved yet.");
  const form = element(
    "form",
    { className: "panel group", autocomplete: "off" },
    element("div", { className: "naming" }, swatch, input, button),
    element("p", { className: "muted" }, plural(group.size, "row"), group.phrases.length > 0 && " · ", phrases),
    examples,
    unsaved,
  );
  let shown;
  form.show = (now) => {
    group = now;
    input.defaultValue = group.class;
    form.classList.toggle("named", group.named);
    drawList(examples, group.typical.map((text) => ({ ...text, group })), ({ id }) => id, example);
    form.oninput();
  };
  form.oninput = () => {
    const typed = input.value !== group.class;
    const reticked = [...examples.querySelectorAll("input")].some((box) => box.checked !== box.defaultChecked);
    if (!typed) shown = group.class;
    unsaved.hidden = !group.named || !(typed || reticked);
    button.className = !group.named || typed || reticked ? "primary" : "";
    button.textContent = !group.named ? "Name" : reticked && !typed ? "Save" : "Rename";
  };
  form.onmouseenter = () => spotlight(index);
  form.onmouseleave = () => spotlight(-1);
  form.addEventListener("focusin", () => spotlight(index));
  form.onsubmit = (event) => {
    event.preventDefault();
    if (busy(form) || (hasty() && input.value === group.class && document.activeElement === input)) return;
    save(form, group, shown ?? group.class);
    shown = null; // a conflict is told once
    const next = inputs()[index + 1] ?? input;
    next.select();
    next.form.scrollIntoView({ block: "nearest" });
    settle();
  };
  return form;
}

export const groupsScreen = {
  read: () => get("groups"),

  draw(found) {
    groups = found.groups;
    drawList($(".list", screen), groups, ({ name }) => name, panel);
    if (!map.children.length) map.append(...groups.map((_, index) => dots(found.map, index)));
  },
};
