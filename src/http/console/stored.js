// The list of the user's stored results, to open, export or delete.

import * as api from "./api.js";
import { byId, element, markUsable, showError } from "./dom.js";
import * as format from "./format.js";
import { Latest } from "./latest.js";
import { StoredSource } from "./sources.js";

const EXPORTS = {
  csv: { label: "CSV", extension: "csv" },
  "csv-safe": { label: "Spreadsheet CSV", extension: "csv" },
  jsonl: { label: "JSON Lines", extension: "jsonl" },
  parquet: { label: "Parquet", extension: "parquet" },
  arrow: { label: "Arrow", extension: "arrows" },
};
const POLL_MS = 1000;
// Long enough for any browser to have begun saving the file.
const DOWNLOAD_GRACE_MS = 60_000;

export class StoredResults {
  #panel = byId("stored", HTMLElement);
  #list = byId("stored-list", HTMLElement);
  #failure = byId("stored-failure", HTMLElement);
  #listing = new Latest();
  #pollTimer = 0;
  /** @type {Map<string, HTMLElement>} By id. Kept between refreshes, so that focus and chosen formats are too. */
  #items = new Map();
  #listeners;

  /** @param {{ onOpen: (source: StoredSource) => void, onDelete: (id: string) => void }} listeners */
  constructor(listeners) {
    this.#listeners = listeners;
  }

  /**
   * @param {string} sql
   * @param {AbortSignal} signal
   */
  async store(sql, signal) {
    const id = await api.store(sql, signal);
    // The broker's listing has no SQL, and an id alone is hard to recognise.
    sessionStorage.setItem(sqlKey(id), sql);
    this.refresh();
    return new StoredSource(id, sql);
  }

  refresh() {
    clearTimeout(this.#pollTimer);
    this.#listing.run(
      async (signal) => {
        const results = await api.storedResults(signal);
        this.#failure.hidden = true;
        this.#draw(results);
        if (!this.#panel.hidden && results.some((result) => result.numRowsResultSet === undefined)) {
          this.#pollTimer = setTimeout(() => this.refresh(), POLL_MS);
        }
      },
      (error) => showError(error, this.#failure),
    );
  }

  /** @param {api.StoredReply[]} results Oldest first. */
  #draw(results) {
    byId("none-stored", HTMLElement).hidden = results.length > 0;
    for (const [id, item] of this.#items) {
      if (results.some((result) => result.requestId === id)) continue;
      item.remove();
      this.#items.delete(id);
    }
    for (const result of results) {
      const item = this.#items.get(result.requestId) ?? this.#addItem(result.requestId);
      item.querySelector("p")?.replaceChildren(describe(result));
    }
  }

  /** @param {string} id */
  #addItem(id) {
    const sql = sessionStorage.getItem(sqlKey(id)) ?? undefined;
    const options = Object.entries(EXPORTS).map(([value, { label }]) => element("option", { value }, label));
    const choice = element("select", { ariaLabel: "Export format" }, ...options);
    const actions = element(
      "div",
      { className: "row" },
      this.#button("Open", () => this.#listeners.onOpen(new StoredSource(id, sql))),
      choice,
      this.#button("Export", () => download(id, /** @type {keyof typeof EXPORTS} */ (choice.value))),
      this.#button("Delete", () => this.#delete(id)),
    );
    const title = element("code", { title: `Result ${id}` }, sql ?? `Result ${id}`);
    const item = element("li", {}, title, element("p", { className: "muted" }), actions);
    this.#items.set(id, item);
    this.#list.prepend(item);
    return item;
  }

  /**
   * @param {string} label
   * @param {() => void | Promise<void>} action
   */
  #button(label, action) {
    const button = element("button", { type: "button" }, label);
    button.addEventListener("click", async () => {
      if (button.ariaDisabled === "true") return;
      markUsable(button, false);
      this.#failure.hidden = true;
      try {
        await action();
      } catch (error) {
        showError(error, this.#failure);
      }
      markUsable(button, true);
    });
    return button;
  }

  /** @param {string} id */
  async #delete(id) {
    await api.deleteResult(id);
    sessionStorage.removeItem(sqlKey(id));
    this.#listeners.onDelete(id);
    // The button that has the focus is about to go.
    this.#panel.focus();
    this.refresh();
  }
}

/** @param {string} id */
function sqlKey(id) {
  return `sql:${id}`;
}

/** @param {api.StoredReply} result */
function describe({ numRowsResultSet: rows, bytesWritten, expirationTimeMs }) {
  const amount = rows === undefined ? "Storing…" : `${format.counted(rows, "row")} · ${format.size(bytesWritten)}`;
  return `${amount} · expires ${format.moment(expirationTimeMs)}`;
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
