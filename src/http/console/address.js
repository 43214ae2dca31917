// Keeps the query and the page in the URL's fragment, which is never sent to a server or written to its log.

/**
 * @typedef {object} Place
 * @property {string} [sql]
 * @property {boolean} [isStored]
 * @property {string} [result] A stored result's id. Without one, a stored query is not run again.
 * @property {number} [index]
 * @property {number} [size]
 * @property {boolean} [isFleet]
 */

export class Address {
  /** @type {string | null} */
  #user = null;

  /** @returns {Place} */
  get place() {
    const fields = new URLSearchParams(location.hash.slice(1));
    const positive = (/** @type {string} */ name) => {
      const value = Number(fields.get(name));
      return Number.isSafeInteger(value) && value > 0 ? value : undefined;
    };
    const result = fields.get("result")?.match(/^\d+$/)?.[0];
    return {
      sql: fields.get("sql") ?? undefined,
      isStored: result !== undefined || fields.get("mode") === "stored",
      result,
      index: (positive("page") ?? 1) - 1,
      size: positive("size"),
      isFleet: fields.get("view") === "fleet",
    };
  }

  /** Whether the console made this entry of the browser's history, and a link did not. */
  get isOwn() {
    return history.state !== null;
  }

  /**
   * Entries cannot be taken out of the browser's history, so another user's is blanked when it is reached.
   * @param {string | null} user
   */
  admit(user = this.#user) {
    this.#user = user;
    if (this.isOwn && history.state.user !== user) this.#write({}, "replaceState");
  }

  /**
   * Makes an entry that Back returns from.
   * @param {Place} place
   */
  go(place) {
    this.#write(place, location.hash === "" || fragment(place) === location.hash ? "replaceState" : "pushState");
  }

  /** @param {Place} changes */
  amend(changes) {
    this.#write({ ...this.place, ...changes }, "replaceState");
  }

  /** @param {boolean} isFleet */
  switchView(isFleet) {
    if (isFleet !== this.place.isFleet) this.#write({ ...this.place, isFleet }, "pushState");
  }

  /**
   * @param {Place} place
   * @param {"pushState" | "replaceState"} how
   */
  #write(place, how) {
    history[how]({ user: this.#user }, "", location.pathname + location.search + fragment(place));
  }
}

/** @param {Place} place */
function fragment({ sql, isStored, result, index, size, isFleet }) {
  const fields = {
    view: isFleet && "fleet",
    result,
    mode: isStored && !result && "stored",
    page: index && index + 1,
    size,
    sql,
  };
  const pairs = Object.entries(fields).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
  return pairs.length > 0 ? `#${new URLSearchParams(pairs)}` : "";
}
