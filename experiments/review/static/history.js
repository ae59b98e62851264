// Answers and skips, with this tab's list of them for undoing. The list outlasts a reload.

import { confirmSaved, count, post, quoted } from "./common.js";

const KEY = `undo ${location.search}`;
let steps = JSON.parse(sessionStorage.getItem(KEY) ?? "[]");

function keep(next) {
  steps = next.slice(-500);
  sessionStorage.setItem(KEY, JSON.stringify(steps));
}

export const canUndo = () => steps.length > 0;

// `labels` is null to take the answer back. `isNew` allows a class that does not exist yet.
export async function answer(item, labels, isNew = false) {
  const { id, random, row } = item;
  const saved = await post("answer", { id, labels, shown: item.labels, random, new: isNew });
  keep([...steps, { id, row, random, saved, before: item.answered ? item.labels : null }]);
  confirmSaved(labels ? `Saved row ${count(row)} as ${quoted(saved)}.` : `Removed your label from row ${count(row)}.`);
}

export async function skip({ id, row }) {
  await post("skip", { ids: [id], skipped: true });
  keep([...steps, { id, row, skipped: true }]);
  confirmSaved(`Skipped row ${count(row)}.`);
}

// Takes back the last step, and gives the id of its text.
export async function undo() {
  const { id, row, random, saved, before, skipped } = steps.at(-1);
  try {
    if (skipped) await post("skip", { ids: [id], skipped: false });
    else await post("answer", { id, labels: before, shown: saved, random, new: true });
  } catch (error) {
    if (error.conflict) keep(steps.slice(0, -1));
    throw error;
  }
  keep(steps.slice(0, -1));
  confirmSaved(`Undid row ${count(row)}.`);
  return id;
}

export function followRenaming(old, name) {
  const swap = (labels) => labels && [...new Set(labels.map((label) => (label === old ? name : label)))];
  keep(steps.map((step) => ({ ...step, saved: swap(step.saved), before: swap(step.before) })));
}
