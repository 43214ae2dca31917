// A tab list that follows the ARIA pattern: one stop for Tab, and arrow keys within it.

import { byId } from "./dom.js";

export class Tabs {
  #onOpen;

  /** @param {Record<string, (() => void) | null>} onOpen By panel id, in the tabs' order. The first starts open. */
  constructor(onOpen) {
    this.#onOpen = onOpen;
    const names = Object.keys(onOpen);
    names.forEach((name, index) => {
      tabOf(name).addEventListener("click", () => this.open(name));
      tabOf(name).addEventListener("keydown", (event) => {
        const place = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: -1 }[event.key];
        if (place === undefined) return;
        event.preventDefault();
        const target = names[(place + names.length) % names.length];
        this.open(target);
        tabOf(target).focus();
      });
    });
    this.open(names[0]);
  }

  /** @param {string} wanted */
  open(wanted) {
    for (const name of Object.keys(this.#onOpen)) {
      tabOf(name).ariaSelected = String(name === wanted);
      tabOf(name).tabIndex = name === wanted ? 0 : -1;
      byId(name, HTMLElement).hidden = name !== wanted;
    }
    this.#onOpen[wanted]?.();
  }
}

/** @param {string} panelId */
function tabOf(panelId) {
  return byId(`${panelId}-tab`, HTMLButtonElement);
}
