// One text with its list of classes, and the keys that pick from the list.

import { act, busy, hasty, seen, settle } from "./actions.js";
import { $, count, element, fold, get, percent, quoted, state } from "./common.js";
import { loading } from "./drawing.js";
import { lastStep, undo } from "./history.js";

const NUMBERED = 9;
const TYPING = 1000; // milliseconds between two keys of one name, at most
const keysMove = () => state.modelled > NUMBERED;
const basis = () => JSON.stringify([state.round, state.classes]);
const searchable = (name) => fold(name).normalize("NFD").replace(/\p{M}/gu, "").replace(/[_-]/g, " ");

export class Card {
  // `actions` has answer(item, labels, isNew), showAgain(item), and a function for each button that is wanted.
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
    if (busy(this.root) || hasty() || this.retracting) return;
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

  // The classes that fit what is typed, and the offer to add it. Enter takes the first, so only a
  // class whose unfinished beginning was typed comes before that offer: "urgent" is not "not urgent".
  matches(typed) {
    const words = searchable(typed).split(" ").filter(Boolean);
    const same = ({ name }) => fold(name) === fold(typed);
    const fit = (option) => {
      const [name, wanted] = [searchable(option.name), words.join(" ")];
      const begun = name.startsWith(wanted) && /^\p{L}{2}/u.test(name.slice(wanted.length - 1));
      return 2 * (same(option) + (name === wanted)) + begun;
    };
    const found = this.classes().filter(({ name }) => words.every((word) => searchable(name).includes(word)));
    const offer = typed && !found.some(same) ? [{ name: typed, isNew: true }] : [];
    const ranked = found.sort((a, b) => fit(b) - fit(a)).map(({ name }) => ({ name }));
    return [...ranked.filter(fit), ...offer, ...ranked.filter((option) => !fit(option))];
  }

  // Semicolons stand between labels. Where a text has only one, such a name must be asked for.
  offers(typed) {
    const parts = typed.split(";").map((part) => part.trim()).filter(Boolean);
    if (!typed.includes(";")) return this.matches(typed);
    if (!state.multi_label) {
      const hint = "A text has one label in this run, so this would be one class. Press ↓ to add it anyway.";
      return this.matches(typed).map((option) => (option.isNew ? { ...option, hint } : option));
    }
    const all = parts.map((part) => this.matches(part)[0]);
    return all.length ? [{ name: all.map(({ name, isNew }) => (isNew ? `${name} (new)` : name)).join("; "), all }] : [];
  }

  fill() {
    const typed = this.input.value.trim();
    this.options = this.input.value ? this.offers(typed) : this.classes();
    this.list.replaceChildren(...this.options.map((option, index) => this.line(option, index)));
    this.list.ariaMultiSelectable = state.multi_label;
    this.list.scrollTop = 0;
    const likeliest = this.item.labels?.[0] ?? this.item.suggestions[0]?.name;
    const start = state.multi_label ? -1 : this.options.findIndex(({ name }) => name === likeliest);
    this.highlight(!typed ? start : this.options[0]?.hint ? -1 : 0);
  }

  line({ name, key, isNew, hint }, index) {
    const suggestion = this.item.suggestions.find((entry) => entry.name === name);
    const line = element(
      "li",
      { role: "option", id: `${this.list.id}-${index}`, onclick: () => this.pick(index) },
      element("kbd", { className: key ? "" : "blank" }, key ? String(key) : ""),
      state.multi_label && element("span", { className: "tick" }),
      element("span", { className: "name" }, isNew && "Add the class ", element("bdi", {}, name)),
      suggestion && element("span", { className: "chance" }, suggestion.probability < 0.005 ? "<1%" : percent(suggestion.probability)),
      suggestion?.reason && element("span", { className: "reason", dir: "auto" }, suggestion.reason),
      hint && element("span", { className: "reason" }, hint),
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
    for (const { name, isNew } of option.all ?? [option]) {
      this.ticked[tick ? "add" : "delete"](name);
      if (isNew) this.added.add(name);
    }
    this.retouched = true;
    if (this.input.value) {
      this.input.value = "";
      return this.fill();
    }
    this.list.children[index].ariaSelected = tick;
    this.nameAccept();
  }

  accept() {
    if (this.retracting) return void (this.retracting.accepted = true);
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
    const numbered = /^[1-9]$/.test(key) ? this.options.findIndex((option) => option.key === Number(key)) : -1;
    if (numbered >= 0) return () => this.pickByKey(numbered, key);
    if (key === " " && state.multi_label && this.active >= 0 && !onControl) return () => this.pick(this.active);
    if (key === "/") return () => ((this.input.value = " "), this.input.focus(), this.fill());
    return this.actions[{ ArrowRight: "skip", ArrowLeft: "undo" }[key]];
  }

  pickByKey(index, typed) {
    if (busy(this.root) || hasty()) return state.multi_label && this.pick(index);
    if (!state.multi_label) this.begun = { item: this.item, typed, time: Date.now() };
    this.pick(index);
  }

  // A digit answers at once. But a letter that follows before the next text can have been read shows
  // that it began a name, such as 2fa. The answer is then taken back, and the name goes on.
  continuesName({ key }) {
    const { begun } = this;
    const soon = begun && (busy(this.root) || hasty()) && Date.now() - begun.time < TYPING;
    if (!soon || key === "Enter") this.begun = null;
    if (!this.begun || key.length > 1) return false;
    begun.typed += key;
    if (/\p{L}/u.test(key)) this.resume(begun);
    return true;
  }

  resume({ item: { id, title }, typed }) {
    [this.begun, this.retracting, this.input.value] = [null, {}, typed];
    const undoing = async () => {
      if (lastStep()?.id === id) await undo();
      this.actions.showAgain(await get("text", { id }));
      const { accepted } = this.retracting;
      this.retracting = null;
      seen();
      if (accepted) this.accept();
      return "";
    };
    const failed = (error) => {
      [this.retracting, this.input.value] = [null, ""];
      this.fill();
      throw error;
    };
    act(this.list, () => undoing().catch(failed), { subject: title, failure: "Not undone" });
  }

  press(event) {
    if (event.isComposing || event.ctrlKey || event.metaKey || event.altKey) return;
    if (this.continuesName(event)) return event.preventDefault();
    const command = this.command(event);
    if (command) {
      event.preventDefault();
      // A key that is held down must not answer texts that nobody has read.
      if (!event.repeat || /^(Arrow(Up|Down)|Page)/.test(event.key)) command();
    } else if (event.key.length === 1 && event.key !== " ") this.input.focus({ preventScroll: true });
  }
}
