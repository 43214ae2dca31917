// Finds and makes elements. Strings only ever become text nodes, so nothing from a database is read as markup.

import { ApiError } from "./transport.js";

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 */
export function byId(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`index.html has no ${type.name} #${id}`);
  return found;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {...(Node | string)} children
 */
export function element(tag, properties, ...children) {
  const made = document.createElement(tag);
  Object.assign(made, properties);
  made.append(...children);
  return made;
}

/**
 * Unlike `disabled`, this lets a button keep the keyboard's focus. Its handler has to check for itself.
 * @param {HTMLButtonElement} button
 * @param {boolean} isUsable
 */
export function markUsable(button, isUsable) {
  button.ariaDisabled = String(!isUsable);
}

/**
 * A button that does its action once at a time, and takes a double click for one click.
 * @param {string} label
 * @param {() => unknown} action
 * @param {Partial<HTMLButtonElement>} properties
 */
export function actionButton(label, action, properties = {}) {
  const button = element("button", { type: "button", ...properties }, label);
  button.addEventListener("click", async ({ detail: clicks }) => {
    if (clicks > 1 || button.ariaDisabled === "true") return;
    markUsable(button, false);
    try {
      await action();
    } finally {
      markUsable(button, true);
    }
  });
  return button;
}

/**
 * Scrolls the page as little as will show the element.
 * @param {HTMLElement} target
 */
export function reveal(target) {
  target.scrollIntoView({ block: "nearest" });
}

/** @param {string} text */
export function note(text) {
  return element("p", { className: "muted" }, text);
}

/**
 * @param {unknown} error
 * @param {HTMLElement} box
 */
export function showError(error, box = element("div", { className: "error", role: "alert" })) {
  box.textContent = error instanceof Error ? error.message : String(error);
  if (error instanceof ApiError && error.hint)
    box.append(element("p", {}, element("strong", {}, "Hint: "), error.hint));
  box.hidden = false;
  return box;
}
