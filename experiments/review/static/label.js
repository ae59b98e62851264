// The screen that shows the rows to label, or the labels to check, one at a time.

import { act, busy, hasty, settle } from "./actions.js";
import { Card } from "./card.js";
import { $, count, get, plural, post, state } from "./common.js";
import { answer, lastStep, skip, undo } from "./history.js";

const screen = $("#label");
const done = $(".done", screen);
const button = (name) => $(`[data-do=${name}]`, done);

const answeredElsewhere = ({ id, labels }) =>
  get("text", { id }).then((now) => JSON.stringify(now.labels) !== JSON.stringify(labels), () => true);

// The next text appears only when the server has saved this one, or has another answer for it.
async function advancing(saving) {
  try {
    const message = await saving;
    advance();
    return message;
  } catch (error) {
    if (error.conflict && (await answeredElsewhere(card.item))) advance();
    throw error;
  }
}

const card = new Card($(".holder", screen), {
  answer: (item, labels, isNew) => advancing(answer(item, labels, isNew)),
  skip: () => card.send((item) => advancing(skip(item))),
  undo: goBack,
  showAgain: display,
});

function goBack() {
  const undoing = async () => {
    const step = lastStep();
    if (!step) return;
    const message = await undo();
    display(await get("text", { id: step.id }));
    return message;
  };
  act(card.root, undoing, { subject: lastStep()?.title, failure: "Not undone" });
}

button("retrain").onclick = () => hasty() || $("#retrain").click();
button("undo").onclick = goBack;
button("unskip").onclick = () =>
  act(card.root, () => advancing(post("skip", { ids: state.skipped, skipped: false }).then(() => "")));

function display(item) {
  card.root.hidden = !item;
  done.hidden = Boolean(item);
  if (item) card.show(item);
  describe();
  if (item) card.focus();
  else button("retrain").focus();
}

// A repeat of the gesture that answered one text must not answer the next.
function advance() {
  display(state.next);
  settle();
}

function ending() {
  const { offered, checking, labels, trained_on: trained, retraining } = state;
  const fresh = labels > trained ? plural(labels - trained, "new label") : "your answers";
  if (retraining.status === "running") return ["Retraining", "The next rows will appear here when it ends."];
  if (!checking) return ["This round is done", `Retrain to learn from ${fresh}, and to get the next rows.`];
  if (offered) return ["You have seen every doubtful label", "Retrain to learn from your corrections, or get the table under Results."];
  return ["No rows are left to label", "Any label can be corrected under All rows, and the table is under Results."];
}

function describe() {
  const { answered, offered, skipped, checking } = state;
  $(".batch", screen).hidden = !offered;
  Object.assign($("progress", screen), { max: offered || 1, value: answered + skipped.length });
  const skips = skipped.length ? `, ${count(skipped.length)} skipped` : "";
  const what = checking ? "doubtful labels checked" : "labelled";
  $(".batch span", screen).textContent = `${count(answered)} of ${count(offered)} ${what}${skips}`;
  for (const undoing of screen.querySelectorAll("[data-do=undo]")) undoing.disabled = !lastStep();
  Object.assign(button("unskip"), { hidden: !skipped.length, textContent: `Go through the ${count(skipped.length)} skipped` });
  [$("h2", done).textContent, $("p", done).textContent] = ending();
}

export const labelScreen = {
  enter() {
    if (card.root.hidden || !card.item || card.item.id !== state.next?.id) display(state.next);
    else card.focus();
  },

  // The text in view stays while the state changes, so that a key never meets another one.
  read: () => card.root.hidden || busy(card.root) || card.follow(),

  draw() {
    if (card.root.hidden && state.next && !busy(card.root)) display(state.next);
    else describe();
  },

  press(event) {
    const undoing = (event.ctrlKey || event.metaKey) && event.key === "z" && !card.input.value;
    if (undoing || (card.root.hidden && event.key === "ArrowLeft" && !event.altKey)) {
      event.preventDefault();
      if (!event.repeat) goBack();
    } else if (!card.root.hidden) card.press(event);
  },
};
