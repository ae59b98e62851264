// The estimated accuracy, the runs so far, and the download.

import { act } from "./actions.js";
import { $, count, element, fetched, get, percent, plural, state } from "./common.js";

const screen = $("#results");
export const interval = ({ low, high }) => `${Math.floor(100 * low)}–${Math.ceil(100 * high)}%`;

const SAMPLES = {
  drawn: (rows) => plural(rows, "randomly drawn label"),
  assumed: (rows) => `${plural(rows, "label")} assumed to be random`,
  whole: (rows) => `${plural(rows, "label")} of a wholly labelled table`,
};
const measuredOn = ({ estimate, sample }) => (estimate ? SAMPLES[sample](estimate.rows) : "–");

function line({ labels, estimate, sample }, index) {
  const cells = [count(labels), estimate ? percent(estimate.value) : "–", estimate ? interval(estimate) : "–"];
  const name = element("td", {}, index ? `Round ${index}` : element("bdi", {}, state.run));
  const numbers = cells.map((cell) => element("td", { className: "number" }, cell));
  return element("tr", {}, name, ...numbers, element("td", {}, measuredOn({ estimate, sample })));
}

// What it takes to get a first estimate.
function remedy(needed) {
  if (!needed) return "You have labelled enough random rows. Retrain to get the estimate.";
  const where = state.unseen
    ? `The Label screen has ${count(state.unseen)} waiting; retrain when you have done them.`
    : "None are waiting now. Each retraining draws more, unless --random-share is 0.";
  return `It needs labels for at least ${plural(needed, "more row")} drawn at random. ${where}`;
}

function basis(rounds, skipped, needed) {
  const { estimate, corrections, labels, trained_on: trained } = state;
  const { sample } = rounds.at(-1);
  const sentences = estimate ? [`Measured on ${measuredOn({ estimate, sample })}.`, estimate.assumption] : [remedy(needed)];
  if (estimate && sample === "drawn" && rounds.some((round) => round.sample === "assumed"))
    sentences.push(
      "Earlier figures rest on other labels, which were only assumed to be random. A lower figure or a wider",
      "interval here need not mean a worse model. More random rows narrow the interval.",
    );
  if (estimate && corrections)
    sentences.push(
      `It is probably too high: you changed ${count(corrections)} of these labels to what the model suggested,`,
      "while wrong labels that the model agrees with are never listed.",
    );
  if (skipped) sentences.push(`You skipped ${plural(skipped, "random row")}; leaving out hard ones makes it too high.`);
  if (labels > trained) sentences.push(`The model has yet to learn from ${plural(labels - trained, "new label")}.`);
  return sentences.filter(Boolean).join(" ");
}

// A bar for the plain count of each class, and on it a dot for the share, in its interval.
function drawShares(shares) {
  $(".shares", screen).hidden = !shares;
  if (!shares) return;
  const most = Math.max(1e-9, ...shares.classes.map(({ predicted, share }) => Math.max(predicted, share?.high ?? 0)));
  const mark = (className, from, to) => {
    const node = element("i", { className });
    Object.assign(node.style, { left: `${(100 * from) / most}%`, width: `${(100 * (to - from)) / most}%` });
    return node;
  };
  const tenths = (share, round = Math.round) => (round(Number((1000 * share).toFixed(6))) / 10).toFixed(1);
  const row = (role, ...cells) => element("div", { role: "row" }, ...cells.map((cell) => element("span", { role }, ...[cell].flat())));
  const rows = shares.classes.map(({ label, count: counted, predicted, share }) => {
    const marks = share ? [mark("range", share.low, share.high), mark("dot", share.value, share.value)] : [];
    const range = share && `${tenths(share.low, Math.floor)}–${tenths(share.high, Math.ceil)}%`;
    const figures = [`${count(counted)} (${tenths(predicted)}%)`, share ? `${tenths(share.value)}%` : "–", range ?? "–"];
    return row("cell", element("bdi", {}, label), [mark("counted", 0, predicted), ...marks], ...figures);
  });
  $(".shares p", screen).textContent = shares.about;
  $(".chart", screen).replaceChildren(row("columnheader", "Class", "", "Counted", "Share", "95% interval"), ...rows);
}

function draw({ rounds, shares, answers, sheet, skipped_random: skipped, random_needed: needed }) {
  const { estimate } = state;
  const range = estimate && element("small", { className: "muted" }, ` 95% interval ${interval(estimate)}`);
  $(".figure", screen).replaceChildren(estimate ? percent(estimate.value) : "None yet", range ?? "");
  $(".basis", screen).textContent = basis(rounds, skipped, needed);
  $(".doubts", screen).hidden = !state.suspects;
  $(".doubts a", screen).textContent = `See ${plural(state.suspects, "label")} that may be wrong`;
  $("tbody", screen).replaceChildren(...rounds.map(line));
  drawShares(shares);
  const places = {
    "Your answers, for --reviewed": answers,
    "The latest run, with its report.html, for --predict": rounds.at(-1).folder,
    "To label in a spreadsheet instead, fill in and save": sheet,
  };
  const entry = ([what, path]) => [element("dt", {}, what), element("dd", {}, element("code", {}, path))];
  $("dl", screen).replaceChildren(...Object.entries(places).flatMap(entry));
}

for (const button of screen.querySelectorAll("[data-kind]")) {
  const name = `labelled.${button.dataset.kind}`;
  const download = async () => {
    const href = URL.createObjectURL(await (await fetched(name)).blob());
    element("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    return `Downloaded ${name}.`;
  };
  button.onclick = () => act(button, download, { failure: "Not downloaded", waiting: `Preparing ${name}…` });
}

export const resultsScreen = { read: () => get("progress"), draw };
