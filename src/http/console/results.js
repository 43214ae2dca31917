// The results card: fetches the page that the pager asks for, and shows it with what it cost.

import { Counter } from "./counter.js";
import { actionButton, byId, element, note, reveal, showError } from "./dom.js";
import { drawExcerpt } from "./excerpt.js";
import { drawGrid, numberRows } from "./grid.js";
import { Latest } from "./latest.js";
import { lastIndex, Pager } from "./pager.js";
import { StoredSource } from "./sources.js";
import { ApiError } from "./transport.js";

/** @import { Count, Page, Source } from "./sources.js" */

/**
 * @typedef {object} Listeners
 * @property {(page: Page | undefined) => void} onPage Told of each page shown, and when there is none.
 * @property {(id: string) => void} onStop Asked to stop the query of a result that is still being stored.
 * @property {(sql: string) => void} onStoreAgain
 */

// Further than any result goes, and a multiple of every page size.
const MOST_ROWS = 1e15;

export class Results {
  #root = byId("results", HTMLElement);
  #grid = byId("grid", HTMLElement);
  #figures = byId("figures", HTMLElement);
  #failure = byId("failure", HTMLElement);
  #notice = byId("notice", HTMLElement);
  #cancel = byId("cancel", HTMLButtonElement);
  #pager = new Pager((index) => this.#turn(index, this.#pager.size));
  #loading = new Latest();
  #counter = new Counter({
    onCount: (count, page) => this.#takeCount(count, page),
    onError: (error) => this.#failCount(error),
  });
  /** @type {number | undefined} Always agrees with the page shown. */
  #total;
  /** @type {(() => void) | undefined} Repeats the request that failed, if that may help. */
  #retry;
  /** @type {string | undefined} */
  #sql;
  #listeners;

  /** @type {Source | undefined} */
  source;
  /** @type {Page | undefined} */
  shown;

  /** @param {Listeners} listeners */
  constructor(listeners) {
    this.#listeners = listeners;
    this.#cancel.addEventListener("click", () => {
      if (this.source instanceof StoredSource && this.isStoring) listeners.onStop(this.source.id);
      else this.#giveUp("Cancelled.");
    });
  }

  get pageSize() {
    return this.#pager.size;
  }

  get isBusy() {
    return this.#root.ariaBusy === "true";
  }

  /** Whether the result's query is known to be running still. */
  get isStoring() {
    return this.source instanceof StoredSource && this.source.isStoring;
  }

  /**
   * @param {(signal: AbortSignal) => Source | Promise<Source>} makeSource
   * @param {{ sql?: string, index?: number, size?: number }} start
   */
  open(makeSource, start) {
    const { sql, index = 0, size } = start;
    this.clear("Running…");
    this.#sql = sql;
    this.#pager.reset(index, size);
    reveal(this.#root);
    const job = async (/** @type {AbortSignal} */ signal) => {
      this.source ??= await makeSource(signal);
      await this.#fetch(this.source, index, this.#pager.size, signal);
      reveal(this.#root);
    };
    this.#load(job, () => this.open(makeSource, start));
  }

  /** @param {string} message Takes the place of the rows. */
  clear(message) {
    this.#loading.cancel();
    this.#counter.cancel();
    this.source = this.shown = this.#total = this.#retry = undefined;
    this.#setBusy(false);
    this.#failure.hidden = this.#notice.hidden = true;
    this.#pager.reset(0);
    this.#figures.replaceChildren();
    this.#grid.replaceChildren(note(message));
    this.#listeners.onPage(undefined);
  }

  /** Takes up what failed, and checks what is shown, after the broker has been out of reach. */
  recover() {
    if (this.#retry) this.#retry();
    else if (this.source && this.shown) this.#counter.follow(this.source, this.shown, true);
  }

  /**
   * @param {number} index
   * @param {number} size
   */
  #turn(index, size) {
    const { source } = this;
    if (!source) return;
    this.#load(
      (signal) => this.#fetch(source, index, size, signal),
      () => this.#turn(index, size),
    );
  }

  /**
   * @param {(signal: AbortSignal) => Promise<void>} job
   * @param {() => void} again
   */
  #load(job, again) {
    this.#setBusy(true);
    this.#failure.hidden = this.#notice.hidden = true;
    this.#retry = undefined;
    this.#loading.run(job, (error) => this.#fail(error, again));
  }

  /**
   * @param {unknown} error
   * @param {() => void} again
   */
  #fail(error, again) {
    const [sql, { source }] = [this.source?.sql ?? this.#sql, this];
    const isTransient = error instanceof ApiError && error.isTransient;
    const isGone = error instanceof ApiError && error.isGone;
    // Rows must not stay on show for a result that has gone, or whose query has failed.
    if (isGone || (this.isStoring && !isTransient)) this.shown = undefined;
    this.#giveUp("No rows to show.");
    showError(error, this.#failure).append(...drawExcerpt(error, sql));
    if (isTransient) this.#failure.append(actionButton("Try again", again));
    else if (isGone && sql) this.#failure.append(actionButton("Run again", () => this.#listeners.onStoreAgain(sql)));
    // A query whose answer was lost may have been stored, so only the user sends that again.
    if (source && error instanceof ApiError && error.isOutage) this.#retry = again;
    reveal(this.#failure);
  }

  /**
   * @param {Source} source
   * @param {number} index
   * @param {number} size
   * @param {AbortSignal} signal
   */
  async #fetch(source, index, size, signal) {
    const from = this.shown;
    const isNext = from?.hasNext && index === from.index + 1;
    const most = this.#total === undefined || isNext ? MOST_ROWS / size : lastIndex(this.#total, size);
    let page = await source.page({ index: Math.min(index, most), size, from: index > most ? undefined : from }, signal);
    // The end is not where it was thought to be, so it is looked for.
    if (isPastEnd(page) || (index > most && page.hasNext)) {
      const total = page.total ?? (await source.count(undefined, signal)).total;
      page = await source.page({ index: Math.min(index, lastIndex(total, size)), size }, signal);
      this.#total = total;
    }
    signal.throwIfAborted();
    this.#show(source, page);
    if (index > page.index && Number.isFinite(index) && !page.hasNext)
      this.#tell("That is past the end, so this is the last page.");
  }

  /**
   * @param {Source} source
   * @param {Page} page
   */
  #show(source, page) {
    this.shown = page;
    this.#total = page.total ?? (this.#total !== undefined && agrees(page, this.#total) ? this.#total : undefined);
    this.#setBusy(false);
    this.#figures.replaceChildren(
      ...Object.entries(page.figures).map(([label, value]) =>
        element("div", {}, element("dt", {}, label), element("dd", {}, value)),
      ),
    );
    this.#grid.replaceChildren(drawGrid(page.table));
    this.#grid.scrollTop = 0;
    if (page.table.rows.length === 0)
      this.#grid.append(note(isPastEnd(page) ? "This page is past the end." : "No rows."));
    this.#number(page);
    if (page.total === undefined) this.#counter.follow(source, page, this.#total === undefined);
    else this.#counter.cancel();
  }

  /** @param {Page} page */
  #number(page) {
    numberRows(this.#grid, page);
    this.#pager.setTotal(this.#total, true);
    if (this.isBusy) return;
    this.#pager.arrive(page);
    this.#listeners.onPage(page);
    if (!page.isApproximate) return;
    const renumber = actionButton("Reload this page", () => this.#turn(page.index, page.size));
    this.#tell("Rows were added or removed before this page, so its row numbers are approximate.", renumber);
  }

  /**
   * @param {Count} count
   * @param {Page} counted The page that was shown when the count began.
   */
  #takeCount({ total, hasMoved }, counted) {
    const page = this.shown;
    if (!page) return;
    this.#setBusy(this.isBusy);
    if (this.#notice.dataset.about === "count") this.#notice.hidden = true;
    if (page !== counted) {
      if (agrees(page, total)) this.#total = total;
    } else if (page.isCountedOn) {
      this.#total = Math.max(total, page.table.rows.length + Number(page.hasNext));
      fit(page, this.#total, hasMoved === true);
    } else {
      // A write may have come between the page and the count, and the rows on show are what the total must fit.
      if (!page.live) page.hasNext = end(page) < total;
      this.#total = agrees(page, total) ? total : end(page) + Number(page.hasNext);
    }
    this.#number(page);
  }

  /** @param {unknown} error */
  #failCount(error) {
    const { source, shown } = this;
    if (!source || !shown) return;
    if (source instanceof StoredSource && !(error instanceof ApiError && error.isTransient)) {
      this.#fail(error, () => this.#turn(shown.index, shown.size));
      return;
    }
    this.#total = undefined;
    this.#pager.setTotal(undefined, false);
    const again = actionButton("Count again", () => this.#counter.follow(source, shown, true));
    this.#tell(`The rows could not be counted: ${error instanceof Error ? error.message : error}`, again);
    this.#notice.dataset.about = "count";
  }

  /** @param {...(string | Node)} content */
  #tell(...content) {
    this.#notice.replaceChildren(...content);
    this.#notice.hidden = false;
    delete this.#notice.dataset.about;
  }

  /** @param {string} message Shown if there is no earlier page to fall back on. */
  #giveUp(message) {
    if (!this.shown) {
      this.clear(message);
      return;
    }
    this.#loading.cancel();
    this.#setBusy(false);
    this.#number(this.shown);
  }

  /** @param {boolean} isBusy */
  #setBusy(isBusy) {
    this.#root.ariaBusy = String(isBusy);
    this.#cancel.hidden = !isBusy && !this.isStoring;
  }
}

/** @param {Page} page */
function end(page) {
  return page.offset + page.table.rows.length;
}

/** @param {Page} page */
function isPastEnd(page) {
  return page.index > 0 && page.table.rows.length === 0;
}

/**
 * @param {Page} page
 * @param {number} total
 */
function agrees(page, total) {
  return page.index <= lastIndex(total, page.size) && (page.hasNext ? end(page) < total : end(page) === total);
}

/**
 * Corrects the numbers of a page that was reached by token, as far as a new count allows.
 * @param {Page} page
 * @param {number} total
 * @param {boolean} hasMoved
 */
function fit(page, total, hasMoved) {
  const [rows, last] = [page.table.rows.length, lastIndex(total, page.size)];
  page.offset = page.hasNext ? Math.min(page.offset, total - rows - 1) : total - rows;
  page.index = page.hasNext ? Math.min(page.index, last) : last;
  page.isApproximate = hasMoved && page.hasNext;
}
