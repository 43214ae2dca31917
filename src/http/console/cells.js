// Reads a reply's cells with every digit kept: `JSON.parse` alone turns 9007199254740993 into 9007199254740992.

/** @typedef {null | boolean | string | { digits: string }} Scalar */
/** @typedef {Scalar | Scalar[]} Cell */

// Strings are matched so that the digits inside them are passed over.
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/**
 * @param {string} reply
 * @returns {Cell[][]}
 */
export function exactRows(reply) {
  const wrapped = reply.replace(STRING_OR_NUMBER, (token) => (token[0] === '"' ? token : `{"digits":"${token}"}`));
  return JSON.parse(wrapped).resultTable.rows;
}

/**
 * @param {Cell} cell
 * @returns {string}
 */
export function cellText(cell) {
  if (cell === null) return "NULL";
  if (Array.isArray(cell)) {
    return `[${cell.map((item) => (typeof item === "string" ? JSON.stringify(item) : cellText(item))).join(", ")}]`;
  }
  return typeof cell === "object" ? cell.digits : String(cell);
}
