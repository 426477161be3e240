// Creates, restores and deletes a job's savepoints.

import { createNotice, openDialog, renderDryRun, runAction, showNotice } from "./actions.js";
import { describeError, formatJobPath, pollJson, sendJson } from "./api.js";
import { createTable, html, isInViewport, patchChildren } from "./dom.js";
import { formatBytes, formatLocalTime } from "./format.js";

/** The server reads each savepoint's manifest for a listing, so it is requested less often than the status. */
const REFRESH_INTERVAL_MS = 5000;

/** @param {string} jobName */
export function createSavepointPanel(jobName) {
  const listPath = `${formatJobPath(jobName)}/savepoints`;
  const nameInput = html("input", { placeholder: "Name", ariaLabel: "Savepoint name", required: true, size: 14 });
  const [button, notice, list] = [html("button", "", "Create"), createNotice(), html("div")];
  const form = html("form", "bar", html("h2", {}, "Savepoints"), html("div", "bar last", nameInput, button));
  let refreshedAt = 0;

  /** @param {string} name */
  const formatPath = (name) => `${listPath}/${encodeURIComponent(name)}`;

  /** @param {string} name */
  const confirmRestore = async (name) => {
    const preview = html("div", "stack", html("p", "soft", "Checking…"));
    const dialog = openDialog({
      title: `Return ${jobName} to the savepoint ${name}?`,
      content: [preview],
      label: "Restore",
      busyLabel: "Restoring…",
      confirm: async () => {
        await sendJson("POST", `${formatPath(name)}/restore`);
        showNotice(notice, "good", `The job continues from the savepoint ${name}.`);
      },
    });
    dialog.confirmButton.disabled = true;
    try {
      patchChildren(preview, ...renderDryRun(await sendJson("POST", `${formatPath(name)}/restore?dry_run=true`)));
      dialog.confirmButton.disabled = false;
    } catch (error) {
      patchChildren(preview);
      showNotice(dialog.notice, "bad", describeError(error));
    }
  };

  /** @param {string} name */
  const confirmDeletion = (name) =>
    openDialog({
      title: `Delete the savepoint ${name}?`,
      content: [],
      label: "Delete",
      busyLabel: "Deleting…",
      confirm: async () => {
        await sendJson("DELETE", formatPath(name)).then(refresh);
        showNotice(notice, "good", `Deleted the savepoint ${name}.`);
      },
      fallbackFocus: nameInput,
    });

  /** @param {import("./types.js").SavepointInfo} savepoint */
  const createRow = ({ name, created_at, checkpoint, bytes }) => [
    html("strong", {}, name),
    checkpoint === null || !created_at ? "incomplete" : formatLocalTime(created_at),
    formatBytes(bytes),
    html(
      "div",
      "row-actions",
      html("button", { disabled: checkpoint === null, onclick: () => confirmRestore(name) }, "Restore"),
      html("button", { className: "bad", onclick: () => confirmDeletion(name) }, "Delete"),
    ),
  ];

  const refresh = async () => {
    const rows = (await pollJson(listPath)).map(createRow);
    const table = rows.length > 0 && createTable(["Name", "Created", ">Size", ">"], rows);
    patchChildren(list, table || html("p", "soft", "No savepoints yet."));
    refreshedAt = Date.now();
  };

  form.onsubmit = (event) => {
    event.preventDefault();
    runAction(button, "Creating…", notice, async () => {
      const { name } = await sendJson("PUT", formatPath(nameInput.value.trim()));
      form.reset();
      await refresh();
      return `Created the savepoint ${name}.`;
    });
  };
  const element = html("section", { className: "card stack", ariaLabel: "Savepoints" }, form, notice, list);
  const isDue = () => refreshedAt === 0 || (Date.now() - refreshedAt >= REFRESH_INTERVAL_MS && isInViewport(element));
  return { element, refreshIfDue: async () => (isDue() ? refresh() : undefined) };
}
