// The list of tables. A table's columns are fetched when it is unfolded.

import * as api from "./api.js";
import { byId, element, note, showError } from "./dom.js";

/**
 * Gives the tables' names, or none if they cannot be had.
 * @param {(sql: string) => void} onBrowse
 */
export async function showTables(onBrowse) {
  const list = byId("tables", HTMLElement);
  try {
    const names = await api.tables();
    list.replaceChildren(...names.map((name) => drawTable(name, onBrowse)));
    if (names.length === 0) list.append(note("The shards list no tables."));
    return names;
  } catch (error) {
    list.replaceChildren(showError(error, element("p", { className: "error" })));
    return [];
  }
}

/**
 * @param {string} name
 * @param {(sql: string) => void} onBrowse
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
  const browse = element("button", { type: "button", className: "chip", ariaLabel: `Browse ${name}` }, "Browse");
  browse.addEventListener("click", () => onBrowse(`SELECT * FROM ${quoted(name)}`));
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

/**
 * PostgreSQL's names arrive quoted where they need it. MySQL and SQLite both take backticks.
 * @param {string} name
 */
function quoted(name) {
  return /^[a-z_][\w.]*$|"/i.test(name) ? name : `\`${name.replaceAll("`", "``")}\``;
}
