// Connects the console's parts, which do not know of each other.

import { Address } from "./address.js";
import * as api from "./api.js";
import { EXAMPLES, isDemo } from "./demo.js";
import { byId, reveal, showError } from "./dom.js";
import { Editor } from "./editor.js";
import { excerpts } from "./excerpt.js";
import { Explanation } from "./explanation.js";
import { Fleet } from "./fleet.js";
import { Results } from "./results.js";
import { SignIn } from "./sign-in.js";
import { LiveSource, StoredSource } from "./sources.js";
import { StoredResults } from "./stored.js";
import { Strategies } from "./strategies.js";
import { Tables } from "./tables.js";
import { Tabs } from "./tabs.js";
import { connection } from "./transport.js";

/** @import { Place } from "./address.js" */
/** @import { Page } from "./sources.js" */

// The same query stored again within this time is taken for a double tap, which a browser may report as two clicks.
const DOUBLE_TAP_MS = 800;

/** @type {api.User | undefined} */
let user;
/** @type {Page | undefined} The page that the panels describe. */
let described;
let lastStored = { sql: "", atMs: 0 };

const address = new Address();
const fleet = new Fleet();
const strategies = new Strategies();
const explanation = new Explanation();
const results = new Results({ onPage: followPage, onStop: stopStoring, onStoreAgain: storeAgain });
const stored = new StoredResults({
  onOpen(result, sql) {
    if (sql) editor.sql = sql;
    visit({ sql, result, isStored: true, size: results.pageSize });
  },
  onStoreAgain: storeAgain,
  onDelete: (id) => dropResult(id, "The result was deleted."),
});
const tabs = new Tabs({ strategies: null, explanation: () => explanation.refresh(), stored: () => stored.refresh() });
const editor = new Editor({ onRun: () => run({ sql: editor.sql }), onExplain: explainEditor });
const tables = new Tables({ onBrowse: (sql) => run({ sql }), onChange: offerExamples });
const signIn = new SignIn(admit);

/** @param {{ sql: string, offset?: number }} query */
function run({ sql, offset = 0 }) {
  const size = results.pageSize;
  const place = { sql, isStored: editor.isStoring, index: Math.floor(offset / size), size };
  editor.record(sql);
  if (place.isStored) store(place);
  else visit(place);
}

/** @param {string} sql */
function storeAgain(sql) {
  editor.isStoring = true;
  run({ sql });
}

/** @param {Place & { sql: string }} place */
function store(place) {
  const { sql } = place;
  const isUnderWay = results.isStoring || (results.isBusy && !results.source);
  const isJustDone = results.source instanceof StoredSource && performance.now() - lastStored.atMs < DOUBLE_TAP_MS;
  if (sql === lastStored.sql && sql === address.place.sql && (isUnderWay || isJustDone)) return;
  lastStored = { sql, atMs: performance.now() };
  address.go(place);
  tabs.open("stored");
  results.open(async (signal) => {
    const result = await api.store(sql, signal).finally(() => stored.refresh());
    address.amend({ result });
    return new StoredSource(result, sql, true);
  }, place);
  explanation.explain({ request: { sql } });
}

/** @param {Place} place */
function visit(place) {
  address.go(place);
  show(place);
}

/**
 * Only reads, so that a reload or Back never stores a result twice.
 * @param {Place} place
 */
function show(place) {
  const { sql, result, isStored = false, index = 0 } = place;
  if (sql || result) editor.isStoring = isStored;
  if (result) {
    results.open((signal) => findResult(result, signal), place);
  } else if (sql && !isStored) {
    results.open(() => new LiveSource(sql), place);
    // Index advice is most wanted while a slow query is still running.
    explanation.explain({ request: { sql, offset: index * results.pageSize, numRows: results.pageSize } });
  } else {
    results.clear(sql ? "Press Run to store this query's result." : "Write a query and run it, or browse a table.");
  }
}

/**
 * A result's SQL is the broker's to say, whatever the address claims.
 * @param {string} id
 * @param {AbortSignal} signal
 */
async function findResult(id, signal) {
  // If this fails, the first page says why, and of a failed query it says more.
  const found = await api.storedResult(id, signal).catch(() => undefined);
  signal.throwIfAborted();
  if (found?.sql && editor.sql === "") editor.sql = found.sql;
  return new StoredSource(id, found?.sql, false);
}

