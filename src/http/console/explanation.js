// Shows how the broker would answer a page, and which index would help.

import * as api from "./api.js";
import { byId, element, showError } from "./dom.js";
import { Latest } from "./latest.js";

export class Explanation {
  #panel = byId("explanation", HTMLElement);
  #badge = byId("advice-badge", HTMLElement);
  #loading = new Latest();
  /** @type {api.PageQuery | undefined} */
  #query;

  /** @param {api.PageQuery} query */
  explain(query) {
    this.#query = query;
    this.refresh();
  }

  /**
   * While the panel is hidden only new SQL is explained, for the badge: turning pages does not change the advice.
   * @param {api.PageQuery} query
   */
  follow(query) {
    const isNewSql = query.sql !== this.#query?.sql;
    this.#query = query;
    if (isNewSql || !this.#panel.hidden) this.refresh();
  }

  refresh() {
    const query = this.#query;
    if (!query) return;
    this.#loading.run(
      async (signal) => {
        const explanation = await api.explain(query, signal);
        this.#badge.hidden = explanation.advice.length === 0;
        this.#panel.replaceChildren(...draw(explanation));
      },
      (error) => {
        this.#badge.hidden = true;
        this.#panel.replaceChildren(showError(error));
      },
    );
  }
}

/** @param {api.Explanation} explanation */
function draw({ shape, reason, strategy, statements, missingIndex, advice }) {
  const strong = (/** @type {string} */ text) => element("strong", {}, text);
  const summary = element("p", {}, "This is a ", strong(shape), ` query, because ${reason}. `);
  summary.append("The strategy for this page is ", strong(strategy), ".");
  const warnings = element("section", { className: "advice", ariaLabel: "Advice", hidden: advice.length === 0 });
  warnings.append(...advice.map((text) => element("p", {}, `${text}.`)));
  if (missingIndex) warnings.append(element("pre", {}, missingIndex));
  const steps = statements.map(({ purpose, runsOn, sql }) => {
    const heading = element("h3", {}, purpose, element("span", { className: "muted" }, ` on ${runsOn}`));
    return element("section", {}, heading, element("pre", {}, sql));
  });
  return [summary, warnings, ...steps];
}
