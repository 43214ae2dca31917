// The broker's HTTP routes.

import { exactRows } from "./cells.js";
import { ApiError, send, keptToken } from "./transport.js";

/**
 * @typedef {{ columnNames: string[], columnDataTypes: string[], columnNativeTypes: string[] }} Schema
 * @typedef {{ schema: Schema, rows: import("./cells.js").Cell[][] }} Table
 * @typedef {{ sql: string, numRows: number, offset: number }} PageQuery
 * @typedef {{ after?: string, before?: string, withTotal?: boolean, strategy?: string }} PageOptions
 * @typedef {{ name: string, dataType: string, nativeType: string }} Field
 */

/**
 * @typedef {object} LiveReply
 * @property {{ shape: string, strategy: string, roundTrips: number, rowsFetched: number }} plan
 * @property {number} timeUsedMs
 * @property {number} numServersQueried
 * @property {number} staleMs
 * @property {number} [offset] Absent on most pages that were reached by token.
 * @property {number} [totalRows]
 * @property {string | null} startToken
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
 * @property {string} [sql]
 * @property {string} [exportFailure]
 * @property {import("./transport.js").Exception[]} exceptions Why its query failed.
 */

/**
 * @typedef {object} Explanation
 * @property {string} shape
 * @property {string} reason
 * @property {string} strategy
 * @property {{ purpose: string, runsOn: string, sql: string }[]} statements
 * @property {string | null} missingIndex
 * @property {{ used: boolean, command: string | null } | null} positionIndex
 * @property {string[]} advice
 */

/**
 * @typedef {{ name: string | null, admin: boolean }} User
 * @typedef {{ sql: string, user: string | null, application: string | null, ageMs: number, state: string, rows: number }} Running
 * @typedef {{ address: string, lagMs: number | null, serving: boolean, problem: string | null }} Replica
 */

/**
 * @typedef {object} Server
 * @property {string} name
 * @property {string} engine
 * @property {string | null} address
 * @property {string | null} problem
 * @property {string[]} shards
 * @property {number} openConnections
 * @property {number} idleConnections
 * @property {Replica[]} replicas
 */

/**
 * @typedef {object} PositionIndex
 * @property {string} shard
 * @property {string} table
 * @property {string} order
 * @property {"trusted" | "unbuilt" | "untrusted"} state
 * @property {string | null} problem
 * @property {number | null} rows
 * @property {number} pending
 * @property {number | null} bytes
 */

// Up to this stored size, a file is small enough to hold in the browser.
const FETCHED_EXPORT_BYTES = 16e6;

/** @param {Response} response */
async function withTable(response) {
  const text = await response.text();
  const { resultTable, ...reply } = JSON.parse(text);
  return { ...reply, schema: resultTable.dataSchema, rows: exactRows(text) };
}

/**
 * @param {string} path
 * @param {AbortSignal} [signal]
 */
async function get(path, signal) {
  return (await send(path, { signal })).json();
}

/**
 * For what has the wanted outcome if its object has already gone.
 * @param {string} path
 */
async function remove(path) {
  await send(path, { method: "DELETE" }).catch((error) => {
    if (!(error instanceof ApiError && error.isGone)) throw error;
  });
}

/** @param {string} id It may come from the page's address, and must not name another route. */
function resultPath(id) {
  return `responseStore/${encodeURIComponent(id)}`;
}

/**
 * @param {string | null} token
 * @returns {Promise<User>}
 */
export async function user(token) {
  return (await send("user", { token })).json();
}

/**
 * @param {AbortSignal} signal
 * @returns {Promise<{ tables: string[], queries: string[] }>}
 */
export function tables(signal) {
  return get("tables?verbose=true", signal);
}

/**
 * @param {string} table
 * @returns {Promise<Field[]>}
 */
export async function fields(table) {
  return (await get(`tables/${encodeURIComponent(table)}/schema`)).dimensionFieldSpecs;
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
 * @param {(PageQuery & PageOptions) | { sql: string }} body With SQL alone, the whole answer is explained.
 * @param {AbortSignal} signal
 * @returns {Promise<Explanation>}
 */
export async function explain(body, signal) {
  const path = "numRows" in body ? "query/explain" : "query/explain?whole=true";
  return (await send(path, { method: "POST", body, signal })).json();
}

/**
 * Gives the result's id as soon as its first row is stored. Until then, the signal stops the query.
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
 * @param {AbortSignal} [signal]
 * @returns {Promise<StoredReply & Table>}
 */
export async function storedPage(id, offset, numRows, signal) {
  return withTable(await send(`${resultPath(id)}/results?offset=${offset}&numRows=${numRows}`, { signal }));
}

/**
 * @param {string} id
 * @param {AbortSignal} [signal]
 * @returns {Promise<StoredReply>}
 */
export function storedResult(id, signal) {
  return get(resultPath(id), signal);
}

/**
 * @param {AbortSignal} signal
 * @returns {Promise<StoredReply[]>}
 */
export function storedResults(signal) {
  return get("responseStore?mine=true&withFailed=true", signal);
}

/**
 * Also stops its query.
 * @param {string} id
 */
export function deleteResult(id) {
  return remove(`${resultPath(id)}?withFailed=true`);
}

/**
 * A plain link streams to disk, but cannot carry a token or say why it failed. So it is only for large files.
 * @param {string} id
 * @param {string} format
 */
export async function exportUrl(id, format) {
  const path = `query/${id}/export?format=${format}`;
  const { numRowsResultSet, bytesWritten } = await storedPage(id, 0, 0);
  if (!keptToken() && (numRowsResultSet === undefined || bytesWritten > FETCHED_EXPORT_BYTES)) return path;
  try {
    return URL.createObjectURL(await (await send(path)).blob());
  } catch (error) {
    if (error instanceof ApiError && !error.isUnreachable) throw error;
    // The broker can only cut the connection, and keeps the reason with the result.
    const { exportFailure } = await storedResult(id);
    throw new Error(exportFailure ?? "The connection was cut.", { cause: error });
  }
}

/**
 * @param {AbortSignal} signal
 * @returns {Promise<Record<string, Running>>}
 */
export function runningQueries(signal) {
  return get("queries?verbose=true", signal);
}

/** @param {string} id */
export function stopQuery(id) {
  return remove(`query/${id}`);
}

/**
 * @param {AbortSignal} signal
 * @returns {Promise<Server[]>}
 */
export function servers(signal) {
  return get("cluster/servers", signal);
}

/**
 * @param {AbortSignal} signal
 * @returns {Promise<PositionIndex[]>}
 */
export function positionIndexes(signal) {
  return get("cluster/positions", signal);
}
