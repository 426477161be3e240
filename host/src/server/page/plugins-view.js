// The plugin store.

import { createNotice, openDialog, runAction } from "./actions.js";
import { pollJson, sendRequest } from "./api.js";
import { createTable, html, patchChildren } from "./dom.js";
import { formatBytes, formatLocalTime } from "./format.js";

const TITLES = ["Plugin", "Functions", "Used by", "Uploaded", ">Size", ">"];

/** @param {string} name */
const formatPluginPath = (name) => `plugins/${encodeURIComponent(name)}`;

/** @param {() => Promise<void>} refresh */
function createUploadForm(refresh) {
  const fileInput = html("input", { type: "file", accept: ".wasm", required: true, ariaLabel: "Wasm file" });
  const nameInput = html("input", { placeholder: "name@version", required: true, ariaLabel: "Name and version" });
  const [button, notice] = [html("button", "primary", "Upload"), createNotice()];
  const form = html("form", "card bar", html("h2", {}, "Upload a plugin"), fileInput, nameInput, button);
  // A name that was derived from a file, or used in an upload, does not apply to the next file.
  let isNameForNextFile = false;
  nameInput.oninput = () => {
    isNameForNextFile = nameInput.value !== "" && !fileInput.value;
  };
  fileInput.onchange = () => {
    if (!isNameForNextFile) nameInput.value = `${fileInput.files?.[0]?.name.replace(/\.wasm$/, "") ?? "plugin"}@1`;
    isNameForNextFile = false;
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    runAction(button, "Compiling…", notice, async () => {
      const body = fileInput.files?.[0];
      const plugin = await sendRequest(formatPluginPath(nameInput.value.trim()), { method: "PUT", body });
      if (fileInput.files?.[0] === body) form.reset();
      await refresh();
      return `Stored ${plugin.name}.`;
    });
  };
  return [form, notice];
}

/** @returns {import("./types.js").View} */
export function createPluginsView() {
  const card = html("section", { className: "card", tabIndex: -1 });

  /** @param {string} name */
  const confirmRemoval = (name) =>
    openDialog({
      title: `Remove ${name}?`,
      content: [],
      label: "Remove",
      busyLabel: "Removing…",
      confirm: () => sendRequest(formatPluginPath(name), { method: "DELETE" }).then(refresh),
      fallbackFocus: card,
    });

  /** @param {import("./types.js").PluginInfo} plugin */
  const createRow = ({ name, functions, bytes, uploaded_at, used_by }) => [
    html("strong", {}, name),
    html("span", "mono soft", functions.join(", ")),
    used_by.join(", "),
    formatLocalTime(uploaded_at),
    formatBytes(bytes),
    html("button", { className: "bad", disabled: used_by.length > 0, onclick: () => confirmRemoval(name) }, "Remove"),
  ];

  const refresh = async () => {
    const rows = (await pollJson("plugins")).map(createRow);
    patchChildren(card, rows.length > 0 ? createTable(TITLES, rows) : html("p", "empty", "No plugins yet."));
  };
  return { elements: [html("h1", {}, "Plugins"), ...createUploadForm(refresh), card], refresh };
}
