// The broker's messages advise callers of its API. These say the same in terms of the console's controls.

/** @type {[RegExp, string][]} */
const REWORDINGS = [
  [/ask for fewer rows, or store the result with doPaginate=true$/, "choose a smaller page size, or fewer columns"],
  [/store the result( with doPaginate=true)?(, or print it with --all)?$/, "choose Stored and run it again"],
  [/\/query\/explain gives a query's plan, and \/tables the tables$/, "press Explain for a plan, or look under Tables"],
  [/here, ask for a page withTotal$/, "here, the total is shown under the rows"],
  [/\(timeoutMs, or (riffle\.query\.timeout)\)$/, "($1); choose Stored to give it longer"],
  [/\(timeoutMs, or ([\w.]+)\)$/, "($1)"],
  [/^the SQL has \d+ parameters, but 0 values were given$/, "the SQL has parameters; write their values in its text"],
  [/; send such a value as a parameter$/, ""],
  [/^query \d+ was cancelled$/, "The query was stopped."],
  [/^result \d+ was deleted while its query ran$/, "The result was deleted while its query ran."],
  [/^Query results for \S+ not found\. The query failed: /, ""],
  [
    /^Query results for \S+ not found\.$/,
    "This result is not in the store. It has expired or been deleted, was lost in a restart, or is another user's.",
  ],
];

/** @param {string} message */
export function reworded(message) {
  return REWORDINGS.reduce((text, [phrase, own]) => text.replace(phrase, own), message);
}
