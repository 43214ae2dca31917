// Draws a page of rows.

import { cellText } from "./cells.js";
import { element } from "./dom.js";
import * as format from "./format.js";

const NUMERIC_TYPES = new Set(["INT", "LONG", "FLOAT", "DOUBLE", "BIG_DECIMAL"]);
// What a folded cell shows: the start of its first line.
const HEAD = /^[^\n\r]{0,80}/u;

/**
 * @param {import("./api.js").Table} table
 */
export function drawGrid({ schema, rows }) {
  const alignments = schema.columnDataTypes.map((type) => (NUMERIC_TYPES.has(type) ? "number" : ""));
  const headings = schema.columnNames.map((name, column) => {
    const type = schema.columnNativeTypes[column] || schema.columnDataTypes[column];
    return element(
      "th",
      { scope: "col", className: alignments[column] },
      name,
      element("span", {}, type.toLowerCase()),
    );
  });
  const lines = rows.map((row) =>
    element(
      "tr",
      {},
      element("th", { scope: "row", className: "number" }),
      ...row.map((cell, column) =>
        element("td", { className: `${alignments[column]} ${cell === null ? "null" : ""}` }, folded(cellText(cell))),
      ),
    ),
  );
  const corner = element("th", { scope: "col", className: "number", ariaLabel: "Row" }, "#");
  return element(
    "table",
    {},
    element("thead", {}, element("tr", {}, corner, ...headings)),
    element("tbody", {}, ...lines),
  );
}

/**
 * Apart from the drawing, so that numbers can be corrected without losing the reader's place.
 * @param {HTMLElement} grid
 * @param {{ offset: number, isApproximate: boolean }} page
 */
export function numberRows(grid, { offset, isApproximate }) {
  grid.querySelectorAll("tbody th").forEach((heading, index) => {
    heading.textContent = `${isApproximate ? "≈" : ""}${format.count(offset + index + 1)}`;
  });
}

/** @param {string} text */
export function folded(text) {
  const head = HEAD.exec(text)?.[0] ?? "";
  if (head === text) return text;
  const shown = element("span", {}, `${head}…`);
  const toggle = element("button", { type: "button", className: "chip", ariaExpanded: "false" }, "more");
  toggle.addEventListener("click", () => {
    const unfolds = toggle.ariaExpanded === "false";
    toggle.ariaExpanded = String(unfolds);
    toggle.textContent = unfolds ? "less" : "more";
    shown.textContent = unfolds ? text : `${head}…`;
  });
  return element("div", { className: "folded" }, shown, toggle);
}
