// The searchable list of all rows, and the dialog that corrects one. The address holds the filters.

import { hasty, settle } from "./actions.js";
import { Card } from "./card.js";
import { $, count, element, get, percent, plural, state } from "./common.js";
import { drawList, drawn, loading, redraw } from "./drawing.js";
import { answer } from "./history.js";

const screen = $("#rows");
const form = $("form", screen);
const dialog = $("#correction");
const chips = () => [...screen.querySelectorAll("tbody button")];
const UNFILTERED = { words: "", name: "", status: "all", below: "1", order: "row", start: "0" };
let filters = UNFILTERED;
let lastAddress;
let page = { start: 0, page: 0, items: [] };

// If it fails, the dialog stays open, and after a conflict it shows the label that stands.
async function save(item, labels, isNew) {
  const place = page.items.findIndex(({ id }) => id === item.id);
  const message = await answer(item, labels, isNew).catch(async (error) => {
    if (error.conflict) show(await get("text", { id: item.id }));
    throw error;
  });
  await drawn();
  if (card.item.id !== item.id || card.retracting) return message;
  dialog.close();
  chips().at(Math.min(place, chips().length - 1))?.focus();
  settle();
  return message;
}

const card = new Card(dialog, {
  answer: save,
  showAgain: show,
  remove: () => card.send((item) => save(item, null)),
  close: () => dialog.close(),
});

function show(item) {
  card.show(item);
  settle();
  card.button("remove").hidden = !item.answered;
}

// The messages move into the dialog, which would hide them.
dialog.onclose = () => dialog.open || document.body.append($("footer"));

function open() {
  dialog.append($("footer"));
  dialog.showModal();
  card.focus();
}

function correct(id) {
  loading(async () => {
    const item = await get("text", { id });
    if (dialog.open || screen.hidden) return;
    $("#problem").textContent = card.input.value = "";
    open();
    show(item);
  });
}

function line({ id, row, copies, text, cut }) {
  const button = element("button", { title: "Change the label" });
  button.onclick = ({ detail }) => (!detail && hasty()) || correct(id);
  const confidence = element("td", { className: "number muted" });
  function show(item) {
    const known = item.labels !== null;
    const none = item.random ? "to be labelled" : known || state.multi_label ? "no class" : "held back";
    const names = (item.labels ?? item.predicted).join("; ");
    button.className = `chip ${item.suspect ? "doubted" : known ? "known" : ""} ${names ? "" : "muted"}`;
    button.replaceChildren(element("bdi", {}, names || none));
    const sureness = item.confidence === null ? "" : percent(item.confidence);
    confidence.textContent = item.suspect ? "probably wrong" : known ? "labelled" : sureness;
  }
  const repeats = copies > 1 && element("small", { className: "muted" }, ` ×${count(copies)}`);
  return element(
    "tr",
    { show },
    element("td", { className: "number muted" }, row ? count(row) : "–", repeats),
    element("td", { className: "words", dir: "auto" }, text + (cut ? "…" : "")),
    element("td", {}, button),
    confidence,
  );
}

// The address and the link to this screen keep the filters, for a reload and for coming back.
function filter(changes) {
  filters = { ...filters, ...changes };
  const query = new URLSearchParams(Object.entries(filters).filter(([name, value]) => value !== UNFILTERED[name]));
  const address = query.size ? `#rows?${query}` : "#rows";
  $("nav [href^='#rows']").setAttribute("href", address);
  // If the address has changed since, the user is on the way elsewhere, and `hashchange` is yet to come.
  if (location.hash !== lastAddress || address === lastAddress) return;
  history.replaceState(null, "", address);
  lastAddress = location.hash;
}

let typing;
form.onsubmit = (event) => event.preventDefault();
form.oninput = () => {
  filter({ ...Object.fromEntries(new FormData(form)), start: "0" });
  clearTimeout(typing);
  typing = setTimeout(redraw, 150);
};
for (const button of screen.querySelectorAll("[data-step]")) {
  button.onclick = async () => {
    filter({ start: String(page.start + button.dataset.step * page.page) });
    await redraw();
    scrollTo(0, 0);
    chips()[0]?.focus();
  };
}

// Puts the filters into the form, without any that it does not offer, such as a class that is gone.
function showFilters() {
  const classes = form.elements.name;
  if (JSON.stringify([...classes.options].map(({ value }) => value)) !== JSON.stringify(["", ...state.classes])) {
    classes.replaceChildren(new Option("Every class", ""), ...state.classes.map((name) => new Option(name, name)));
  }
  for (const field of form.elements) {
    if (field.value !== filters[field.name]) field.value = filters[field.name];
    if (field.selectedIndex < 0) field.selectedIndex = 0;
  }
  filter({ ...Object.fromEntries(new FormData(form)), start: /^\d+$/.test(filters.start) ? filters.start : "0" });
}

export const rowsScreen = {
  enter(query) {
    lastAddress = location.hash;
    filters = Object.fromEntries(Object.entries(UNFILTERED).map(([name, value]) => [name, query.get(name) ?? value]));
    if (!matchMedia("(pointer: coarse)").matches) form.elements.words.focus();
  },

  async read() {
    showFilters();
    if (dialog.open) await card.follow();
    return get("rows", filters);
  },

  draw(found) {
    page = found;
    drawList($("tbody", screen), page.items, ({ id }) => id, line);
    const end = page.start + page.items.length;
    $(".pages span", screen).textContent = page.total
      ? `${count(page.start + 1)} to ${count(end)} of ${plural(page.total, "text")}`
      : "No text fits.";
    $("[data-step='-1']", screen).disabled = page.start === 0;
    $("[data-step='1']", screen).disabled = end >= page.total;
  },

  press(event) {
    if (dialog.open) return card.press(event);
    if (card.continuesName(event)) return event.preventDefault(), card.retracting && open();
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const stops = [form.elements.words, ...chips()];
    if (!move || !stops.includes(event.target)) return;
    event.preventDefault();
    stops[stops.indexOf(event.target) + move]?.focus();
  },
};
