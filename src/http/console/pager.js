// The controls that choose a page. Pages count from 0 in the code and from 1 on the screen.

import { byId, markUsable } from "./dom.js";
import * as format from "./format.js";

/** @import { Page } from "./sources.js" */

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
  #sliderTimer = 0;
  /** @type {number | undefined} */
  #total;
  /** @type {Page | undefined} */
  #shown;
  #isCounting = true;
  #onChoose;

  size = Number(this.#size.value);

  /** @param {(index: number) => void} onChoose The index may be past the end, and is infinite for the last page. */
  constructor(onChoose) {
    this.#onChoose = onChoose;
    const { first, previous, next, last } = this.#buttons;
    this.#onPress(first, () => 0);
    this.#onPress(previous, () => this.#index - 1);
    this.#onPress(next, () => this.#index + 1);
    this.#onPress(last, () => Infinity);
    this.#number.addEventListener("change", () => this.#chooseTyped());
    this.#size.addEventListener("change", () => this.#resize());
    this.#slider.addEventListener("input", () => {
      this.#move(this.#slider.valueAsNumber - 1);
      this.#sliderTimer = setTimeout(() => this.#choose(this.#index), SLIDER_PAUSE_MS);
    });
    document.addEventListener("keydown", ({ key, target, metaKey }) => {
      const isTyping = target instanceof Element && target.matches("textarea, dialog *");
      if (isTyping || metaKey || this.#root.offsetParent === null) return;
      if (key === "[") previous.click();
      if (key === "]") next.click();
    });
  }

  /**
   * Hides the controls until a new result has a page to show.
   * @param {number} index
   * @param {number} size
   */
  reset(index, size = this.size) {
    this.#root.hidden = true;
    this.#total = this.#shown = undefined;
    this.#setSize(size);
    this.#move(index);
  }

  /**
   * Shows the page that is on the screen, whichever was chosen, unless the user is choosing another.
   * @param {Page} page
   */
  arrive(page) {
    this.#root.hidden = false;
    this.#shown = page;
    if (this.#sliderTimer) return;
    this.#setSize(page.size);
    const typed = this.#number.value;
    const isTyping = document.activeElement === this.#number && typed !== String(this.#index + 1);
    this.#move(page.index);
    if (isTyping) this.#number.value = typed;
  }

  /**
   * @param {number | undefined} total
   * @param {boolean} isCounting Whether an unknown total is on its way.
   */
  setTotal(total, isCounting) {
    this.#total = total;
    this.#isCounting = isCounting;
    this.#draw();
  }

  /** @param {number} size One that is not on offer is ignored. */
  #setSize(size) {
    if (![...this.#size.options].some((option) => option.value === String(size))) return;
    this.size = size;
    this.#size.value = String(size);
  }

  get #lastIndex() {
    return this.#total === undefined ? undefined : lastIndex(this.#total, this.size);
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
    this.#choose(Number.isNaN(typed) ? this.#index : Math.max(0, typed));
  }

  /** Keeps the first row in view. */
  #resize() {
    const offset = this.#page?.offset ?? this.#index * this.size;
    this.size = Number(this.#size.value);
    this.#choose(Math.floor(offset / this.size));
  }

  /** The page on the screen, if it is the one chosen. */
  get #page() {
    return this.#shown?.index === this.#index && this.#shown.size === this.size ? this.#shown : undefined;
  }

  /** @param {number} index */
  #choose(index) {
    this.#move(Math.min(index, this.#lastIndex ?? Number.MAX_SAFE_INTEGER - 1));
    this.#onChoose(index);
  }

  /** @param {number} index */
  #move(index) {
    clearTimeout(this.#sliderTimer);
    this.#sliderTimer = 0;
    this.#index = index;
    this.#number.value = String(index + 1);
    this.#draw();
  }

  #draw() {
    const [index, last, page] = [this.#index, this.#lastIndex, this.#page];
    const hasNext = page?.hasNext ?? index < (last ?? Infinity);
    markUsable(this.#buttons.first, index > 0);
    markUsable(this.#buttons.previous, index > 0);
    markUsable(this.#buttons.next, hasNext);
    markUsable(this.#buttons.last, last !== undefined && hasNext);
    this.#slider.disabled = !last;
    this.#slider.max = String((last ?? index) + 1);
    this.#slider.value = String(index + 1);
    this.#slider.ariaValueText = `Page ${format.count(index + 1)}`;
    const unknown = this.#isCounting ? "…" : "?";
    byId("page-count", HTMLElement).textContent = `of ${last === undefined ? unknown : format.count(last + 1)}`;
    byId("row-range", HTMLElement).textContent = page
      ? describeRange(page, this.#total)
      : `From row ${format.count(index * this.size + 1)}`;
  }
}

/**
 * @param {number} total
 * @param {number} size
 */
export function lastIndex(total, size) {
  return Math.max(Math.ceil(total / size) - 1, 0);
}

/**
 * @param {Page} page
 * @param {number | undefined} total
 */
function describeRange({ offset, table, isApproximate }, total) {
  if (table.rows.length === 0) return "0 rows";
  const range = `${isApproximate ? "≈" : ""}${format.count(offset + 1)}–${format.count(offset + table.rows.length)}`;
  return total === undefined ? `Rows ${range}` : `${range} of ${format.count(total)}`;
}
