// One text with its list of classes, and the keys that pick from the list.

import { $, attempt, classNamed, count, element, fold, get, percent, state } from "./common.js";

const NUMBERED = 9;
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
    for (const button of this.root.querySelectorAll("button")) {
      const action = this.actions[button.dataset.do];
      button.hidden = !action;
      button.onclick = () => {
        this.focus();
        action(this.item);
      };
    }
  }

  button = (name) => $(`[data-do=${name}]`, this.root);
  focus = () => this.input.focus({ preventScroll: true });

  show(item) {
    this.item = item;
    this.ticked = new Set(item.labels ?? item.predicted);
    const notes = [`Row ${count(item.row ?? 0)}`];
    if (item.copies > 1) notes.push(`${count(item.copies)} rows have this text`);
    if (item.random) notes.push("drawn at random, so nothing is suggested");
    $(".about", this.root).textContent = notes.join(" · ");
    this.showText(item);
    $(".text", this.root).scrollTop = 0;
    this.root.dataset.row = item.row;
    this.input.value = "";
    this.fill();
  }

  showText({ text, length, cut }) {
    $(".text", this.root).textContent = text + (cut ? "…" : "");
    $(".text", this.root).classList.toggle("long", length > 400);
    Object.assign(this.button("more"), { hidden: !cut, textContent: `Show all ${count(length)} characters` });
  }

  showAll() {
    const { id } = this.item;
    attempt(async () => {
      const whole = await get("text", { id, whole: true });
      if (id === this.item.id) this.showText(whole);
    }, "Not loaded.");
  }

  // A few classes keep their numbers from text to text. Of many, the likeliest come first.
  names() {
    const words = searchable(this.input.value).split(" ").filter(Boolean);
    const all = [...new Set([...state.classes, ...(state.multi_label ? this.ticked : [])])];
    const first = [...(this.item.labels ?? []), ...this.item.suggestions.map(({ name }) => name)];
    const ticked = state.multi_label ? [...this.ticked] : [];
    const ordered = all.length <= NUMBERED ? all : [...new Set([...first, ...ticked, ...all])];
    const typed = words.join(" ");
    const rank = (name) => (searchable(name) === typed ? 0 : searchable(name).startsWith(typed) ? 1 : 2);
    const found = ordered.filter((name) => all.includes(name) && words.every((w) => searchable(name).includes(w)));
    return words.length ? found.sort((a, b) => rank(a) - rank(b)) : found;
  }

  fill() {
    const typed = this.input.value.trim();
    this.options = this.names().map((name) => ({ name }));
    if (typed && !classNamed(typed) && !this.ticked.has(typed)) this.options.push({ name: typed, isNew: true });
    this.list.replaceChildren(...this.options.map((option, index) => this.line(option, index)));
    this.list.ariaMultiSelectable = state.multi_label;
    this.list.scrollTop = 0;
    const likeliest = this.item.labels?.[0] ?? this.item.suggestions[0]?.name;
    const start = state.multi_label ? -1 : this.options.findIndex(({ name }) => name === likeliest);
    this.highlight(typed ? 0 : start);
  }

  line({ name, isNew }, index) {
    const suggestion = this.item.suggestions.find((entry) => entry.name === name);
    const numbered = index < NUMBERED && !this.input.value;
    const line = element(
      "li",
      { role: "option", id: `${this.list.id}-${index}`, onclick: () => this.pick(index) },
      element("kbd", { className: numbered ? "" : "blank" }, numbered && String(index + 1)),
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
    if (line) {
      const lowest = line.offsetTop + line.offsetHeight - this.list.clientHeight;
      this.list.scrollTop = Math.min(line.offsetTop, Math.max(this.list.scrollTop, lowest));
    }
    const size = this.ticked.size;
    const saving = size ? `Save ${size} label${size > 1 ? "s" : ""}` : "No class applies";
    const ticking = this.input.value.trim() ? "Tick" : saving;
    $("span", this.button("accept")).textContent = state.multi_label ? ticking : "Accept";
    this.button("accept").disabled = !state.multi_label && !line;
  }

  pick(index) {
    const option = this.options[index];
    if (!option) return;
    if (!state.multi_label) return this.actions.answer(this.item, [option.name], Boolean(option.isNew));
    if (!this.ticked.delete(option.name)) this.ticked.add(option.name);
    if (this.input.value) {
      this.input.value = "";
      return this.fill();
    }
    this.list.children[index].ariaSelected = this.ticked.has(option.name);
    this.highlight(this.active);
  }

  accept() {
    if (!state.multi_label || this.input.value.trim()) return this.pick(this.active);
    const labels = [...this.ticked];
    this.actions.answer(this.item, labels, labels.some((name) => !classNamed(name)));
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
    if (/^[1-9]$/.test(key)) return () => this.pick(key - 1);
    if (key === " " && state.multi_label && this.active >= 0 && !onControl) return () => this.pick(this.active);
    if (key === "/") return () => ((this.input.value = " "), this.focus(), this.fill());
    const action = this.actions[{ ArrowRight: "skip", ArrowLeft: "undo" }[key]];
    return action ? () => action(this.item) : null;
  }

  press(event) {
    if (event.isComposing || event.ctrlKey || event.metaKey || event.altKey) return;
    const command = this.command(event);
    if (command) {
      event.preventDefault();
      // A key that is held down must not answer texts that nobody has read.
      if (!event.repeat || /^(Arrow(Up|Down)|Page)/.test(event.key)) command();
    } else if (event.key.length === 1 && event.key !== " ") this.focus();
  }
}
