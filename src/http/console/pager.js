// The controls that choose a page. Pages count from 0 in the code and from 1 on the screen.

import { byId, markUsable } from "./dom.js";
import * as format from "./format.js";

// A drag crosses thousands of pages, and only the one where it pauses is fetched.
const SLIDER_PAUSE_MS = 120;

export class Pager {
  #root = byId("pager", HTMLElement);
  #slider = byId("slider", HTMLInputElement);
  #number = byId("page-number", HTMLInputElement);
  #size = byId("page-size", HTMLSelectElement);
  #buttons = {
    first: byId("first", HTMLButtonElement),
    previous: byId("previous", HTMLButtonElement),
    next: byId("next", HTMLButtonElement),
    last: byId("last", HTMLButtonElement),
  };
  #index = 0;
  #hasNext = false;
  #sliderTimer = 0;
  /** @type {number | undefined} */
  #total;
  #onChoose;

  size = Number(this.#size.value);

  /** @param {(index: number) => void} onChoose */
  constructor(onChoose) {
    this.#onChoose = onChoose;
    const { first, previous, next, last } = this.#buttons;
    this.#onPress(first, () => 0);
    this.#onPress(previous, () => this.#index - 1);
    this.#onPress(next, () => this.#index + 1);
    this.#onPress(last, () => this.#lastIndex ?? 0);
    this.#number.addEventListener("change", () => this.#chooseTyped());
    this.#size.addEventListener("change", () => this.#resize());
    this.#slider.addEventListener("input", () => {
      this.#move(this.#slider.valueAsNumber - 1);
      this.#sliderTimer = setTimeout(() => onChoose(this.#index), SLIDER_PAUSE_MS);
    });
    document.addEventListener("keydown", ({ key, target, metaKey }) => {
      const isTyping = target instanceof Element && target.matches("textarea, dialog *");
      if (isTyping || metaKey || this.#root.hidden) return;
      if (key === "[") previous.click();
      if (key === "]") next.click();
    });
  }

  /**
   * Hides the controls until a new result has a page to show.
   * @param {number} index
   */
  reset(index) {
    this.#root.hidden = true;
    this.#total = undefined;
    this.#move(index);
  }

  /** @param {import("./sources.js").Page} page */
  arrive(page) {
    this.#root.hidden = false;
    if (page.index === this.#index) this.#hasNext = page.hasNext;
    this.setTotal(page.total ?? this.#total);
  }

  /**
   * Goes back to the page on the screen, when the one chosen did not come.
   * @param {import("./sources.js").Page} page
   */
  revert(page) {
    this.size = page.size;
    this.#size.value = String(page.size);
    this.#move(page.index);
    this.arrive(page);
  }

  /** @param {number | undefined} total */
  setTotal(total) {
    this.#total = total;
    this.#draw();
  }

  get #lastIndex() {
    return this.#total === undefined ? undefined : Math.max(Math.ceil(this.#total / this.size) - 1, 0);
  }

  /**
   * @param {HTMLButtonElement} button
   * @param {() => number} target
   */
  #onPress(button, target) {
    button.addEventListener("click", () => {
      if (button.ariaDisabled !== "true") this.#choose(target());
    });
  }

  #chooseTyped() {
    const typed = Math.trunc(this.#number.valueAsNumber) - 1;
    const most = this.#lastIndex ?? Math.floor(Number.MAX_SAFE_INTEGER / this.size);
    this.#choose(Number.isNaN(typed) ? this.#index : Math.max(0, Math.min(typed, most)));
  }

  /** Keeps the first row in view. */
  #resize() {
    const offset = this.#index * this.size;
    this.size = Number(this.#size.value);
    this.#choose(Math.floor(offset / this.size));
  }

  /** @param {number} index */
  #choose(index) {
    this.#move(index);
    this.#onChoose(index);
  }

  /** @param {number} index */
  #move(index) {
    clearTimeout(this.#sliderTimer);
    this.#index = index;
    this.#hasNext = index < (this.#lastIndex ?? Infinity);
    this.#number.value = String(index + 1);
    this.#draw();
  }

  #draw() {
    const [index, lastIndex, total] = [this.#index, this.#lastIndex, this.#total];
    markUsable(this.#buttons.first, index > 0);
    markUsable(this.#buttons.previous, index > 0);
    markUsable(this.#buttons.next, this.#hasNext);
    markUsable(this.#buttons.last, lastIndex !== undefined && index !== lastIndex);
    this.#slider.disabled = !lastIndex;
    this.#slider.max = String((lastIndex ?? index) + 1);
    this.#slider.value = String(index + 1);
    this.#slider.ariaValueText = `Page ${format.count(index + 1)}`;
    byId("page-count", HTMLElement).textContent = `of ${lastIndex === undefined ? "…" : format.count(lastIndex + 1)}`;
    byId("row-range", HTMLElement).textContent = describeRange(index * this.size, this.size, total);
  }
}

/**
 * @param {number} offset
 * @param {number} size
 * @param {number | undefined} total
 */
function describeRange(offset, size, total) {
  if (total === undefined) return `From row ${format.count(offset + 1)}`;
  if (offset >= total) return format.counted(total, "row");
  return `${format.count(offset + 1)}–${format.count(Math.min(offset + size, total))} of ${format.count(total)}`;
}
