// Shows how the broker answered the page on show or would answer a query, and which index would help.

import * as api from "./api.js";
import { byId, element, note, showError } from "./dom.js";
import { drawExcerpt } from "./excerpt.js";
import { Latest } from "./latest.js";
import { reworded } from "./wording.js";

/**
 * @typedef {object} Subject
 * @property {Parameters<typeof api.explain>[0]} request
 * @property {api.LiveReply["plan"]} [plan] What a live page that is on show reported.
 * @property {boolean} [isUnrun] It is the editor's SQL, and not that of the rows on show.
 */

const CHOOSABLE = new Set(["seek", "lookup-twice", "merge"]);

export class Explanation {
  #panel = byId("explanation", HTMLElement);
  #badge = byId("advice-badge", HTMLElement);
  #loading = new Latest();
  /** @type {Subject | undefined} */
  #subject;

  /** @param {Subject} subject */
  explain(subject) {
    this.#subject = subject;
    this.refresh();
  }

  /**
   * While the panel is hidden only new SQL is explained, for the badge: turning pages does not change the advice.
   * @param {Subject} subject
   */
  follow(subject) {
    const isNewSql = subject.request.sql !== this.#subject?.request.sql;
    this.#subject = subject;
    if (isNewSql || !this.#panel.hidden) this.refresh();
  }

  clear() {
    this.#loading.cancel();
    this.#subject = undefined;
    this.#badge.hidden = true;
    this.#panel.replaceChildren(note("Write a query and press Explain to see how it would be answered."));
  }

  refresh() {
    const subject = this.#subject;
    if (!subject) return;
    const { request, plan } = subject;
    // The broker would otherwise choose anew, without what it knew when it fetched the page.
    const asRun = plan && CHOOSABLE.has(plan.strategy) ? { ...request, strategy: plan.strategy } : request;
    this.#panel.replaceChildren(note("Explaining…"));
    this.#loading.run(
      async (signal) => {
        const explanation = await api.explain(asRun, signal);
        this.#badge.hidden = explanation.advice.length === 0;
        this.#panel.replaceChildren(summarise(explanation, subject), ...drawDetails(explanation));
      },
      (error) => {
        this.#badge.hidden = true;
        const box = showError(error);
        box.append(...drawExcerpt(error, request.sql));
        this.#panel.replaceChildren(box);
      },
    );
  }
}

/**
 * @param {api.Explanation} explanation
 * @param {Subject} subject
 */
function summarise({ shape, reason, strategy }, { request, plan, isUnrun }) {
  const strong = (/** @type {string} */ text) => element("strong", {}, text);
  const summary = element("p", {}, isUnrun ? "The SQL in the editor is a " : "This is a ");
  summary.append(
    strong(plan?.shape ?? shape),
    plan && plan.shape !== shape ? " query. " : ` query, because ${reason}. `,
  );
  if (!("numRows" in request)) summary.append("To be stored, it is read once, from its first row to its last.");
  else if (!plan) summary.append(`${isUnrun ? "Its first" : "This"} page is planned with `, strong(strategy), ".");
  else summary.append("The strategy for this page was ", strong(plan.strategy), ".");
  if (plan && ("after" in request || "before" in request)) {
    summary.append(" It went on from a row of the page beside it, so nothing was skipped.");
  }
  if (plan?.strategy === "merge" && "offset" in request && plan.rowsFetched < request.offset) {
    summary.append(" The rows before it were not read, so its statements differed from those planned below.");
  } else if (plan && plan.strategy !== strategy) {
    summary.append(" That was settled as it ran, so its statements differed from those planned below.");
  }
  return summary;
}

/** @param {api.Explanation} explanation */
function drawDetails({ statements, missingIndex, positionIndex, advice }) {
  const warnings = element("section", { className: "advice", ariaLabel: "Advice", hidden: advice.length === 0 });
  warnings.append(...advice.map((text) => element("p", {}, `${reworded(text)}.`)));
  if (missingIndex) warnings.append(element("pre", {}, missingIndex));
  const steps = statements.map(({ purpose, runsOn, sql }) => {
    // A query that names its shard's key is sent to that shard alone.
    const place = runsOn === "every shard" ? "each shard that is asked" : runsOn;
    const heading = element("h3", {}, purpose, element("span", { className: "muted" }, ` on ${place}`));
    return element("section", {}, heading, element("pre", {}, sql));
  });
  return [warnings, ...(positionIndex ? [drawPositionIndex(positionIndex)] : []), ...steps];
}

/** @param {NonNullable<api.Explanation["positionIndex"]>} index */
function drawPositionIndex({ used, command }) {
  const partly = used ? "Only some shards have one. For the others, run:" : "There is none. To make depth free, run:";
  return element(
    "section",
    { ariaLabel: "Position index" },
    element("h3", {}, "Position index"),
    note(command ? partly : "One serves this query's deep pages or its count."),
    ...(command ? [element("pre", {}, command)] : []),
  );
}
