// The broker's HTTP routes. Paths are relative, so the console also works under a reverse proxy's prefix.

import { exactRows } from "./cells.js";

/**
 * @typedef {{ columnNames: string[], columnDataTypes: string[], columnNativeTypes: string[] }} Schema
 * @typedef {{ schema: Schema, rows: import("./cells.js").Cell[][] }} Table
 * @typedef {{ sql: string, numRows: number, offset: number }} PageQuery
 * @typedef {{ after?: string, before?: string, withTotal?: boolean, strategy?: string }} PageOptions
 * @typedef {{ name: string, dataType: string, nativeType: string }} Field
 */

/**
 * @typedef {object} LiveReply
 * @property {{ strategy: string, roundTrips: number, rowsFetched: number }} plan
 * @property {number} timeUsedMs
 * @property {number} numServersQueried
 * @property {number} staleMs
 * @property {number} [totalRows]
 * @property {string | null} nextPageToken
 * @property {string | null} prevPageToken
 */

/**
 * @typedef {object} StoredReply
 * @property {string} requestId
 * @property {number} [numRowsResultSet] Absent until the result is complete.
 * @property {number} bytesWritten
 * @property {number} expirationTimeMs
 * @property {number} cursorFetchTimeMs
 * @property {string | null} nextOffsetParams
 */

/**
 * @typedef {object} Explanation
 * @property {string} shape
 * @property {string} reason
 * @property {string} strategy
 * @property {{ purpose: string, runsOn: string, sql: string }[]} statements
 * @property {string | null} missingIndex
 * @property {string[]} advice
 */

/** Fires "refused" when the broker wants a token, or a different one. */
export const access = new EventTarget();

/** @param {string} token */
export function keepToken(token) {
  sessionStorage.setItem("token", token);
}

export function keptToken() {
  return sessionStorage.getItem("token");
}

/**
 * @param {string} path
 * @param {{ method?: string, body?: object, signal?: AbortSignal, token?: string | null }} options
 */
async function send(path, { method = "GET", body, signal, token = keptToken() } = {}) {
  const headers = new Headers({ "Pinot-Use-Http-Status-For-Errors": "true" });
  if (body) headers.set("Content-Type", "application/json");
  if (token) headers.set("Authorization", `Bearer ${token}`);
  const response = await fetch(path, { method, headers, signal, body: JSON.stringify(body) }).catch((cause) => {
    throw new Error("The broker did not answer. Is it still running?", { cause });
  });
  if (response.ok) return response;
  if (response.status === 401) {
    access.dispatchEvent(new Event("refused"));
    throw new Error(token ? "The broker does not accept this token." : "Sign in to use this broker.");
  }
  // A gateway in front of the broker may answer with something other than JSON.
  const reply = await response.json().catch(() => null);
  throw new Error(reply?.exceptions?.[0]?.message ?? `The request failed with status ${response.status}.`);
}

/** @param {Response} response */
async function withTable(response) {
  const text = await response.text();
  const { resultTable, ...reply } = JSON.parse(text);
  return { ...reply, schema: resultTable.dataSchema, rows: exactRows(text) };
}

/** @param {string} token */
export async function checkToken(token) {
  await send("responseStore?mine=true", { token });
}

/** @returns {Promise<string[]>} */
export async function tables() {
  return (await (await send("tables")).json()).tables;
}

/**
 * @param {string} table
 * @returns {Promise<Field[]>}
 */
export async function fields(table) {
  return (await (await send(`tables/${encodeURIComponent(table)}/schema`)).json()).dimensionFieldSpecs;
}

/**
 * @param {PageQuery & PageOptions} body
 * @param {AbortSignal} signal
 * @returns {Promise<LiveReply & Table>}
 */
export async function livePage(body, signal) {
  return withTable(await send("query/page", { method: "POST", body, signal }));
}

/**
 * @param {PageQuery} body
 * @param {AbortSignal} signal
 * @returns {Promise<Explanation>}
 */
export async function explain(body, signal) {
  return (await send("query/explain", { method: "POST", body, signal })).json();
}

/**
 * Gives the result's id as soon as its first row is stored.
 * @param {string} sql
 * @param {AbortSignal} signal
 * @returns {Promise<string>}
 */
export async function store(sql, signal) {
  const path = "query/sql?getCursor=true&numRows=1&wait=false";
  return (await (await send(path, { method: "POST", body: { sql }, signal })).json()).requestId;
}

/**
 * @param {string} id
 * @param {number} offset
 * @param {number} numRows
 * @param {AbortSignal} signal
 * @returns {Promise<StoredReply & Table>}
 */
export async function storedPage(id, offset, numRows, signal) {
  return withTable(await send(`responseStore/${id}/results?offset=${offset}&numRows=${numRows}`, { signal }));
}

/**
 * @param {AbortSignal} signal
 * @returns {Promise<StoredReply[]>}
 */
export async function storedResults(signal) {
  return (await send("responseStore?mine=true", { signal })).json();
}

/** @param {string} id */
export async function deleteResult(id) {
  await send(`responseStore/${id}`, { method: "DELETE" });
}

/**
 * A plain link streams to disk, but cannot carry a token. With one, the file is fetched first.
 * @param {string} id
 * @param {string} format
 */
export async function exportUrl(id, format) {
  const path = `query/${id}/export?format=${format}`;
  if (keptToken()) return URL.createObjectURL(await (await send(path)).blob());
  // A link would not tell the page that the result has expired.
  await send(`responseStore/${id}`);
  return path;
}
