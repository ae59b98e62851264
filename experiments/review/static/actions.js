// The one way to change something, so that one gesture is one change, and its outcome is told.

import { $, get } from "./common.js";

const SETTLING = 350; // milliseconds: longer than a key's bounce, shorter than reading a text
const SLOW = 700;
const saved = $("#saved");
let queue = Promise.resolve();
let settled = Promise.resolve();
let fading;

// Something new has come under the user's finger. For a moment, a gesture that would answer it is
// `hasty`: it was meant for what stood there before.
export function settle() {
  document.body.classList.add("settling");
  const mine = new Promise((resolve) => setTimeout(resolve, SETTLING));
  settled = mine;
  mine.then(() => settled === mine && seen());
}

export const hasty = () => document.body.classList.contains("settling");
export const busy = (control) => control.ariaBusy === "true";

function swallow(event) {
  event.preventDefault();
  event.stopPropagation();
}

// Whoever types, or moves on with an arrow, has seen the new place.
export const seen = () => document.body.classList.remove("settling");
addEventListener("input", seen, true);
addEventListener("keydown", ({ key }) => /^Arrow(Up|Down)$/.test(key) && seen(), true);

// A double click, or Enter held down, counts once.
const ONCE = "button:not([data-step]), li";
addEventListener("click", (event) => event.detail > 1 && event.target.closest(ONCE) && swallow(event), true);
addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && swallow(event), true);

function say(message, waiting = false) {
  saved.textContent = message;
  saved.classList.toggle("waiting", waiting);
  clearTimeout(fading);
  if (!waiting) fading = setTimeout(() => (saved.textContent = ""), 5000);
}

function tell(message, problem) {
  say(message);
  $("#problem").textContent = problem;
}

// Runs `action` after those before it, unless the same `control` has one under way. The action
// gives its message, if it did anything. A failure names its `subject`, and shows until a success.
export function act(control, action, { subject = "", failure = "Not saved", waiting = "Saving…" } = {}) {
  if (busy(control)) return;
  control.ariaBusy = true;
  queue = queue.then(async () => {
    const slow = setTimeout(() => say(waiting, true), SLOW);
    let outcome;
    try {
      const message = await action();
      if (message != null) outcome = [message, ""];
    } catch (error) {
      const named = error.message.includes(subject) ? "" : `: ${subject}`;
      outcome = ["", `${failure}${named}. ${error.message}`];
      if (error.conflict) await get("state").catch(() => {});
    }
    clearTimeout(slow);
    if (saved.matches(".waiting")) say("");
    control.ariaBusy = false;
    if (outcome) settled.then(() => tell(...outcome));
  });
}

$("#problem").onclick = () => ($("#problem").textContent = "");
