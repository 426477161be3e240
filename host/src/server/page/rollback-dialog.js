// Confirms a rollback with the result of its dry run. It is bound to the two versions that it names.

import { labelCheckbox, openDialog, renderDryRun, showNotice } from "./actions.js";
import { ApiError, describeError, formatJobPath, sendJson } from "./api.js";
import { html, renderMessage } from "./dom.js";

/** @typedef {import("./types.js").StateLoss & { with_state: boolean, to_version: number | null }} RollbackRequest */

/**
 * Repeats the dry run until it passes, adding to `request` the state that each one finds would be lost.
 * @param {string} path
 * @param {RollbackRequest} request
 * @returns {Promise<import("./types.js").Updated>}
 */
async function findPassingDryRun(path, request) {
  for (;;) {
    try {
      return await sendJson("POST", `${path}&dry_run=true`, request);
    } catch (error) {
      if (!(error instanceof ApiError && error.stateLoss)) throw error;
      const nodes = error.stateLoss.discard.filter((node) => !request.discard.includes(node));
      const fields = error.stateLoss.drop_fields.filter((field) => !request.drop_fields.includes(field));
      // The rest of the message is about the CLI's flags.
      if (nodes.length + fields.length === 0) throw new Error(`${error.message.split(". Nothing was touched")[0]}.`);
      request.discard.push(...nodes);
      request.drop_fields.push(...fields);
    }
  }
}

/** @param {RollbackRequest} request */
function createStateLossCheckbox({ discard, drop_fields }) {
  const names = [...discard, ...drop_fields].map((name) => `\`${name}\``).join(", ");
  const label = renderMessage(`Drop the state of ${names}, which that version cannot use`);
  return names && labelCheckbox(html("input", { type: "checkbox", required: true }), ...label);
}

/**
 * @param {import("./types.js").JobStatus} status
 * @param {HTMLElement} pageNotice
 * @param {() => Promise<void>} refresh
 */
export function openRollbackDialog({ name, version, previous_version }, pageNotice, refresh) {
  const path = `${formatJobPath(name)}/rollback?from_version=${version}`;
  const [stateCheckbox, preview] = [html("input", { type: "checkbox" }), html("div", "stack")];
  /** @type {RollbackRequest} */
  let latestRequest;

  const { confirmButton, notice } = openDialog({
    title: `Roll ${name} back from version ${version} to ${previous_version}?`,
    content: [labelCheckbox(stateCheckbox, "Also return to the state from before the last update"), preview],
    label: "Roll back",
    busyLabel: "Rolling back…",
    confirm: async () => {
      const updated = await sendJson("POST", path, latestRequest);
      showNotice(pageNotice, "good", `Rolled back from version ${updated.from_version} to ${updated.version}.`);
      await refresh();
    },
  });

  const showDryRun = async () => {
    const request = { discard: [], drop_fields: [], with_state: stateCheckbox.checked, to_version: previous_version };
    latestRequest = request;
    confirmButton.disabled = true;
    showNotice(notice, "", "");
    preview.replaceChildren(html("p", "soft", "Checking…"));
    const result = await findPassingDryRun(path, request).catch(describeError);
    if (request !== latestRequest) return;
    if (typeof result === "string") {
      preview.replaceChildren();
      return showNotice(notice, "bad", result);
    }
    preview.replaceChildren(html("div", "stack", ...renderDryRun(result), createStateLossCheckbox(request)));
    confirmButton.disabled = false;
  };
  stateCheckbox.onchange = showDryRun;
  showDryRun();
}
