// One text with its list of classes, and the keys that pick from the list.

import { act, busy, hasty, settle } from "./actions.js";
import { $, count, element, fold, get, percent, quoted, state } from "./common.js";
import { loading } from "./drawing.js";

const NUMBERED = 9;
const keysMove = () => state.modelled > NUMBERED;
const basis = () => JSON.stringify([state.round, state.classes]);
const searchable = (name) => fold(name).normalize("NFD").replace(/\p{M}/gu, "").replace(/[_-]/g, " ");

export class Card {
  // `actions` has answer(item, labels, isNew), and a function for each button that is wanted.
  constructor(holder, actions) {
    holder.append($("#card").content.cloneNode(true));
    this.root = $(".card", holder);
    this.actions = { ...actions, accept: () => this.accept(), more: () => this.showAll() };
    this.input = $("input", this.root);
    this.list = $("ul", this.root);
    this.list.id = `options-${holder.closest("[id]").id}`;
    this.input.setAttribute("aria-controls", this.list.id);
    this.input.oninput = () => this.fill();
    new ResizeObserver(() => this.reveal()).observe(this.list);
    for (const button of this.root.querySelectorAll("button")) {
      const action = this.actions[button.dataset.do];
      button.hidden = !action;
      button.onclick = () => {
        this.focus();
        action();
      };
    }
  }

  button = (name) => $(`[data-do=${name}]`, this.root);
  // A touch screen's keyboard would cover the classes.
  focus = () => (matchMedia("(pointer: coarse)").matches ? this.root : this.input).focus({ preventScroll: true });

  // Saves something about the text in view, unless the gesture came too soon to be meant for it.
  // What is typed from now on is for the next text.
  send(action) {
    if (busy(this.root) || hasty()) return;
    const { item } = this;
    const typed = this.input.value;
    this.input.value = "";
    const saving = async () => {
      try {
        return await action(item);
      } catch (error) {
        if (this.item.id === item.id) this.input.value ||= typed;
        throw error;
      } finally {
        this.fill();
      }
    };
    act(this.root, saving, { subject: item.title });
  }

  // Shows a text afresh.
  show(item) {
    this.added = new Set();
    this.retouched = false;
    this.describe(item);
    this.showText(item);
    $(".text", this.root).scrollTop = 0;
  }

  // Follows the classes and the model, with the same text and the user's ticks. A random text
  // stays without suggestions, and a label from another tab is left to raise its conflict.
  async follow() {
    const { id, random } = this.item;
    if (this.basis === basis()) return;
    const now = await get("text", { id });
    if (id !== this.item.id || busy(this.root) || this.basis === basis()) return;
    const offered = () => JSON.stringify([this.options[this.active], [...this.ticked], keysMove() && this.options]);
    const before = offered();
    this.describe(random ? this.item : { ...now, labels: this.item.labels && now.labels });
    if (offered() !== before) settle();
  }

  describe(item) {
    [this.item, this.basis] = [item, basis()];
    const ticked = this.retouched ? [...this.ticked] : (item.labels ?? item.predicted);
    this.ticked = new Set(ticked.filter((name) => state.classes.includes(name) || this.added.has(name)));
    const notes = [item.row ? `Row ${count(item.row)}` : "From a file of labels"];
    if (item.copies > 1) notes.push(`${count(item.copies)} rows have this text`);
    if (item.random) notes.push("drawn at random, so nothing is suggested");
    $(".about", this.root).textContent = notes.join(" · ");
    const doubt = item.suspect && `Labelled ${quoted(item.labels ?? [])}, but the other labels suggest ${quoted(item.predicted)}.`;
    Object.assign($(".doubt", this.root), { hidden: !doubt, textContent: doubt || "" });
    this.root.dataset.row = item.row;
    this.fill();
  }

  showText({ text, length, cut }) {
    $(".text", this.root).textContent = text + (cut ? "…" : "");
    $(".text", this.root).classList.toggle("long", length > 400);
    Object.assign(this.button("more"), { hidden: !cut, textContent: `Show all ${count(length)} characters` });
  }

  showAll() {
    const { id } = this.item;
    loading(async () => {
      const whole = await get("text", { id, whole: true });
      if (id === this.item.id) this.showText(whole);
    });
  }

  // The classes, with their keys. A few keep theirs from text to text. Of many, the likeliest come first.
  classes() {
    const all = new Set([...state.classes, ...this.added]);
    const likely = [...(this.item.labels ?? []), ...this.item.suggestions.map(({ name }) => name), ...this.ticked];
    const fixed = !keysMove();
    const ordered = [...new Set([...(fixed ? state.keys : likely), ...all])].filter((name) => all.has(name));
    const keys = fixed ? state.keys : ordered.slice(0, NUMBERED);
    return ordered.map((name) => ({ name, key: keys.indexOf(name) + 1 }));
  }

  // The classes that fit what is typed, the best first, and then the offer to add it.
  matches(typed) {
    const words = searchable(typed).split(" ").filter(Boolean);
    const same = ({ name }) => fold(name) === fold(typed);
    const fit = (option) => {
      const [name, wanted] = [searchable(option.name), words.join(" ")];
      return same(option) + (name === wanted) + name.startsWith(wanted);
    };
    const found = this.classes().filter(({ name }) => words.every((word) => searchable(name).includes(word)));
    const offer = typed && !found.some(same) ? [{ name: typed, isNew: true }] : [];
    return [...found.sort((a, b) => fit(b) - fit(a)).map(({ name }) => ({ name })), ...offer];
  }

