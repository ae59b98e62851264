// The searchable list of all rows, and the dialog that corrects one.

import { Card } from "./card.js";
import { $, attempt, count, element, get, percent, plural, state } from "./common.js";
import { answer } from "./history.js";

const screen = $("#rows");
const form = $("form", screen);
const dialog = $("#correction");
let page = { start: 0, page: 0 };
let asked = 0;
let busy = false;

async function save(item, labels, isNew) {
  if (busy) return;
  busy = true;
  const place = page.items.findIndex(({ id }) => id === item.id);
  await attempt(() => answer(item, labels, isNew));
  dialog.close();
  await load(page.start);
  const buttons = screen.querySelectorAll("tbody button");
  buttons[Math.min(place, buttons.length - 1)]?.focus();
  busy = false;
}

const card = new Card(dialog, { answer: save, remove: (item) => save(item, null), close: () => dialog.close() });

function correct({ id }) {
  attempt(async () => {
    const item = await get("text", { id });
    dialog.showModal();
    card.show(item);
    card.button("remove").hidden = !item.answered;
    card.focus();
  }, "Not loaded.");
}

function line(item) {
  const known = item.labels !== null;
  const none = item.random ? "to be labelled" : known || state.multi_label ? "no class" : "held back";
  const names = (item.labels ?? item.predicted).join("; ");
  const button = element(
    "button",
    { className: `chip ${known ? "known" : ""} ${names ? "" : "muted"}`, title: "Change the label" },
    element("bdi", {}, names || none),
  );
  button.onclick = () => correct(item);
  const confidence = known ? "labelled" : item.confidence === null ? "" : percent(item.confidence);
  const copies = item.copies > 1 && element("small", { className: "muted" }, ` ×${count(item.copies)}`);
  return element(
    "tr",
    {},
    element("td", { className: "number muted" }, count(item.row), copies),
    element("td", { className: "words", dir: "auto" }, item.text + (item.cut ? "…" : "")),
    element("td", {}, button),
    element("td", { className: "number muted" }, confidence),
  );
}

function load(start) {
  const number = ++asked;
  return attempt(async () => {
    const found = await get("rows", { ...Object.fromEntries(new FormData(form)), start });
    if (number !== asked) return;
    page = found;
    $("tbody", screen).replaceChildren(...page.items.map(line));
    const end = page.start + page.items.length;
    $(".pages span", screen).textContent = page.total
      ? `${count(page.start + 1)} to ${count(end)} of ${plural(page.total, "text")}`
      : "No text fits.";
    $("[data-step='-1']", screen).disabled = page.start === 0;
    $("[data-step='1']", screen).disabled = end >= page.total;
  }, "Not loaded.");
}

let typing;
form.onsubmit = (event) => event.preventDefault();
form.oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(() => load(0), 150);
};
for (const button of screen.querySelectorAll("[data-step]")) {
  button.onclick = async () => {
    await load(page.start + button.dataset.step * page.page);
    scrollTo(0, 0);
    $("tbody button", screen)?.focus();
  };
}

export const rowsScreen = {
  // `name` is a class to show alone.
  enter(name) {
    const select = form.elements.name;
    const wanted = name || select.value;
    select.replaceChildren(new Option("Every class", ""), ...state.classes.map((label) => new Option(label, label)));
    select.value = state.classes.includes(wanted) ? wanted : "";
    if (!dialog.open) form.elements.words.focus();
    return load(0);
  },

  press(event) {
    if (dialog.open) return card.press(event);
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const stops = [form.elements.words, ...screen.querySelectorAll("tbody button")];
    if (!move || !stops.includes(event.target)) return;
    event.preventDefault();
    stops[stops.indexOf(event.target) + move]?.focus();
  },
};
