// Runs what the user asks for: once, with visible progress, and without losing keyboard focus.

import { describeError, sleep } from "./api.js";
import { html, patchChildren, renderMessage } from "./dom.js";

/** A button ignores input for this long, so that a double click does not also trigger its next action. */
const DEBOUNCE_MS = 500;

export const createNotice = () => html("p", { className: "notice", role: "status" });

/** @type {(notice: HTMLElement, tone: string, message: string) => void} */
export function showNotice(notice, tone, message) {
  notice.className = `notice ${tone}`;
  patchChildren(notice, ...renderMessage(message));
}

/** @param {HTMLElement} button */
export const isBusy = (button) => button.ariaBusy === "true";

/**
 * Runs `action` unless `button` is disabled, and shows its result or its error in `notice`. It uses `aria-disabled`,
 * because a button that is `disabled` loses focus.
 * @param {HTMLElement} button
 * @param {string} busyLabel
 * @param {HTMLElement} notice
 * @param {() => Promise<string | undefined>} action
 */
export async function runAction(button, busyLabel, notice, action) {
  if (button.ariaDisabled === "true") return;
  const [label, debounce] = [button.textContent, sleep(DEBOUNCE_MS)];
  Object.assign(button, { ariaBusy: "true", ariaDisabled: "true", textContent: busyLabel });
  showNotice(notice, "", "");
  try {
    showNotice(notice, "good", (await action()) ?? "");
  } catch (error) {
    showNotice(notice, "bad", describeError(error));
    notice.scrollIntoView({ block: "nearest" });
  }
  await debounce;
  Object.assign(button, { ariaBusy: null, ariaDisabled: null, textContent: label });
}

/**
 * Opens a modal dialog. It stays open while `confirm` runs, and if that throws. Closing it restores focus.
 * @param {{ title: string, content: import("./types.js").Child[], label: string, busyLabel: string,
 *   confirm: () => Promise<void>, fallbackFocus?: HTMLElement }} options `fallbackFocus` is for an action that removes
 *   the button that opened the dialog.
 */
export function openDialog({ title, content, label, busyLabel, confirm, fallbackFocus }) {
  const [notice, confirmButton] = [createNotice(), html("button", "primary", label)];
  const cancelButton = html("button", { type: "button", onclick: () => dialog.close() }, "Close");
  const buttons = html("div", "bar end", cancelButton, confirmButton);
  const form = html("form", "stack", html("h2", {}, title), ...content, notice, buttons);
  const dialog = html("dialog", { ariaLabel: title }, form);
  dialog.onclose = () => {
    dialog.remove();
    if (document.activeElement === document.body) fallbackFocus?.focus();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    runAction(confirmButton, busyLabel, notice, async () => void (await confirm().then(() => dialog.close())));
  };
  document.querySelector("main")?.append(dialog);
  dialog.showModal();
  return { confirmButton, notice };
}

/** @type {(checkbox: HTMLInputElement, ...label: import("./types.js").Child[]) => HTMLElement} */
export const labelCheckbox = (checkbox, ...label) => html("label", "checkbox", checkbox, html("span", {}, ...label));

/**
 * The result of a dry run: the settings that differ, and the effects on sinks.
 * @param {{ changes?: string[], notices?: string[] }} dryRun
 */
export function renderDryRun({ changes, notices = [] }) {
  const changeItems = (changes ?? []).map((change) => html("li", change.split(" ")[0], change));
  const noticeItems = notices.map((notice) => html("li", {}, ...renderMessage(notice)));
  return [
    changes?.length === 0 && html("p", "soft", "No setting differs."),
    changeItems.length > 0 && html("ul", "changes mono", ...changeItems),
    noticeItems.length > 0 && html("ul", {}, ...noticeItems),
  ];
}
