// Draws a page of rows.

import { cellText } from "./cells.js";
import { element } from "./dom.js";
import * as format from "./format.js";

const NUMERIC_TYPES = new Set(["INT", "LONG", "FLOAT", "DOUBLE", "BIG_DECIMAL"]);

/**
 * @param {import("./api.js").Table} table
 * @param {number} offset The first row's place in the whole result.
 */
export function drawGrid({ schema, rows }, offset) {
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
  const lines = rows.map((row, index) =>
    element(
      "tr",
      {},
      element("th", { scope: "row", className: "number" }, format.count(offset + index + 1)),
      ...row.map((cell, column) =>
        element("td", { className: `${alignments[column]} ${cell === null ? "null" : ""}` }, cellText(cell)),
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