/** @param {Page | undefined} page */
function followPage(page) {
  const sql = results.source?.sql;
  if (page) address.amend({ index: page.index, size: page.size });
  if (page && page === described) return;
  described = page;
  strategies.follow(page && sql ? { sql, offset: page.offset, numRows: page.size } : undefined);
  if (page && sql) explanation.follow(subjectOf(page, sql));
  else explanation.clear();
}

/**
 * @param {Page} page
 * @param {string} sql
 */
function subjectOf({ live }, sql) {
  return live ? { request: live.request, plan: live.reply.plan } : { request: { sql } };
}

function explainEditor() {
  const [{ sql, isStoring }, { shown, source }] = [editor, results];
  const request = isStoring ? { sql } : { sql, offset: 0, numRows: results.pageSize };
  const isShown = shown && source?.sql === sql && isStoring === !shown.live;
  tabs.open("explanation");
  explanation.explain(isShown ? subjectOf(shown, sql) : { request, isUnrun: true });
  reveal(byId("inspector", HTMLElement));
}

/** @param {string} id */
async function stopStoring(id) {
  // First, so that the end of the query is not taken for its failure.
  dropResult(id, "Cancelled.");
  await stored.delete(id).catch((error) => showError(error, byId("failure", HTMLElement)));
}

/**
 * @param {string} id
 * @param {string} message
 */
function dropResult(id, message) {
  if (!(results.source instanceof StoredSource && results.source.id === id)) return;
  results.clear(message);
  address.amend({ result: undefined, index: 0 });
}

/** @param {string[]} names */
async function offerExamples(names) {
  const isOffered = await isDemo(names);
  editor.offer(isOffered ? EXAMPLES : [], run);
  if (isOffered && editor.sql === "" && location.hash === "") run(EXAMPLES[0]);
}

function showView() {
  const { isFleet = false } = address.place;
  for (const [view, isOpen] of Object.entries({ query: !isFleet, fleet: isFleet })) {
    byId(`${view}-view`, HTMLElement).hidden = !isOpen;
    byId(`${view}-link`, HTMLElement).ariaCurrent = isOpen ? "page" : null;
  }
  if (isFleet && user) fleet.start(user.admin);
  else fleet.stop();
}

/** @param {boolean} isLoad Whether the page has just loaded, and did not move within its own history. */
function restore(isLoad) {
  const { place, isOwn } = address;
  const { source, shown } = results;
  if (isLoad) editor.restoreDraft();
  // After a reload, what was typed since the last run is newer than the address.
  const keepsDraft = isLoad && isOwn && editor.sql !== "";
  const isSameSource =
    source instanceof StoredSource ? source.id === place.result : source?.sql === place.sql && !place.isStored;
  showView();
  if (shown && isSameSource && shown.index === place.index && shown.size === place.size) return;
  if (place.sql && !keepsDraft) editor.sql = place.sql;
  if (isLoad && !isOwn && place.sql && !place.result && "fromOtherSite" in document.body.dataset) {
    results.clear("A link from another site brought this query. Read it, and press Run.");
    return;
  }
  address.amend({});
  show(place);
}

/** @param {api.User} accepted */
function admit(accepted) {
  const isFirst = user === undefined;
  user = accepted;
  address.admit(user.name);
  tables.refresh();
  stored.refresh();
  if (isFirst) {
    restore(true);
    return;
  }
  showView();
  results.recover();
  explanation.refresh();
}

function connect() {
  // The tables' card says why, and the dialog or the banner says what happens next.
  signIn.identify().catch(() => tables.refresh());
}

for (const view of ["query", "fleet"]) {
  byId(`${view}-link`, HTMLElement).addEventListener("click", () => {
    address.switchView(view === "fleet");
    showView();
  });
}
addEventListener("popstate", () => {
  if (!user) return;
  address.admit();
  restore(false);
});
document.addEventListener("visibilitychange", () => !document.hidden && user && tables.refresh());
excerpts.addEventListener("point", (event) => editor.select(/** @type {CustomEvent} */ (event).detail));
connection.addEventListener("lost", () => (byId("outage", HTMLElement).hidden = false));
connection.addEventListener("back", () => {
  byId("outage", HTMLElement).hidden = true;
  connect();
});
results.clear("Write a query and run it, or browse a table.");
connect();
