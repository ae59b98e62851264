// Requests to the server, the state that each reply brings, and small builders of elements.
// Users' text enters the page only as text nodes, never as markup.

const token = new URLSearchParams(location.search).get("token") ?? "";

export const $ = (selector, root = document) => root.querySelector(selector);
export const count = (number) => number.toLocaleString("en");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.round(100 * share)}%`;
export const fold = (name) => name.normalize("NFKC").toLowerCase().trim().replace(/\s+/g, " ");
export const quoted = (labels) => (labels.length ? `“\u2068${labels.join("; ")}\u2069”` : "no class");

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

export let state = null;
export const changes = new EventTarget();
let sent = 0;
let applied = 0;

export async function fetched(address, options = {}) {
  const headers = { "X-Token": token, "Content-Type": "application/json" };
  const response = await fetch(address, { ...options, headers }).catch(() => {
    throw new Error("The server does not answer. Start `wordlab --review` again; earlier answers are safe.");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({ error: response.statusText }));
  throw Object.assign(new Error(error), { conflict: response.status === 409 });
}

async function call(address, options) {
  const number = ++sent;
  const reply = await (await fetched(address, options)).json();
  // A reading that overlapped a change may be older than it, whichever was sent first.
  if (options || number > applied) {
    applied = options ? sent : number;
    state = reply.state;
    changes.dispatchEvent(new Event("state"));
  }
  return reply.result;
}

export const get = (name, query = {}) => call(`api/${name}?${new URLSearchParams(query)}`);
export const post = (name, body = {}) => call(`api/${name}`, { method: "POST", body: JSON.stringify(body) });

let fading;

export function confirmSaved(message) {
  $("#problem").textContent = "";
  $("#saved").textContent = message;
  clearTimeout(fading);
  fading = setTimeout(() => ($("#saved").textContent = ""), 5000);
}

// Runs an action, and if it fails says so until a later one succeeds. Gives the error, if any.
export async function attempt(action, failure = "Not saved.") {
  try {
    await action();
  } catch (error) {
    $("#saved").textContent = "";
    $("#problem").textContent = `${failure} ${error.message}`;
    return error;
  }
}

// The class that a typed name means, if there is one.
export const classNamed = (typed) => state.classes.find((name) => fold(name) === fold(typed));
