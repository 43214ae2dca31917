// Fetches the current page by each strategy, and charts what each one cost.

import * as api from "./api.js";
import { byId, element, markUsable, note, showError } from "./dom.js";
import * as format from "./format.js";
import { Latest } from "./latest.js";

/** @typedef {api.LiveReply & api.Table} Reply */

// Merge is last because on a deep page it is by far the slowest.
const STRATEGIES = {
  seek: "Samples keys to find where the page starts.",
  "lookup-twice": "Guesses each shard's offset, then corrects it.",
  merge: "Reads and discards every row before the page.",
};

export class Strategies {
  #button = byId("compare", HTMLButtonElement);
  #verdict = byId("verdict", HTMLElement);
  #comparing = new Latest();
  /** @type {api.PageQuery | undefined} */
  #query;
  /** @type {Map<string, Reply | HTMLElement>} A reply, or what to say in its place. */
  #outcomes = new Map();

  constructor() {
    this.#button.addEventListener("click", () => this.#compare());
  }

  /**
   * Nothing runs until it is asked for: a deep merge is real work for the shards.
   * @param {api.PageQuery | undefined} query
   */
  follow(query) {
    if (query && JSON.stringify(query) === JSON.stringify(this.#query)) return;
    this.#comparing.cancel();
    this.#query = query;
    this.#outcomes.clear();
    markUsable(this.#button, query !== undefined);
    this.#verdict.textContent = query
      ? "There are three ways to reach this page. See what each one costs."
      : "Run a query to compare the ways of reaching its pages.";
    this.#draw();
  }

  #compare() {
    const query = this.#query;
    if (!query) return;
    this.#outcomes.clear();
    this.#verdict.textContent = "Fetching the page three times…";
    this.#comparing.run(
      async (signal) => {
        // One at a time, so that they do not slow each other down.
        for (const strategy of Object.keys(STRATEGIES)) {
          this.#outcomes.set(strategy, note("Running…"));
          this.#draw();
          const outcome = await api.livePage({ ...query, strategy }, signal).catch(showError);
          signal.throwIfAborted();
          this.#outcomes.set(strategy, outcome);
        }
        this.#draw();
        this.#verdict.textContent = judge(this.#replies);
      },
      (error) => this.#verdict.replaceChildren(showError(error)),
    );
  }

  get #replies() {
    return [...this.#outcomes.values()].flatMap((outcome) => (outcome instanceof HTMLElement ? [] : [outcome]));
  }

  #draw() {
    const mostMs = Math.max(1, ...this.#replies.map((reply) => reply.timeUsedMs));
    const mostRows = Math.max(1, ...this.#replies.map((reply) => reply.plan.rowsFetched));
    const sections = Object.entries(STRATEGIES).map(([name, description]) => {
      const heading = element("h3", {}, name);
      const section = element("section", { ariaLabel: name }, heading, note(description));
      const outcome = this.#outcomes.get(name);
      if (outcome instanceof HTMLElement) {
        section.append(outcome);
      } else if (outcome) {
        const { strategy, roundTrips, rowsFetched } = outcome.plan;
        const remark = strategy === name ? format.counted(roundTrips, "round trip") : `ran as ${strategy}`;
        heading.append(element("span", { className: "muted small" }, remark));
        section.append(
          drawBar("Time", outcome.timeUsedMs, mostMs, format.duration),
          drawBar("Rows moved", rowsFetched, mostRows, format.count),
        );
      }
      return section;
    });
    byId("chart", HTMLElement).replaceChildren(...sections);
  }
}

/** @param {Reply[]} replies */
function judge(replies) {
  if (replies.length < Object.keys(STRATEGIES).length) return "Not every strategy could fetch this page.";
  if (new Set(replies.map((reply) => JSON.stringify(reply.rows))).size > 1) {
    return "The pages differ: the data, or a value such as the time, changed between the requests.";
  }
  if (new Set(replies.map((reply) => reply.plan.strategy)).size === 1) {
    return "The same rows each time. This page is found in one way, whichever is asked for.";
  }
  const [least, , most] = replies.map((reply) => reply.plan).sort((a, b) => a.rowsFetched - b.rowsFetched);
  const ratio = Math.floor(most.rowsFetched / Math.max(1, least.rowsFetched));
  if (ratio < 2) return "The same rows each time, at much the same cost in rows moved.";
  return `The same rows each time, but ${most.strategy} moved ${format.count(ratio)} times as many as ${least.strategy}.`;
}

/**
 * @param {string} label
 * @param {number} value
 * @param {number} most The value of a full bar.
 * @param {(value: number) => string} write
 */
function drawBar(label, value, most, write) {
  const bar = element("div", { className: "bar" });
  bar.style.width = `${(100 * value) / most}%`;
  return element(
    "div",
    { className: "measure" },
    element("span", { className: "muted" }, label),
    element("div", { className: "track" }, bar),
    element("data", { value: String(value) }, write(value)),
  );
}
