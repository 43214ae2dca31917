// The SQL that was run or replaced in this tab. It is kept where the token is, and goes with it.

import { byId, element } from "./dom.js";

const MOST_ENTRIES = 100;

export class SqlHistory {
  #dialog = byId("history-dialog", HTMLDialogElement);

  /** @param {(sql: string) => void} onChoose */
  constructor(onChoose) {
    byId("show-history", HTMLButtonElement).addEventListener("click", () => {
      const items = entries().map((sql) => {
        const onclick = () => {
          this.#dialog.close();
          onChoose(sql);
        };
        return element("li", {}, element("button", { type: "button", onclick }, element("code", {}, sql)));
      });
      byId("history-list", HTMLElement).replaceChildren(...items);
      this.#dialog.showModal();
    });
  }

  /** @param {string} sql */
  add(sql) {
    if (sql.trim() === "") return;
    const kept = [sql, ...entries().filter((other) => other !== sql)].slice(0, MOST_ENTRIES);
    while (kept.length > 0 && !tryToKeep("history", JSON.stringify(kept))) kept.pop();
  }
}

/** @returns {string[]} */
function entries() {
  return JSON.parse(sessionStorage.getItem("history") ?? "[]");
}

/**
 * Says whether the browser had room for it.
 * @param {string} key
 * @param {string} text
 */
export function tryToKeep(key, text) {
  try {
    sessionStorage.setItem(key, text);
    return true;
  } catch {
    return false;
  }
}
