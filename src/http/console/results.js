// The results card: fetches the page that the pager asks for, and shows it with what it cost.

import { byId, element, note, showError } from "./dom.js";
import { drawGrid } from "./grid.js";
import { Latest } from "./latest.js";
import { Pager } from "./pager.js";

/** @import { PageQuery } from "./api.js" */
/** @import { Page, Source } from "./sources.js" */

export class Results {
  #root = byId("results", HTMLElement);
  #grid = byId("grid", HTMLElement);
  #figures = byId("figures", HTMLElement);
  #failure = byId("failure", HTMLElement);
  #cancel = byId("cancel", HTMLButtonElement);
  #pager = new Pager((index) => this.#load((signal) => this.#fetch(index, signal)));
  #loading = new Latest();
  #counting = new Latest();
  /** @type {Page | undefined} */
  #shown;
  #onPage;

  /** @type {Source | undefined} */
  source;

  /** @param {(query: PageQuery | undefined) => void} onPage Told of each page shown, if its SQL is known. */
  constructor(onPage) {
    this.#onPage = onPage;
    this.#cancel.addEventListener("click", () => this.#giveUp("Cancelled."));
  }

  get pageSize() {
    return this.#pager.size;
  }

  /**
   * @param {(signal: AbortSignal) => Source | Promise<Source>} makeSource
   * @param {number} index The page to start on.
   */
  open(makeSource, index = 0) {
    this.clear("Running…");
    this.#pager.reset(index);
    this.#load(async (signal) => {
      const source = await makeSource(signal);
      this.source = source;
      await this.#fetch(index, signal);
      this.#counting.run(
        async (signal) => this.#pager.setTotal(await source.total(signal)),
        (error) => showError(error, this.#failure),
      );
    });
  }

  /** @param {string} message Takes the place of the rows. */
  clear(message) {
    this.#loading.cancel();
    this.#counting.cancel();
    this.source = this.#shown = undefined;
    this.#setBusy(false);
    this.#failure.hidden = true;
    this.#pager.reset(0);
    this.#figures.replaceChildren();
    this.#grid.replaceChildren(note(message));
    this.#onPage(undefined);
  }

  /** @param {(signal: AbortSignal) => Promise<void>} job */
  #load(job) {
    this.#setBusy(true);
    this.#failure.hidden = true;
    this.#loading.run(job, (error) => {
      this.#giveUp("No rows to show.");
      showError(error, this.#failure);
    });
  }

  /**
   * @param {number} index
   * @param {AbortSignal} signal
   */
  async #fetch(index, signal) {
    if (!this.source) return;
    const { sql } = this.source;
    const page = await this.source.page(index, this.#pager.size, signal);
    const offset = index * page.size;
    this.#shown = page;
    this.#setBusy(false);
    this.#pager.arrive(page);
    this.#figures.replaceChildren(
      ...Object.entries(page.figures).map(([label, value]) =>
        element("div", {}, element("dt", {}, label), element("dd", {}, value)),
      ),
    );
    this.#grid.replaceChildren(drawGrid(page.table, offset));
    this.#grid.scrollTop = 0;
    if (page.table.rows.length === 0) this.#grid.append(note(index > 0 ? "This page is past the end." : "No rows."));
    this.#onPage(sql === undefined ? undefined : { sql, offset, numRows: page.size });
  }

  /** @param {string} message Shown if there is no earlier page to fall back on. */
  #giveUp(message) {
    if (!this.#shown) {
      this.clear(message);
      return;
    }
    this.#loading.cancel();
    this.#setBusy(false);
    this.#pager.revert(this.#shown);
  }

  /** @param {boolean} isBusy */
  #setBusy(isBusy) {
    this.#root.ariaBusy = String(isBusy);
    this.#cancel.hidden = !isBusy;
  }
}
