// Finds out who the user is, asks for a token when the broker wants one, and leaves nothing for the next user.

import * as api from "./api.js";
import { byId, showError } from "./dom.js";
import { connection, keepToken, keptToken } from "./transport.js";

export class SignIn {
  #dialog = byId("sign-in-dialog", HTMLDialogElement);
  #input = byId("token", HTMLInputElement);
  #failure = byId("sign-in-failure", HTMLElement);
  #signIn = byId("sign-in", HTMLButtonElement);
  #signOut = byId("sign-out", HTMLButtonElement);
  #onUser;

  /** @param {(user: api.User) => void} onUser Told whenever the broker has accepted the user. */
  constructor(onUser) {
    this.#onUser = onUser;
    connection.addEventListener("refused", () => {
      this.#lock(true);
      for (const other of document.querySelectorAll("dialog")) if (other !== this.#dialog) other.close();
      if (!this.#dialog.open) this.#dialog.showModal();
    });
    this.#signIn.addEventListener("click", () => this.#dialog.showModal());
    this.#signOut.addEventListener("click", () => startAfresh(null));
    byId("sign-in-form", HTMLFormElement).addEventListener("submit", (event) => {
      event.preventDefault();
      this.#submit(this.#input.value.trim());
    });
    // A page that Back brings out of the browser's cache may be that of a user who has since signed out.
    addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
  }

  /** Rejects if the broker does not say who the user is. */
  async identify(token = keptToken()) {
    const user = await api.user(token);
    const [name, last] = [JSON.stringify(user.name), sessionStorage.getItem("user")];
    if (last !== null && last !== name) {
      startAfresh(token);
      return;
    }
    sessionStorage.setItem("user", name);
    if (token) keepToken(token);
    byId("user", HTMLElement).textContent = user.name;
    this.#lock(false);
    this.#signOut.hidden = user.name === null;
    this.#dialog.close();
    this.#onUser(user);
  }

  /** @param {string} token */
  async #submit(token) {
    try {
      await this.identify(token);
      this.#input.value = "";
      this.#failure.hidden = true;
    } catch (error) {
      showError(error, this.#failure);
      this.#input.select();
    }
  }

  /** @param {boolean} isLocked */
  #lock(isLocked) {
    document.body.classList.toggle("locked", isLocked);
    this.#signIn.hidden = !isLocked;
    this.#signOut.hidden = isLocked;
  }
}

/**
 * Reloading leaves none of the last user's rows or SQL on the screen.
 * @param {string | null} token The next user's.
 */
function startAfresh(token) {
  document.body.classList.add("locked");
  sessionStorage.clear();
  if (token) keepToken(token);
  history.replaceState(null, "", location.pathname);
  location.reload();
}
