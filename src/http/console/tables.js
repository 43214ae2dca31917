// The list of tables. A table's columns are fetched when it is unfolded.

import * as api from "./api.js";
import { actionButton, byId, element, note, showError } from "./dom.js";
import { Latest } from "./latest.js";

export class Tables {
  #list = byId("tables", HTMLElement);
  #loading = new Latest();
  /** @type {string | undefined} The queries on show. An unchanged list is left as the user has unfolded it. */
  #drawn;
  #listeners;

  /** @param {{ onBrowse: (sql: string) => void, onChange: (names: string[]) => void }} listeners */
  constructor(listeners) {
    this.#listeners = listeners;
  }

  refresh() {
    this.#loading.run(
      async (signal) => {
        const { tables, queries } = await api.tables(signal);
        // Columns that could not be had are asked for again.
        for (const failed of this.#list.querySelectorAll("details:has(.error)"))
          failed.dispatchEvent(new Event("toggle"));
        if (this.#drawn === queries.join()) return;
        this.#drawn = queries.join();
        const { onBrowse, onChange } = this.#listeners;
        this.#list.replaceChildren(...tables.map((name, at) => drawTable(name, () => onBrowse(queries[at]))));
        if (tables.length === 0) this.#list.append(note("The shards list no tables."));
        onChange(tables);
      },
      (error) => {
        this.#drawn = undefined;
        const box = showError(error, element("section", { className: "error" }));
        box.append(actionButton("Try again", () => this.refresh()));
        this.#list.replaceChildren(box);
      },
    );
  }
}

/**
 * @param {string} name
 * @param {() => void} onBrowse
 */
function drawTable(name, onBrowse) {
  const summary = element("summary", {}, name);
  const details = element("details", {}, summary);
  details.addEventListener("toggle", async () => {
    if (!details.open) return;
    const columns = await api.fields(name).then(drawColumns, showError);
    summary.nextSibling?.remove();
    details.append(columns);
  });
  const browse = actionButton("Browse", onBrowse, { className: "chip", ariaLabel: `Browse ${name}` });
  return element("div", {}, details, browse);
}

/** @param {api.Field[]} fields */
function drawColumns(fields) {
  const items = fields.map(({ name, nativeType, dataType }) => {
    const type = element("span", { className: "muted small" }, (nativeType || dataType).toLowerCase());
    return element("li", {}, element("code", {}, name), " ", type);
  });
  return element("ul", {}, ...items);
}
