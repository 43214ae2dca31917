// Keeps a result's total up to date as its pages are turned, and tries again when a count fails.

import { Latest, pause } from "./latest.js";
import { ApiError } from "./transport.js";

/** @import { Count, Page, Source } from "./sources.js" */

// A count may read every row, so the shards rest this many times as long as the last one took.
const REST_FACTOR = 10;
const FIRST_RETRY_MS = 1000;
const MOST_RETRY_MS = 60_000;

export class Counter {
  #counting = new Latest();
  #isAsking = false;
  #restUntil = 0;
  /** @type {Page | undefined} The newest page that wants a count. */
  #page;
  #listeners;

  /** @param {{ onCount: (count: Count, page: Page) => void, onError: (error: unknown) => void }} listeners */
  constructor(listeners) {
    this.#listeners = listeners;
  }

  cancel() {
    this.#counting.cancel();
    this.#isAsking = false;
    this.#restUntil = 0;
  }

  /**
   * A count that has begun is left to finish, or turning pages could put off a slow one for ever.
   * @param {Source} source
   * @param {Page} page
   * @param {boolean} isUrgent
   */
  follow(source, page, isUrgent) {
    this.#page = page;
    if (isUrgent) this.#restUntil = 0;
    if (!this.#isAsking) this.#counting.run((signal) => this.#count(source, signal), this.#listeners.onError);
  }

  /**
   * @param {Source} source
   * @param {AbortSignal} signal
   */
  async #count(source, signal) {
    for (let retryMs = FIRST_RETRY_MS; this.#page;) {
      await pause(this.#restUntil - performance.now(), signal);
      const [page, started] = [this.#page, performance.now()];
      this.#isAsking = true;
      const outcome = await source.count(page, signal).catch((/** @type {unknown} */ error) => ({ error }));
      signal.throwIfAborted();
      this.#isAsking = false;
      const restMs = REST_FACTOR * (performance.now() - started);
      if ("error" in outcome) {
        this.#restUntil = performance.now() + Math.max(restMs, retryMs);
        if (!(outcome.error instanceof ApiError && outcome.error.isTransient)) throw outcome.error;
        this.#listeners.onError(outcome.error);
        retryMs = Math.min(2 * retryMs, MOST_RETRY_MS);
      } else {
        this.#restUntil = performance.now() + restMs;
        if (this.#page === page) this.#page = undefined;
        this.#listeners.onCount(outcome, page);
      }
      signal.throwIfAborted();
    }
  }
}
