// The one way to bring a screen up to date, without losing what the user has typed or ticked.
//
// A screen has `draw(data)`, and may have `read()`, which fetches the data. Its elements last from
// one drawing to the next, and a saved value goes into a field's `defaultValue` or `defaultChecked`,
// which the browser shows only while the user has not changed the field.

import { $, changes } from "./common.js";

export let screen = null;
export let stale = false;
let drawing;
let asked = 0;

// Fetches something to show, and says so if that fails, until the server is heard again.
export async function loading(load) {
  try {
    await load();
  } catch (error) {
    $("#connection").textContent = error.message;
    stale = true;
    changes.dispatchEvent(new Event("lost"));
  }
}

changes.addEventListener("state", () => ($("#connection").textContent = ""));

export function redraw(next = screen) {
  const number = ++asked;
  [screen, stale] = [next, false];
  drawing = loading(async () => {
    const data = await next?.read?.();
    if (number === asked) next?.draw(data);
  });
  return drawn();
}

// Waits until the screen shows the latest state.
export async function drawn() {
  for (let awaited; awaited !== drawing; ) await (awaited = drawing);
}

// Gives `parent` a child for each item. `build(item)` makes a new one, with a method `show(item)`.
export function drawList(parent, items, keyOf, build) {
  const keys = new Set(items.map(keyOf));
  const old = new Map([...parent.children].map((child) => [child.key, child]));
  const focused = document.activeElement;
  for (const [key, child] of old) if (!keys.has(key)) child.remove();
  items.forEach((item, place) => {
    const child = old.get(keyOf(item)) ?? Object.assign(build(item, place), { key: keyOf(item) });
    if (parent.children[place] !== child) parent.insertBefore(child, parent.children[place] ?? null);
    child.show(item);
  });
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
}

// Call it when a form is sent, and call its result when that is saved: the form then shows what the
// server has, but for any edits that were made in between.
export function sending(form) {
  const read = () => [...form.querySelectorAll("input")].map((field) => [field, field.value, field.checked]);
  const sent = read();
  return async () => {
    await drawn();
    const edited = read().filter((now) => sent.some((then) => then[0] === now[0] && String(then) !== String(now)));
    form.reset();
    for (const [field, value, checked] of edited) Object.assign(field, { value, checked });
    form.oninput?.();
  };
}
