// Shows the view that the address names, refreshes it periodically while it is visible, and marks stale data.

import { ApiError, describeError, sleep } from "./api.js";
import { createApiView } from "./api-view.js";
import { patchChildren, renderMessage } from "./dom.js";
import { createEditorView } from "./editor-view.js";
import { formatLocalTime } from "./format.js";
import { createJobListView } from "./job-list-view.js";
import { createJobView } from "./job-view.js";
import { createPluginsView } from "./plugins-view.js";

/** The browser may share its cores with the jobs, and each refresh that changes something costs it a frame. */
const REFRESH_INTERVAL_MS = 2000;
/** A refresh that takes longer marks the data as stale, although it continues. */
const STALE_TIMEOUT_MS = 2000;

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const staleBanner = /** @type {HTMLElement} */ (document.querySelector("#stale-banner"));

/** @type {import("./types.js").View | undefined} */
let currentView;

/** @param {string[]} route */
function createView([section, name, action]) {
  if (section === "plugins") return createPluginsView();
  if (section === "api") return createApiView(name);
  if (section === "submit") return createEditorView();
  if (!name) return createJobListView();
  return action === "update" ? createEditorView(name) : createJobView(name);
}

function parseRoute() {
  try {
    return location.hash.split("/").slice(1).map(decodeURIComponent);
  } catch {
    return [];
  }
}

/** @param {string} message Empty if the data is current. */
function showStaleness(message) {
  patchChildren(staleBanner, ...renderMessage(message));
  main.classList.toggle("stale", message !== "");
}

/** @param {import("./types.js").View} view */
async function refreshWhileShown(view) {
  let refreshedAt = 0;
  /** @param {string} cause */
  const markStale = (cause) => {
    const age = refreshedAt ? ` The data below is stale, from ${formatLocalTime(refreshedAt)}.` : "";
    if (currentView === view) showStaleness(`${cause}${age} Retrying…`);
  };
  for (; currentView === view; await sleep(REFRESH_INTERVAL_MS)) {
    if (document.hidden) {
      if (refreshedAt) markStale("This tab was hidden.");
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    }
    const timer = setTimeout(() => markStale("The server is not responding."), STALE_TIMEOUT_MS);
    try {
      await view.refresh();
      refreshedAt = Date.now();
      if (currentView === view) showStaleness("");
    } catch (error) {
      markStale(error instanceof ApiError ? `The server replied: ${error.message}.` : describeError(error));
    }
    clearTimeout(timer);
  }
}

function showRoute() {
  const route = parseRoute();
  currentView?.close?.();
  currentView = createView(route);
  showStaleness("");
  main.replaceChildren(...currentView.elements);
  const heading = /** @type {HTMLElement} */ (main.querySelector("h1"));
  document.title = `${heading.textContent} · Eddy`;
  // The element that had focus is gone.
  heading.tabIndex = -1;
  heading.focus();
  const currentLink = ["plugins", "api"].includes(route[0]) ? `#/${route[0]}` : "#/";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = String(link.getAttribute("href") === currentLink);
  }
  refreshWhileShown(currentView);
}

addEventListener("hashchange", showRoute);
showRoute();
