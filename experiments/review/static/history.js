// Answers and skips, with this tab's list of them for undoing. The list outlasts a reload.
// Each function that saves gives the message that says what it did.

import { post, quoted } from "./common.js";

const KEY = `undo ${location.search}`;
let steps = JSON.parse(sessionStorage.getItem(KEY) ?? "[]");

function keep(next) {
  steps = next.slice(-500);
  sessionStorage.setItem(KEY, JSON.stringify(steps));
}

export const lastStep = () => steps.at(-1);

// `labels` is null to take the answer back. `isNew` allows a class that does not exist yet.
export async function answer(item, labels, isNew = false) {
  const { id, title } = item;
  const saved = await post("answer", { id, labels, shown: item.labels, new: isNew });
  keep([...steps, { id, title, saved, before: item.answered ? item.labels : null }]);
  return labels ? `Saved ${title} as ${quoted(saved)}.` : `Removed your label from ${title}.`;
}

export async function skip({ id, title }) {
  await post("skip", { ids: [id], skipped: true });
  keep([...steps, { id, title, skipped: true }]);
  return `Skipped ${title}.`;
}

// Takes back the last step.
export async function undo() {
  const { id, title, saved, before, skipped } = steps.at(-1);
  try {
    if (skipped) await post("skip", { ids: [id], skipped: false });
    else await post("answer", { id, labels: before, shown: saved, new: true });
  } catch (error) {
    if (error.conflict) keep(steps.slice(0, -1));
    throw error;
  }
  keep(steps.slice(0, -1));
  return `Undid ${title}.`;
}

export function followRenaming(old, name) {
  const swap = (labels) => labels && [...new Set(labels.map((label) => (label === old ? name : label)))];
  keep(steps.map((step) => ({ ...step, saved: swap(step.saved), before: swap(step.before) })));
}
