// The SQL box, with its mode and buttons. Nothing replaces its text without keeping that in the history.

import { actionButton, byId } from "./dom.js";
import { SqlHistory, tryToKeep } from "./sql-history.js";

export class Editor {
  #form = byId("editor", HTMLFormElement);
  #box = byId("sql", HTMLTextAreaElement);
  #storedMode = byId("mode-stored", HTMLInputElement);
  #undo = byId("undo", HTMLButtonElement);
  #history = new SqlHistory((sql) => this.select({ sql, start: sql.length, end: sql.length }));
  #replaced = "";

  /** @param {{ onRun: () => void, onExplain: () => void }} listeners */
  constructor({ onRun, onExplain }) {
    this.#form.addEventListener("submit", (event) => {
      event.preventDefault();
      onRun();
    });
    this.#form.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      if (!event.repeat) this.#form.requestSubmit();
    });
    byId("run", HTMLButtonElement).addEventListener("click", (event) => {
      if (event.detail > 1) event.preventDefault();
    });
    this.#box.addEventListener("input", () => tryToKeep("draft", this.sql));
    this.#undo.addEventListener("click", () => {
      this.select({ sql: this.#replaced, start: this.#replaced.length, end: this.#replaced.length });
      this.#undo.hidden = true;
    });
    byId("explain", HTMLButtonElement).addEventListener("click", () => {
      if (this.#form.reportValidity()) onExplain();
    });
    this.#form.addEventListener("change", () => this.#describeMode());
    this.#describeMode();
  }

  get sql() {
    return this.#box.value;
  }

  set sql(text) {
    if (text === this.sql) return;
    this.#replaced = this.sql;
    this.#history.add(this.sql);
    this.#undo.hidden = this.sql.trim() === "";
    this.#box.value = text;
    tryToKeep("draft", text);
  }

  /** Brings back what the box held before a reload. */
  restoreDraft() {
    this.#box.value ||= sessionStorage.getItem("draft") ?? "";
  }

  /** @param {string} sql That is about to run. */
  record(sql) {
    this.sql = sql;
    this.#history.add(sql);
  }

  /** @param {{ sql: string, start: number, end: number }} selection */
  select({ sql, start, end }) {
    this.sql = sql;
    this.#box.setSelectionRange(start, end);
    this.#box.focus();
  }

  get isStoring() {
    return this.#storedMode.checked;
  }

  set isStoring(isStoring) {
    byId(isStoring ? "mode-stored" : "mode-live", HTMLInputElement).checked = true;
    this.#describeMode();
  }

  /**
   * @template {{ label: string }} Example
   * @param {Example[]} examples
   * @param {(example: Example) => void} onChoose
   */
  offer(examples, onChoose) {
    const chips = examples.map((example) =>
      actionButton(example.label, () => onChoose(example), { className: "chip" }),
    );
    byId("examples", HTMLElement).replaceChildren(...chips);
  }

  #describeMode() {
    byId("mode-hint", HTMLElement).textContent = this.isStoring
      ? "The query runs once, and pages come from its stored result."
      : "Each page is read from the shards as they are now.";
  }
}
