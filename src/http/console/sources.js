// The two places that pages come from: the shards, and a stored result.

import * as api from "./api.js";
import * as format from "./format.js";
import { pause } from "./latest.js";
import { ApiError } from "./transport.js";

/**
 * @typedef {object} Page
 * @property {number} index From 0.
 * @property {number} size The rows that a full page has.
 * @property {number} offset The first row's place in the whole result.
 * @property {boolean} isCountedOn The offset was not given by the broker, but follows from a neighbouring page's.
 * @property {boolean} isApproximate Writes are known to have moved the rows since their offset was given.
 * @property {api.Table} table
 * @property {boolean} hasNext
 * @property {number | undefined} total Set if the page itself shows it.
 * @property {Record<string, string>} figures What the page cost, by label.
 * @property {{ request: api.PageQuery & api.PageOptions, reply: api.LiveReply }} [live]
 */

/**
 * @typedef {{ index: number, size: number, from?: Page }} Wanted `from` is the page on the screen.
 * @typedef {{ total: number, hasMoved?: boolean }} Count
 * @typedef {LiveSource | StoredSource} Source
 */

const POLL_MS = 500;

export class LiveSource {
  /** @param {string} sql */
  constructor(sql) {
    this.sql = sql;
  }

  /**
   * A neighbouring page is reached by token, so that writes meanwhile neither repeat a row nor skip one.
   * @param {Wanted} wanted
   * @param {AbortSignal} signal
   * @returns {Promise<Page>}
   */
  async page({ index, size, from }, signal) {
    const neighbour = from?.size === size && index > 0 && (await this.#neighbour(from, index, signal));
    return neighbour || this.#fetch(index, { sql: this.sql, numRows: size, offset: index * size }, signal);
  }

  /**
   * Counted apart from the page, which would otherwise wait for it.
   * @param {Page | undefined} page If its offset was counted on, the row that is there now is looked at too.
   * @param {AbortSignal} signal
   * @returns {Promise<Count>}
   */
  async count(page, signal) {
    const probe = page?.isCountedOn ? { offset: page.offset, numRows: 1 } : { offset: 0, numRows: 0 };
    const reply = await api.livePage({ sql: this.sql, withTotal: true, ...probe }, signal);
    const total = reply.totalRows ?? 0;
    if (!page?.isCountedOn) return { total };
    const isSameRow = JSON.stringify(reply.rows[0]) === JSON.stringify(page.table.rows[0]);
    return { total, hasMoved: !isSameRow && reply.startToken !== page.live?.reply.startToken };
  }

  /**
   * Gives nothing if no token leads to rows there.
   * @param {Page} from
   * @param {number} index
   * @param {AbortSignal} signal
   * @returns {Promise<Page | undefined>}
   */
  async #neighbour(from, index, signal) {
    const { nextPageToken: after, prevPageToken: before } = from.live?.reply ?? {};
    const anchor =
      (index === from.index + 1 && after && { after }) || (index === from.index - 1 && before && { before });
    if (!anchor || from.table.rows.length === 0) return undefined;
    const request = { sql: this.sql, numRows: from.size, offset: 0, ...anchor };
    const page = await this.#fetch(index, request, signal).catch((error) => {
      // A change to the tables has outdated the token.
      if (error instanceof ApiError && error.isBadRequest) return undefined;
      throw error;
    });
    if (!page || page.table.rows.length === 0) return undefined;
    if (page.live?.reply.offset !== undefined) return page.offset === 0 ? { ...page, index: 0 } : page;
    const offset = "after" in anchor ? from.offset + from.table.rows.length : from.offset - page.table.rows.length;
    const isApproximate = from.isApproximate || offset < 1;
    return { ...page, offset: Math.max(offset, 1), isCountedOn: true, isApproximate, total: undefined };
  }

  /**
   * @param {number} index
   * @param {api.PageQuery & api.PageOptions} request
   * @param {AbortSignal} signal
   * @returns {Promise<Page>}
   */
  async #fetch(index, request, signal) {
    const reply = await api.livePage(request, signal);
    const figures = {
      Time: format.duration(reply.timeUsedMs),
      "Rows moved": format.count(reply.plan.rowsFetched),
      "Round trips": format.count(reply.plan.roundTrips),
      Shards: format.count(reply.numServersQueried),
      Strategy: reply.plan.strategy,
      ...(reply.staleMs > 0 && { "Stale by": format.duration(reply.staleMs) }),
    };
    const [offset, hasNext] = [reply.offset ?? request.offset, reply.nextPageToken !== null];
    const isEnd = !hasNext && (reply.rows.length > 0 || offset === 0);
    const total = isEnd ? offset + reply.rows.length : undefined;
    const place = { index, size: request.numRows, offset, isCountedOn: false, isApproximate: false };
    return { ...place, table: reply, hasNext, total, figures, live: { request, reply } };
  }
}

export class StoredSource {
  /**
   * @param {string} id
   * @param {string | undefined} sql Unknown if it was too long to keep, or is another user's.
   * @param {boolean} isStoring Whether its query is known to be running still. Each reply updates this.
   */
  constructor(id, sql, isStoring) {
    this.isStoring = isStoring;
    this.id = id;
    this.sql = sql;
  }

  /**
   * @param {Wanted} wanted
   * @param {AbortSignal} signal
   * @returns {Promise<Page>}
   */
  async page({ index, size }, signal) {
    const reply = await this.#read(index * size, size, signal);
    const figures = {
      Time: format.duration(reply.cursorFetchTimeMs),
      "Read from": "the store",
      Expires: format.moment(reply.expirationTimeMs),
    };
    const place = { index, size, offset: index * size, isCountedOn: false, isApproximate: false };
    return { ...place, table: reply, hasNext: reply.nextOffsetParams !== null, total: reply.numRowsResultSet, figures };
  }

  /**
   * Asks for an empty page and not the metadata, because only a page says why a query failed half-way.
   * @param {Page | undefined} _page
   * @param {AbortSignal} signal
   * @returns {Promise<Count>}
   */
  async count(_page, signal) {
    for (;;) {
      const { numRowsResultSet: total } = await this.#read(0, 0, signal);
      if (total !== undefined) return { total };
      await pause(POLL_MS, signal);
    }
  }

  /**
   * @param {number} offset
   * @param {number} rows
   * @param {AbortSignal} signal
   */
  async #read(offset, rows, signal) {
    const reply = await api.storedPage(this.id, offset, rows, signal);
    this.isStoring = reply.numRowsResultSet === undefined;
    return reply;
  }
}
