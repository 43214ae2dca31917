// Asks for a token when the broker wants one.

import * as api from "./api.js";
import { byId, showError } from "./dom.js";

/** @param {() => void} onSignIn */
export function offerSignIn(onSignIn) {
  const dialog = byId("sign-in-dialog", HTMLDialogElement);
  const input = byId("token", HTMLInputElement);
  const failure = byId("sign-in-failure", HTMLElement);
  const signIn = byId("sign-in", HTMLButtonElement);
  const signOut = byId("sign-out", HTMLButtonElement);

  signOut.hidden = api.keptToken() === null;
  api.access.addEventListener("refused", () => {
    signIn.hidden = false;
    signOut.hidden = true;
    if (!dialog.open) dialog.showModal();
  });
  signIn.addEventListener("click", () => dialog.showModal());
  signOut.addEventListener("click", () => {
    // Reloading leaves none of this user's rows or SQL on the screen.
    sessionStorage.clear();
    location.reload();
  });
  byId("sign-in-form", HTMLFormElement).addEventListener("submit", async (event) => {
    event.preventDefault();
    const token = input.value.trim();
    try {
      await api.checkToken(token);
    } catch (error) {
      showError(error, failure);
      input.select();
      return;
    }
    api.keepToken(token);
    input.value = "";
    failure.hidden = signIn.hidden = true;
    signOut.hidden = false;
    dialog.close();
    onSignIn();
  });
}
