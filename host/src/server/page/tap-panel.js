// A node's live records. The tap is polled, because a browser has only six connections for all its tabs.

import { ApiError, describeError, formatJobPath, pollJson, sendJson, sleep } from "./api.js";
import { appendLines, createLine, html, patchChildren, renderMessage, setOptions } from "./dom.js";
import { formatBytes, formatKey } from "./format.js";

const POLL_INTERVAL_MS = 500;

/** @param {import("./types.js").TapEvent} event */
function createEventLine({ kind, key, value, omitted_bytes }) {
  if (kind === "gap") return createLine(kind, "", "more events than a tap shows");
  const text = omitted_bytes ? `${formatBytes(omitted_bytes)}, too large to show` : JSON.stringify(value);
  return createLine(kind, formatKey(key).slice(0, 40), text);
}

/** @param {string} jobName */
export function createTapPanel(jobName) {
  const nodeSelect = html("select", { ariaLabel: "Node" });
  const keyInput = html("input", { placeholder: "Follow a key", ariaLabel: "Key", size: 14 });
  const button = html("button", "primary", "Start");
  const caption = html("p", { className: "soft", role: "status" }, "Choose a node to see its records as they pass.");
  const list = html("div", { className: "lines mono tapped", tabIndex: 0 });
  const form = html("form", "bar", html("h2", {}, "Tap"), html("div", "bar last", nodeSelect, keyInput, button));
  const element = html("section", { className: "card stack", ariaLabel: "Tap" }, form, caption, list);
  /** @type {{ node: string, key?: string } | undefined} */
  let activeTarget;

  /** @param {string} message */
  const showCaption = (message) => patchChildren(caption, ...renderMessage(message));

  /** @param {string} [reason] */
  const stop = (reason = "Stopped.") => {
    if (activeTarget) showCaption(`${reason} These records are from \`${activeTarget.node}\`.`);
    activeTarget = undefined;
    button.textContent = "Start";
  };

  /** @param {{ node: string, key?: string }} target */
  const pollWhileActive = async (target) => {
    const subject = `\`${target.node}\`${target.key ? `, key \`${target.key}\`` : ""}`;
    const openPath = `${formatJobPath(jobName)}/taps?${new URLSearchParams(target)}`;
    let tapPath = "";
    for (showCaption(`Connecting to ${subject}…`); activeTarget === target; await sleep(POLL_INTERVAL_MS)) {
      try {
        tapPath ||= `taps/${(await sendJson("POST", openPath)).id}`;
        const events = await pollJson(tapPath);
        if (activeTarget !== target) break;
        showCaption(`Showing ${subject}.`);
        appendLines(list, events.map(createEventLine));
      } catch (error) {
        if (activeTarget !== target) break;
        showCaption(`Reconnecting to ${subject}: ${describeError(error)}`);
        if (tapPath && error instanceof ApiError && error.status === 404) {
          tapPath = "";
          appendLines(list, [createLine("gap", "", "the tap was interrupted")]);
        }
      }
    }
    // The server also closes a tap that is not polled.
    if (tapPath) sendJson("DELETE", tapPath).catch(() => {});
  };

  const start = () => {
    activeTarget = { node: nodeSelect.value, ...(keyInput.value && { key: keyInput.value }) };
    button.textContent = "Stop";
    list.replaceChildren();
    pollWhileActive(activeTarget);
  };

  form.onsubmit = (event) => {
    event.preventDefault();
    if (activeTarget && document.activeElement !== keyInput) stop();
    else start();
  };
  nodeSelect.onchange = () => activeTarget && start();
  return {
    element,
    stop,
    /** @param {string[]} names */
    setNodes: (names) => {
      if (activeTarget && !names.includes(activeTarget.node)) stop("The node has been removed.");
      setOptions(nodeSelect, names);
    },
    /** @param {string} name */
    tapNode: (name) => {
      nodeSelect.value = name;
      start();
      element.scrollIntoView({ block: "nearest" });
    },
  };
}
