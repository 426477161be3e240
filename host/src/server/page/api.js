// The server's API. The browser adds the token that it was given at sign-in.

/** A request to a server that hangs is abandoned after this long, so that a new connection is tried. */
const POLL_TIMEOUT_MS = 10_000;

/** The server has rejected a request. */
export class ApiError extends Error {
  /**
   * @param {number} status
   * @param {{ error: string, state_loss?: import("./types.js").StateLoss }} reply
   */
  constructor(status, reply) {
    super(reply.error);
    this.status = status;
    this.stateLoss = reply.state_loss;
  }
}

/**
 * Returns the parsed reply, or `null` if it is empty.
 * @param {string} path What follows `api/`.
 * @param {RequestInit} [options]
 */
export async function sendRequest(path, options) {
  // A URL that carries the page's own credentials cannot be fetched.
  const response = await fetch(new URL(`api/${path}`, location.origin + location.pathname), options);
  if (!response.ok) {
    const reply = await response.json().catch(() => ({ error: `the server returned the status ${response.status}` }));
    throw new ApiError(response.status, reply);
  }
  return parseJson((await response.text()) || "null");
}

/** @param {string} path */
export const pollJson = (path) => sendRequest(path, { signal: AbortSignal.timeout(POLL_TIMEOUT_MS) });

/** @type {(method: string, path: string, body?: object) => Promise<any>} */
export const sendJson = (method, path, body) => sendRequest(path, { method, body: JSON.stringify(body) });

/**
 * Keeps the digits of integers that are too large for JavaScript, as records' ids may be.
 * @param {string} text
 */
function parseJson(text) {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  /** @type {(key: string, value: unknown, context?: { source: string }) => unknown} */
  const keepDigits = (_, value, context) =>
    context && Number.isInteger(value) && !Number.isSafeInteger(value)
      ? /** @type {JSON & { rawJSON(text: string): unknown }} */ (JSON).rawJSON(context.source)
      : value;
  return JSON.parse(text, keepDigits);
}

/** @param {unknown} error */
export const describeError = (error) =>
  error instanceof TypeError || error instanceof DOMException
    ? "The server cannot be reached."
    : /** @type {Error} */ (error).message;

/** @param {string} name */
export const formatJobPath = (name) => `jobs/${encodeURIComponent(name)}`;

/** @param {number} milliseconds */
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