  fill() {
    const typed = this.input.value.trim();
    this.options = this.input.value ? this.matches(typed) : this.classes();
    this.list.replaceChildren(...this.options.map((option, index) => this.line(option, index)));
    this.list.ariaMultiSelectable = state.multi_label;
    this.list.scrollTop = 0;
    const likeliest = this.item.labels?.[0] ?? this.item.suggestions[0]?.name;
    const start = state.multi_label ? -1 : this.options.findIndex(({ name }) => name === likeliest);
    this.highlight(typed ? 0 : start);
  }

  line({ name, key, isNew }, index) {
    const suggestion = this.item.suggestions.find((entry) => entry.name === name);
    const line = element(
      "li",
      { role: "option", id: `${this.list.id}-${index}`, onclick: () => this.pick(index) },
      element("kbd", { className: key ? "" : "blank" }, key ? String(key) : ""),
      state.multi_label && element("span", { className: "tick" }),
      element("span", { className: "name" }, isNew && "Add the class ", element("bdi", {}, name)),
      suggestion && element("span", { className: "chance" }, suggestion.probability < 0.005 ? "<1%" : percent(suggestion.probability)),
      suggestion?.reason && element("span", { className: "reason", dir: "auto" }, suggestion.reason),
    );
    line.onmousedown = (event) => event.preventDefault(); // the search box keeps the focus
    line.classList.toggle("suggested", Boolean(suggestion));
    if (state.multi_label) line.ariaSelected = this.ticked.has(name);
    return line;
  }

  highlight(index) {
    this.active = index;
    [...this.list.children].forEach((line, place) => {
      line.classList.toggle("active", place === index);
      if (!state.multi_label) line.ariaSelected = place === index;
    });
    const line = this.list.children[index];
    this.input.setAttribute("aria-activedescendant", line?.id ?? "");
    this.reveal();
    this.nameAccept();
  }

  nameAccept() {
    const name = this.options[this.active]?.name;
    const size = this.ticked.size;
    const saving = size ? `Save ${size} label${size > 1 ? "s" : ""}` : "No class applies";
    const ticking = this.input.value.trim() ? "Tick" : saving;
    const accepting = this.item.labels?.includes(name) ? "Keep" : "Accept";
    $("span", this.button("accept")).textContent = state.multi_label ? ticking : accepting;
    this.button("accept").disabled = !state.multi_label && !name;
  }

  // Scrolls the list to the highlighted class, or else to the first ticked one.
  reveal() {
    const line = $(".active", this.list) ?? $("[aria-selected=true]", this.list);
    if (!line) return;
    const lowest = line.offsetTop + line.offsetHeight - this.list.clientHeight;
    this.list.scrollTop = Math.min(line.offsetTop, Math.max(this.list.scrollTop, lowest));
  }

  answer = (labels, isNew) => this.send((item) => this.actions.answer(item, labels, isNew));

  // Answers with a class. Where a text may have several, it ticks or unticks it.
  pick(index, tick = !this.ticked.has(this.options[index]?.name)) {
    const option = this.options[index];
    if (!option || busy(this.root)) return;
    if (!state.multi_label) return this.answer([option.name], Boolean(option.isNew));
    this.ticked[tick ? "add" : "delete"](option.name);
    if (option.isNew) this.added.add(option.name);
    this.retouched = true;
    if (this.input.value) {
      this.input.value = "";
      return this.fill();
    }
    this.list.children[index].ariaSelected = tick;
    this.nameAccept();
  }

  accept() {
    if (!state.multi_label || this.input.value.trim()) return this.pick(this.active, true);
    const labels = [...this.ticked];
    this.answer(labels, labels.some((name) => this.added.has(name)));
  }

  // What a key does here, if anything. With text in the search box, most keys only edit it.
  command({ key, target }) {
    const text = $(".text", this.root);
    const onControl = target.matches("button, a");
    if (target === text && /^(Arrow(Up|Down)|Page|Home|End| )/.test(key)) return null;
    if (key === "Enter" && !onControl) return () => this.accept();
    if (key === "ArrowDown") return () => this.highlight(Math.min(this.active + 1, this.options.length - 1));
    if (key === "ArrowUp") return () => this.highlight(Math.max(this.active - 1, 0));
    if (key.startsWith("Page")) return () => text.scrollBy(0, (key === "PageUp" ? -0.9 : 0.9) * text.clientHeight);
    if (this.input.value) return key === "Escape" ? () => ((this.input.value = ""), this.fill()) : null;
    if (/^[1-9]$/.test(key)) return () => this.pick(this.options.findIndex((option) => option.key === Number(key)));
    if (key === " " && state.multi_label && this.active >= 0 && !onControl) return () => this.pick(this.active);
    if (key === "/") return () => ((this.input.value = " "), this.input.focus(), this.fill());
    return this.actions[{ ArrowRight: "skip", ArrowLeft: "undo" }[key]];
  }

  press(event) {
    if (event.isComposing || event.ctrlKey || event.metaKey || event.altKey) return;
    const command = this.command(event);
    if (command) {
      event.preventDefault();
      // A key that is held down must not answer texts that nobody has read.
      if (!event.repeat || /^(Arrow(Up|Down)|Page)/.test(event.key)) command();
    } else if (event.key.length === 1 && event.key !== " ") this.input.focus({ preventScroll: true });
  }
}
