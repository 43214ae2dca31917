// The list of the user's stored results, to open, export or delete. Only the user takes one off the list.

import * as api from "./api.js";
import { actionButton, byId, element, showError } from "./dom.js";
import * as format from "./format.js";
import { folded } from "./grid.js";
import { Latest } from "./latest.js";
import { ApiError } from "./transport.js";

/**
 * @typedef {object} Listeners
 * @property {(id: string, sql: string | undefined) => void} onOpen
 * @property {(sql: string) => void} onStoreAgain
 * @property {(id: string) => void} onDelete
 */

const EXPORTS = {
  csv: { label: "CSV", extension: "csv" },
  "csv-safe": { label: "Spreadsheet CSV", extension: "csv" },
  jsonl: { label: "JSON Lines", extension: "jsonl" },
  parquet: { label: "Parquet", extension: "parquet" },
  arrow: { label: "Arrow", extension: "arrows" },
};
const STORING_POLL_MS = 1000;
const IDLE_POLL_MS = 5000;
// A deleted item keeps its place this long, so that a second tap does not land on its neighbour.
const LINGER_MS = 700;
// Long enough for any browser to have begun saving the file.
const DOWNLOAD_GRACE_MS = 60_000;

export class StoredResults {
  #panel = byId("stored", HTMLElement);
  #list = byId("stored-list", HTMLElement);
  #failure = byId("stored-failure", HTMLElement);
  #listing = new Latest();
  #pollMs = IDLE_POLL_MS;
  /** @type {Map<string, Item>} By id. Kept between refreshes, so that focus and chosen formats are too. */
  #items = new Map();
  /** @type {Set<string>} A listing that was already on its way may still have these. */
  #deleted = new Set();
  #listeners;

  /** @param {Listeners} listeners */
  constructor(listeners) {
    this.#listeners = listeners;
  }

  /** Lists the results now, and again for as long as the panel is open. */
  refresh() {
    this.#listing.repeat(
      () => this.#pollMs,
      async (signal) => {
        if (this.#panel.hidden) this.#listing.cancel();
        else this.#draw(await api.storedResults(signal));
      },
      (error) => showError(error, this.#failure),
    );
  }

  /**
   * Also stops its query, if that is still running.
   * @param {string} id
   */
  async delete(id) {
    await api.deleteResult(id);
    this.#deleted.add(id);
    const item = this.#items.get(id)?.root;
    this.#items.delete(id);
    if (!item) return;
    if (item.contains(document.activeElement)) this.#panel.focus();
    item.inert = true;
    setTimeout(() => {
      item.remove();
      this.#noteIfEmpty();
    }, LINGER_MS);
  }

  /** @param {api.StoredReply[]} results Oldest first. */
  #draw(results) {
    this.#failure.hidden = true;
    const listed = new Map(results.map((result) => [result.requestId, result]));
    for (const [id, result] of listed) {
      if (this.#items.has(id) || this.#deleted.has(id)) continue;
      const item = new Item(result, this.#listeners, async () => {
        await this.delete(id);
        this.#listeners.onDelete(id);
      });
      this.#items.set(id, item);
      this.#list.prepend(item.root);
    }
    for (const [id, item] of this.#items) item.update(listed.get(id));
    this.#pollMs = results.some(isStoring) ? STORING_POLL_MS : IDLE_POLL_MS;
    this.#noteIfEmpty();
  }

  #noteIfEmpty() {
    byId("none-stored", HTMLElement).hidden = this.#list.childElementCount > 0;
  }
}

class Item {
  #state = element("p", { className: "muted" });
  #problem = element("div", { className: "error", role: "alert", hidden: true });
  /** @type {string | undefined} The latest of the broker's problems, which is shown once. */
  #reported;
  #expiryMs;
  #whileKept;
  #onceLost;

  /**
   * @param {api.StoredReply} result
   * @param {Listeners} listeners
   * @param {() => Promise<void>} remove
   */
  constructor({ requestId: id, sql, expirationTimeMs }, { onOpen, onStoreAgain }, remove) {
    const options = Object.entries(EXPORTS).map(([value, { label }]) => element("option", { value }, label));
    const choice = element("select", { ariaLabel: "Export format" }, ...options);
    const save = () => download(id, /** @type {keyof typeof EXPORTS} */ (choice.value));
    this.#expiryMs = expirationTimeMs;
    this.#whileKept = [
      actionButton("Open", () => onOpen(id, sql)),
      choice,
      actionButton("Export", () => this.#attempt("The export failed", save)),
    ];
    this.#onceLost = sql ? [actionButton("Run again", () => onStoreAgain(sql))] : [];
    const discard = actionButton("Delete", () => this.#attempt("It was not deleted", remove), { className: "danger" });
    const actions = element("div", { className: "row" }, ...this.#whileKept, ...this.#onceLost, discard);
    const title = element(
      "code",
      { title: `Result ${id}` },
      folded(sql?.trim().replace(/\s+/g, " ") ?? `Result ${id}`),
    );
    this.root = element("li", {}, title, this.#state, this.#problem, actions);
  }

  /** @param {api.StoredReply | undefined} result Nothing if the broker no longer lists it. */
  update(result) {
    const [exception] = result?.exceptions ?? [];
    const isKept = result !== undefined && !exception;
    for (const control of this.#whileKept) control.hidden = !isKept;
    for (const control of this.#onceLost) control.hidden = isKept;
    this.#state.textContent = result ? describe(result) : describeLoss(this.#expiryMs);
    const problem = exception ? new ApiError(500, exception).message : result?.exportFailure;
    if (problem && problem !== this.#reported) {
      showError(exception ? problem : `The export failed: ${problem}`, this.#problem);
    }
    this.#reported = problem;
  }

  /**
   * @param {string} outcome What to say if the action fails.
   * @param {() => Promise<void>} action
   */
  async #attempt(outcome, action) {
    this.#problem.hidden = true;
    try {
      await action();
    } catch (error) {
      if (error instanceof ApiError && error.isGone) this.update(undefined);
      showError(`${outcome}: ${error instanceof Error ? error.message : error}`, this.#problem);
    }
  }
}

/** @param {api.StoredReply} result */
function isStoring({ numRowsResultSet, exceptions }) {
  return numRowsResultSet === undefined && exceptions.length === 0;
}

/** @param {api.StoredReply} result */
function describe({ numRowsResultSet: rows, bytesWritten, expirationTimeMs, exceptions }) {
  if (exceptions.length > 0) return "The query failed, so nothing was kept.";
  const amount = rows === undefined ? "Storing…" : `${format.counted(rows, "row")} · ${format.size(bytesWritten)}`;
  return `${amount} · expires ${format.moment(expirationTimeMs)}`;
}

/** @param {number} expiryMs */
function describeLoss(expiryMs) {
  return expiryMs <= Date.now()
    ? `Expired ${format.moment(expiryMs)}. Results are kept for a limited time.`
    : "No longer stored. It was deleted, removed to make room, or lost in a restart.";
}

/**
 * @param {string} id
 * @param {keyof typeof EXPORTS} kind
 */
async function download(id, kind) {
  const href = await api.exportUrl(id, kind);
  element("a", { href, download: `${id}.${EXPORTS[kind].extension}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_GRACE_MS);
}
