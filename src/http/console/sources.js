// The two places that pages come from: the shards, and a stored result.

import * as api from "./api.js";
import * as format from "./format.js";

/**
 * @typedef {object} Page
 * @property {number} index From 0.
 * @property {number} size The rows that a full page has.
 * @property {api.Table} table
 * @property {boolean} hasNext
 * @property {number | undefined} total
 * @property {Record<string, string>} figures What the page cost, by label.
 */

/** @typedef {LiveSource | StoredSource} Source */

const POLL_MS = 500;

export class LiveSource {
  /** @type {{ index: number, size: number, reply: api.LiveReply } | undefined} */
  #previous;

  /** @param {string} sql */
  constructor(sql) {
    this.sql = sql;
  }

  /**
   * @param {number} index
   * @param {number} size
   * @param {AbortSignal} signal
   * @returns {Promise<Page>}
   */
  async page(index, size, signal) {
    const reply = await api.livePage({ sql: this.sql, numRows: size, ...this.#locate(index, size) }, signal);
    this.#previous = { index, size, reply };
    const figures = {
      Time: format.duration(reply.timeUsedMs),
      "Rows moved": format.count(reply.plan.rowsFetched),
      "Round trips": format.count(reply.plan.roundTrips),
      Shards: format.count(reply.numServersQueried),
      Strategy: reply.plan.strategy,
      ...(reply.staleMs > 0 && { "Stale by": format.duration(reply.staleMs) }),
    };
    const hasNext = reply.nextPageToken !== null;
    return { index, size, table: reply, hasNext, total: reply.totalRows, figures };
  }

  /**
   * Counted apart from the first page, which would otherwise wait for it.
   * @param {AbortSignal} signal
   */
  async total(signal) {
    return (await api.livePage({ sql: this.sql, numRows: 0, offset: 0, withTotal: true }, signal)).totalRows;
  }

  /**
   * A neighbouring page is reached by token, so that writes meanwhile neither repeat a row nor skip one.
   * @param {number} index
   * @param {number} size
   */
  #locate(index, size) {
    const from = this.#previous;
    if (from?.size === size && index > 0) {
      const { nextPageToken: after, prevPageToken: before } = from.reply;
      if (index === from.index + 1 && after) return { after, offset: 0 };
      if (index === from.index - 1 && before) return { before, offset: 0 };
    }
    return { offset: index * size };
  }
}

export class StoredSource {
  /**
   * @param {string} id
   * @param {string | undefined} sql Known only for a result that this tab stored.
   */
  constructor(id, sql) {
    this.id = id;
    this.sql = sql;
  }

  /**
   * @param {number} index
   * @param {number} size
   * @param {AbortSignal} signal
   * @returns {Promise<Page>}
   */
  async page(index, size, signal) {
    const reply = await api.storedPage(this.id, index * size, size, signal);
    const figures = {
      Time: format.duration(reply.cursorFetchTimeMs),
      "Read from": "the store",
      Expires: format.moment(reply.expirationTimeMs),
    };
    const hasNext = reply.nextOffsetParams !== null;
    return { index, size, table: reply, hasNext, total: reply.numRowsResultSet, figures };
  }

  /**
   * Asks for an empty page and not the metadata, because only a page says why a query failed half-way.
   * @param {AbortSignal} signal
   */
  async total(signal) {
    for (;;) {
      const { numRowsResultSet } = await api.storedPage(this.id, 0, 0, signal);
      if (numRowsResultSet !== undefined) return numRowsResultSet;
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    }
  }
}
