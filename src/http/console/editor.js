// The SQL box, with its mode and buttons.

import { byId, element } from "./dom.js";

export class Editor {
  #form = byId("editor", HTMLFormElement);
  #box = byId("sql", HTMLTextAreaElement);
  #storedMode = byId("mode-stored", HTMLInputElement);

  /** @param {{ onRun: () => void, onExplain: () => void }} listeners */
  constructor({ onRun, onExplain }) {
    this.#form.addEventListener("submit", (event) => {
      event.preventDefault();
      onRun();
    });
    this.#form.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      this.#form.requestSubmit();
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
    this.#box.value = text;
  }

  get isStoring() {
    return this.#storedMode.checked;
  }

  /**
   * @template {{ label: string }} Example
   * @param {Example[]} examples
   * @param {(example: Example) => void} onChoose
   */
  offer(examples, onChoose) {
    const chips = examples.map((example) =>
      element("button", { type: "button", className: "chip", onclick: () => onChoose(example) }, example.label),
    );
    byId("examples", HTMLElement).replaceChildren(...chips);
  }

  #describeMode() {
    byId("mode-hint", HTMLElement).textContent = this.isStoring
      ? "The query runs once, and pages come from its stored result."
      : "Each page is read from the shards as they are now.";
  }
}
