// Shows the place in the SQL that an error is about.

import { actionButton, element } from "./dom.js";
import { ApiError } from "./transport.js";

const CONTEXT_CHARS = 50;

/** Fires "point" with the SQL and the range at fault, when the user asks to be taken there. */
export const excerpts = new EventTarget();

/**
 * @param {unknown} error
 * @param {string | undefined} sql
 * @returns {HTMLElement[]} Nothing if the error has no position.
 */
export function drawExcerpt(error, sql) {
  if (!(error instanceof ApiError && error.position && sql)) return [];
  const { offset, length } = error.position;
  const chars = [...sql];
  const [before, fault] = [chars.slice(0, offset).join(""), chars.slice(offset, offset + length).join("")];
  const lines = before.split("\n");
  const lead = [...lines[lines.length - 1]];
  const rest = [...sql.slice(before.length + fault.length).split("\n")[0]];
  const code = element(
    "code",
    {},
    (lead.length > CONTEXT_CHARS ? "…" : "") + lead.slice(-CONTEXT_CHARS).join(""),
    element("mark", {}, fault || "‸"),
    rest.slice(0, CONTEXT_CHARS).join("") + (rest.length > CONTEXT_CHARS ? "…" : ""),
  );
  const detail = { sql, start: before.length, end: before.length + fault.length };
  const point = () => excerpts.dispatchEvent(new CustomEvent("point", { detail }));
  const button = actionButton(`Go to line ${lines.length}, column ${lead.length + 1}`, point);
  return [element("div", { className: "excerpt" }, code, button)];
}
