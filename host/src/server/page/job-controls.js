// The buttons that pause, resume, update, roll back and remove a job. They persist across refreshes, and so keep focus.

import { isBusy, labelCheckbox, openDialog, runAction } from "./actions.js";
import { ApiError, formatJobPath, sendJson } from "./api.js";
import { html, patchChildren } from "./dom.js";
import { openRollbackDialog } from "./rollback-dialog.js";

/** @param {string} jobName */
function openRemovalDialog(jobName) {
  const forceCheckbox = html("input", { type: "checkbox" });
  const forceLabel = labelCheckbox(forceCheckbox, "Remove it anyway, and lose those records");
  forceLabel.hidden = true;
  const confirm = async () => {
    await sendJson("DELETE", `${formatJobPath(jobName)}?force=${forceCheckbox.checked}`).catch((error) => {
      forceLabel.hidden &&= !(error instanceof ApiError && error.status === 409);
      throw error;
    });
    if (forceLabel.isConnected) location.hash = "#/";
  };
  const effects = html("p", {}, "The job is drained, and its state and savepoints are deleted. Its output stays.");
  const content = [effects, forceLabel];
  openDialog({ title: `Remove ${jobName}?`, content, label: "Remove", busyLabel: "Removing…", confirm });
}

/**
 * @param {string} jobName
 * @param {HTMLElement} notice
 * @param {() => Promise<void>} refresh
 */
export function createJobControls(jobName, notice, refresh) {
  const path = formatJobPath(jobName);
  const [pauseButton, rollbackButton] = [html("button"), html("button")];
  const updateLink = html("a", { className: "button", href: `#/${path}/update` }, "Update");
  const removeButton = html("button", { className: "bad", onclick: () => openRemovalDialog(jobName) }, "Remove");
  const buttons = [pauseButton, updateLink, rollbackButton, removeButton];
  const element = html("div", { className: "bar last", hidden: true }, ...buttons);
  /** @type {import("./types.js").JobStatus} */
  let status;

  const canPause = () => !["paused", "finished"].includes(status.state);

  /** @param {import("./types.js").JobStatus} latestStatus */
  const update = (latestStatus) => {
    status = latestStatus;
    element.hidden = false;
    if (!isBusy(pauseButton)) patchChildren(pauseButton, canPause() ? "Pause" : "Resume");
    retryButton.toggleAttribute("hidden", status.state !== "failed" && document.activeElement !== retryButton);
    rollbackButton.toggleAttribute("hidden", status.previous_version === null);
    patchChildren(rollbackButton, `Roll back to ${status.previous_version}`);
  };

  /** @type {(button: HTMLElement, command: string, busyLabel: string) => Promise<void>} */
  const sendCommand = async (button, command, busyLabel) => {
    await runAction(
      button,
      busyLabel,
      notice,
      async () => void (await sendJson("POST", `${path}/${command}`).then(refresh)),
    );
    update(status);
  };

  const retryButton = html("button", { onclick: () => sendCommand(retryButton, "resume", "Starting…") }, "Retry now");
  element.prepend(retryButton);
  pauseButton.onclick = (event) => {
    // The second click of a slow double click would undo the first.
    if (event.detail > 1) return;
    if (canPause()) sendCommand(pauseButton, "pause", "Pausing…");
    else sendCommand(pauseButton, "resume", "Resuming…");
  };
  rollbackButton.onclick = () => openRollbackDialog(status, notice, refresh);
  return { element, update };
}
