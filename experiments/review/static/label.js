// The screen that shows the rows to label, one at a time.

import { Card } from "./card.js";
import { $, attempt, count, get, plural, post, state } from "./common.js";
import { answer, canUndo, skip, undo } from "./history.js";

const screen = $("#label");
const done = $(".done", screen);
let busy = false;

// The next text appears only when the server has saved this one. `action` may give another text.
async function step(action) {
  if (busy) return;
  busy = true;
  const error = await attempt(async () => display((await action()) ?? state.next));
  if (error?.conflict) await get("state").then(() => display(state.next), () => {});
  busy = false;
}

const goBack = () => canUndo() && step(async () => get("text", { id: await undo() }));
const card = new Card($(".holder", screen), {
  answer: (item, labels, isNew) => step(() => answer(item, labels, isNew)),
  skip: (item) => step(() => skip(item)),
  undo: goBack,
});

$("[data-do=retrain]", done).onclick = () => $("#retrain").click();
$("[data-do=undo]", done).onclick = goBack;
$("[data-do=unskip]", done).onclick = () =>
  step(async () => void (await post("skip", { ids: state.skipped, skipped: false })));

function display(item) {
  card.root.hidden = !item;
  done.hidden = Boolean(item);
  if (item) card.show(item);
  describe();
  if (item) card.focus();
  else $("[data-do=retrain]", done).focus();
}

function describe() {
  const { answered, offered, skipped, labels, trained_on: trained, retraining } = state;
  Object.assign($("progress", screen), { max: offered || 1, value: answered + skipped.length });
  const skips = skipped.length ? `, ${count(skipped.length)} skipped` : "";
  $(".batch span", screen).textContent = `${count(answered)} of ${count(offered)} labelled${skips}`;
  for (const button of screen.querySelectorAll("[data-do=undo]")) button.disabled = !canUndo();
  const unskip = $("[data-do=unskip]", done);
  Object.assign(unskip, { hidden: !skipped.length, textContent: `Go through the ${count(skipped.length)} skipped` });
  $("h2", done).textContent = offered ? "This round is done" : "No rows are left to label";
  const fresh = labels > trained ? ` from ${plural(labels - trained, "new label")}` : "";
  $("p", done).textContent =
    retraining.status === "running"
      ? "The next rows will appear here when retraining ends."
      : offered
        ? `Retrain to learn${fresh || " from your answers"}, and to get the next rows.`
        : "Any label can be corrected under All rows, and the table is under Results.";
}

export const labelScreen = {
  enter: () => display(state.next),

  // The text in view stays while the state changes, so that a key never meets another one.
  update() {
    if (busy) return;
    if (card.root.hidden && state.next) display(state.next);
    else describe();
  },

  press(event) {
    const undoing = (event.ctrlKey || event.metaKey) && event.key === "z" && !card.input.value;
    if (undoing || (card.root.hidden && event.key === "ArrowLeft" && !event.altKey)) {
      event.preventDefault();
      if (!event.repeat) goBack();
    } else if (!card.root.hidden) card.press(event);
    else if (event.repeat) event.preventDefault();
  },
};
