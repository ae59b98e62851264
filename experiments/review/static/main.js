// The header, the progress of retraining, and the way between the screens.

import { classesScreen } from "./classes.js";
import { $, attempt, changes, element, get, percent, plural, post, state } from "./common.js";
import { groupsScreen } from "./groups.js";
import { labelScreen } from "./label.js";
import { interval, resultsScreen } from "./results.js";
import { rowsScreen } from "./rows.js";

const screens = {
  label: labelScreen,
  groups: groupsScreen,
  classes: classesScreen,
  rows: rowsScreen,
  results: resultsScreen,
};
const training = $("#training");
const dismissed = new Set();
let current = null;
let before = null;
let polling;

function navigate() {
  const [wanted, argument = ""] = location.hash.slice(1).split("/");
  const first = state.has_groups && !state.labels ? "groups" : "label";
  const name = Object.hasOwn(screens, wanted) ? wanted : first;
  $("#correction").close();
  for (const other of Object.keys(screens)) {
    $(`main > #${other}`).hidden = other !== name;
    $(`nav [href="#${other}"]`).ariaCurrent = other === name ? "page" : null;
  }
  current = screens[name];
  current.enter(decodeURIComponent(argument));
  scrollTo(0, 0);
}

function showTraining({ status, stage, share, seconds, error, warnings }) {
  if (status !== before?.retraining.status) training.hidden = status === "idle" || (!before && status === "finished");
  const texts = {
    running: () => `Retraining: ${stage}, ${seconds} s so far. You can go on labelling.`,
    finished: () => [`Retrained on ${plural(state.trained_on, "label")}.`, ...warnings].join(" "),
    failed: () => `Retraining failed, and your answers are safe. ${error}`,
  };
  $("span", training).textContent = texts[status]?.() ?? "";
  training.classList.toggle("bad", status === "failed");
  const bar = $("progress", training);
  bar.hidden = status !== "running";
  if (share == null) bar.removeAttribute("value");
  else bar.value = share;
  $("button", training).hidden = $("#retrain").disabled = status === "running";
  clearTimeout(polling);
  if (status === "running") polling = setTimeout(refresh, 500);
}

function notice(text) {
  const button = element("button", { className: "quiet" }, "Dismiss");
  button.onclick = () => {
    dismissed.add(text);
    button.parentElement.remove();
  };
  return element("div", { className: "banner" }, element("span", {}, text), button);
}

const changed = (field) => JSON.stringify(state[field]) !== JSON.stringify(before?.[field]);

changes.addEventListener("state", () => {
  const { labels, estimate } = state;
  const accuracy = estimate ? `accuracy ${percent(estimate.value)} (${interval(estimate)})` : "no estimate yet";
  $("#tally").replaceChildren(element("b", {}, plural(labels, "label")), ` · ${accuracy}`);
  $("nav [href='#groups']").hidden = !state.has_groups;
  showTraining(state.retraining);
  if (changed("classes")) $("#names").replaceChildren(...state.classes.map((name) => new Option(name)));
  if (changed("notices")) $("#notices").replaceChildren(...state.notices.filter((n) => !dismissed.has(n)).map(notice));
  const retrained = before && changed("round");
  before = state;
  current?.update?.();
  if (retrained && current === resultsScreen) current.enter();
});

const refresh = () => attempt(() => get("state"), "Not loaded.");
const retrain = () => attempt(() => post("retrain"), "Not started.");

$("#retrain").onclick = retrain;
$("button", training).onclick = () => (training.hidden = true);
$("#problem").onclick = () => ($("#problem").textContent = "");
addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return current?.press?.(event);
  event.preventDefault();
  retrain();
});

if (!(await refresh())) {
  navigate();
  addEventListener("hashchange", navigate);
  addEventListener("focus", refresh); // another tab, or a spreadsheet, may have been at work
}
