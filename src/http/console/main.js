// Connects the console's parts, which do not know of each other.

import { EXAMPLES, isDemo } from "./demo.js";
import { Editor } from "./editor.js";
import { Explanation } from "./explanation.js";
import { Results } from "./results.js";
import { offerSignIn } from "./sign-in.js";
import { LiveSource, StoredSource } from "./sources.js";
import { StoredResults } from "./stored.js";
import { Strategies } from "./strategies.js";
import { showTables } from "./tables.js";
import { Tabs } from "./tabs.js";

const strategies = new Strategies();
const explanation = new Explanation();
const results = new Results((query) => {
  strategies.follow(query);
  if (query) explanation.follow(query);
});
const stored = new StoredResults({
  onOpen(source) {
    if (source.sql) editor.sql = source.sql;
    results.open(() => source);
  },
  onDelete(id) {
    if (results.source instanceof StoredSource && results.source.id === id) results.clear("The result was deleted.");
  },
});
const tabs = new Tabs({ strategies: null, explanation: () => explanation.refresh(), stored: () => stored.refresh() });
const editor = new Editor({
  onRun: () => run({ sql: editor.sql }),
  onExplain() {
    tabs.open("explanation");
    explanation.explain({ sql: editor.sql, offset: 0, numRows: results.pageSize });
  },
});

/** @param {{ sql: string, offset?: number }} query */
function run({ sql, offset = 0 }) {
  const index = Math.floor(offset / results.pageSize);
  editor.sql = sql;
  // Index advice is most wanted while a slow query is still running.
  explanation.explain({ sql, offset, numRows: results.pageSize });
  if (editor.isStoring) {
    tabs.open("stored");
    results.open((signal) => stored.store(sql, signal), index);
  } else {
    results.open(() => new LiveSource(sql), index);
  }
}

async function start() {
  results.clear("Write a query and run it, or browse a table.");
  if (!(await isDemo(await showTables((sql) => run({ sql }))))) return;
  editor.offer(EXAMPLES, run);
  if (editor.sql === "") run(EXAMPLES[0]);
}

offerSignIn(start);
start();
