// Finds and makes elements. Strings only ever become text nodes, so nothing from a database is read as markup.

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
  box.hidden = false;
  return box;
}
