// The queries that are running, each with a button that stops it.

import * as api from "./api.js";
import { actionButton, byId, element, note, showError } from "./dom.js";
import * as format from "./format.js";
import { folded } from "./grid.js";
import { Latest } from "./latest.js";

const POLL_MS = 1000;

export class RunningQueries {
  #list = byId("running-list", HTMLElement);
  #state = byId("running-state", HTMLElement);
  #failure = byId("stop-failure", HTMLElement);
  #polling = new Latest();
  /** @type {Map<string, { root: HTMLElement, progress: HTMLElement }>} By id. */
  #items = new Map();

  start() {
    this.#polling.repeat(
      () => POLL_MS,
      async (signal) => this.#draw(await api.runningQueries(signal)),
      (error) => {
        this.#draw({});
        this.#state.replaceChildren(showError(error));
      },
    );
  }

  stop() {
    this.#polling.cancel();
  }

  /** @param {Record<string, api.Running>} running */
  #draw(running) {
    // Under the pointer an ended query keeps its place, so that another's Stop button does not move there.
    const isAimedAt = this.#list.matches(":hover");
    for (const [id, { root, progress }] of this.#items) {
      if (id in running) continue;
      progress.textContent = "Ended";
      root.inert = true;
      if (isAimedAt) continue;
      root.remove();
      this.#items.delete(id);
    }
    const oldestFirst = Object.entries(running).sort(([, a], [, b]) => b.ageMs - a.ageMs);
    for (const [id, { sql, user, application, ageMs, state, rows }] of oldestFirst) {
      const { root, progress } = this.#items.get(id) ?? this.#add(id, sql);
      const facts = [state, format.duration(ageMs), format.counted(rows, "row"), user, application];
      progress.textContent = facts.filter(Boolean).join(" · ");
      root.inert = false;
    }
    this.#state.replaceChildren(...(this.#items.size === 0 ? [note("No query is running.")] : []));
  }

  /**
   * @param {string} id
   * @param {string} sql
   */
  #add(id, sql) {
    const progress = element("span", { className: "muted" });
    const stop = async () => {
      this.#failure.hidden = true;
      await api.stopQuery(id).catch((error) => showError(error, this.#failure));
    };
    const actions = element("div", { className: "row" }, progress, actionButton("Stop", stop, { className: "danger" }));
    const root = element("li", {}, element("code", {}, folded(sql.trim().replace(/\s+/g, " "))), actions);
    this.#items.set(id, { root, progress });
    this.#list.append(root);
    return { root, progress };
  }
}
