// The header, the banners, and the way between the screens.

import { act } from "./actions.js";
import { classesScreen } from "./classes.js";
import { $, changes, element, get, percent, plural, post, state } from "./common.js";
import { loading, redraw, screen, stale } from "./drawing.js";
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
let before = null;
let polling;

function navigate() {
  if (!state) return;
  const [wanted, query] = location.hash.slice(1).split("?");
  const first = state.has_groups && !state.labels ? "groups" : "label";
  const name = Object.hasOwn(screens, wanted) ? wanted : first;
  if (name !== wanted) history.replaceState(null, "", `#${name}`);
  $("#correction").close();
  for (const other of Object.keys(screens)) {
    $(`main > #${other}`).hidden = other !== name;
    $(`nav [href^="#${other}"]`).ariaCurrent = other === name ? "page" : null;
  }
  document.body.classList.toggle("labelling", name === "label");
  screens[name].enter?.(new URLSearchParams(query));
  redraw(screens[name]);
  scrollTo(0, 0);
}

function showTraining({ status, stage, share, seconds, error, warnings, note }) {
  const texts = {
    running: () => `Retraining: ${stage}, ${seconds} s so far. You can go on labelling. ${note}`,
    finished: () => [`Retrained on ${plural(state.trained_on, "label")}.`, note, ...warnings].join(" "),
    failed: () => `Retraining failed, and your answers are safe. ${error}`,
    lost: () => "If the server has stopped, the retraining was cut off. Retrain when it is back.",
  };
  $("span", training).textContent = texts[status]?.() ?? "";
  training.classList.toggle("bad", status === "failed");
  const bar = $("progress", training);
  bar.hidden = status !== "running";
  if (share == null) bar.removeAttribute("value");
  else bar.value = share;
  $("button", training).hidden = $("#retrain").disabled = status === "running";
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
const retraining = () => state?.retraining.status === "running";

// Another tab, a spreadsheet or a retraining may be at work. A failure does not end the asking.
async function poll() {
  await loading(async () => {
    await get("state");
    if (stale && screen) redraw();
  });
  schedule();
}

function schedule() {
  clearTimeout(polling);
  polling = setTimeout(() => (document.hidden && !retraining() ? schedule() : poll()), retraining() ? 500 : 4000);
}

changes.addEventListener("state", ({ detail: { posted } }) => {
  const { labels, estimate, retraining: { status } } = state;
  const doubt = state.corrections ? ", probably too high" : "";
  const accuracy = estimate ? `accuracy ${percent(estimate.value)} (${interval(estimate)})${doubt}` : "no estimate yet";
  $("#tally").replaceChildren(element("b", {}, plural(labels, "label")), " · ", element("span", {}, accuracy));
  $("nav [href='#groups']").hidden = !state.has_groups;
  if (status !== before?.retraining.status || changed("round")) {
    training.hidden = status === "idle" || (!before && status === "finished");
    schedule();
  }
  showTraining(state.retraining);
  if (changed("classes")) $("#names").replaceChildren(...state.classes.map((name) => new Option(name)));
  if (changed("notices")) $("#notices").replaceChildren(...state.notices.filter((n) => !dismissed.has(n)).map(notice));
  const outdated = posted || changed("revision") || status !== before.retraining.status;
  before = state;
  if (!screen) navigate();
  else if (outdated) redraw();
});
changes.addEventListener("lost", () => retraining() && showTraining({ status: "lost" }));

const retrain = () =>
  act($("#retrain"), () => post("retrain").then(() => ""), { failure: "Not started", waiting: "Starting…" });

$("#retrain").onclick = retrain;
$("button", training).onclick = () => (training.hidden = true);
addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return screen?.press?.(event);
  event.preventDefault();
  retrain();
});
addEventListener("hashchange", navigate);
addEventListener("focus", poll);
poll();
