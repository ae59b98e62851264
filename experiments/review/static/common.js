// Requests to the server, the state that each reply brings, and small builders of words and elements.
// Users' text enters the page only as text nodes, never as markup.

const token = new URLSearchParams(location.search).get("token") ?? "";
const SILENT = "The server does not answer. If it has stopped, start it again: saved answers are safe.";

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
    throw new Error(SILENT);
  });
  if (response.ok) return response;
  const { error, question } = await response.json().catch(() => ({ error: response.statusText }));
  throw Object.assign(new Error(error), { conflict: response.status === 409, question });
}

async function call(address, options) {
  const number = ++sent;
  const reply = await (await fetched(address, options)).json();
  // A reading that overlapped a change may be older than it, whichever was sent first.
  if (options.body || number > applied) {
    applied = options.body ? sent : number;
    state = reply.state;
    changes.dispatchEvent(new CustomEvent("state", { detail: { posted: Boolean(options.body) } }));
  }
  return reply.result;
}

export const get = (name, query = {}) =>
  call(`api/${name}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(30_000) });
export const post = (name, body = {}) => call(`api/${name}`, { method: "POST", body: JSON.stringify(body) });

// Posts a change that the server may have a question about. Gives null if the user says no.
export async function postAsking(name, body) {
  try {
    return await post(name, { ask: true, ...body });
  } catch (error) {
    if (!error.question) throw error;
    return confirm(error.message) ? post(name, { ...body, ask: false }) : null;
  }
}

// The class that a typed name means, if there is one.
export const classNamed = (typed) => state.classes.find((name) => fold(name) === fold(typed));
