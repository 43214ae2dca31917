// Sends requests to the broker. Paths are relative, so the console also works under a reverse proxy's prefix.

import { reworded } from "./wording.js";

/**
 * @typedef {{ offset: number, length: number }} SqlPosition In code points.
 * @typedef {{ errorCode: number, message: string, hint?: string, position?: SqlPosition }} Exception
 */

const BAD_REQUEST_OR_GONE = 700;
const TRANSIENT_CODES = new Set([211, 250, 427, 429]);
const GATEWAY_STATUSES = new Set([502, 503, 504]);
const PROBE_MS = 1000;

/**
 * Fires "refused" when the broker wants a token or a different one, "lost" when it stops answering, and "back" when
 * it answers again.
 */
export const connection = new EventTarget();
let isLost = false;

export class ApiError extends Error {
  /**
   * @param {number} status 0 if the broker did not answer.
   * @param {Partial<Exception> & { message: string }} exception
   */
  constructor(status, { errorCode = 0, message, hint, position }) {
    super(reworded(hint ? message.replace(`. ${hint}`, "") : message));
    this.hint = hint;
    this.position = position;
    this.isUnreachable = status === 0;
    // Sending it again is worth while once the broker is back, or the user has signed in.
    this.isOutage = status === 0 || status === 401;
    this.isTransient = status === 0 || TRANSIENT_CODES.has(errorCode);
    this.isBadRequest = status === 400 && errorCode === BAD_REQUEST_OR_GONE;
    this.isGone = status === 404 && errorCode === BAD_REQUEST_OR_GONE;
  }
}

/** @param {string} token */
export function keepToken(token) {
  sessionStorage.setItem("token", token);
}

export function keptToken() {
  return sessionStorage.getItem("token");
}

/**
 * @param {string} path
 * @param {{ method?: string, body?: object, signal?: AbortSignal, token?: string | null }} options
 */
export async function send(path, { method = "GET", body, signal, token = keptToken() } = {}) {
  const headers = new Headers({ "Pinot-Use-Http-Status-For-Errors": "true" });
  if (body) headers.set("Content-Type", "application/json");
  if (token) headers.set("Authorization", `Bearer ${token}`);
  // Nothing of one user's may wait in the browser's cache for the next.
  const request = { method, headers, signal, body: JSON.stringify(body) };
  const response = await fetch(path, { ...request, cache: "no-store" }).catch(() => undefined);
  signal?.throwIfAborted();
  if (!response) throw lose();
  if (response.ok) return response;
  if (response.status === 401) {
    connection.dispatchEvent(new Event("refused"));
    throw new ApiError(401, {
      message: token ? "The broker does not accept this token." : "Sign in to use this broker.",
    });
  }
  // A gateway in front of the broker may answer with something other than JSON.
  const exception = (await response.json().catch(() => null))?.exceptions?.[0];
  if (!exception && GATEWAY_STATUSES.has(response.status)) throw lose();
  throw new ApiError(response.status, exception ?? { message: `The request failed with status ${response.status}.` });
}

function lose() {
  if (!isLost) awaitReturn();
  return new ApiError(0, { message: "The broker did not answer. Is it still running?" });
}

async function awaitReturn() {
  isLost = true;
  connection.dispatchEvent(new Event("lost"));
  while (isLost) {
    await new Promise((resolve) => setTimeout(resolve, PROBE_MS));
    isLost = !(await fetch("health/ready", { cache: "no-store" }).catch(() => undefined))?.ok;
  }
  connection.dispatchEvent(new Event("back"));
}
