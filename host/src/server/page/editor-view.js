// Submits or updates a job from its text. Only text that has passed a dry run can be applied.

import { createNotice, labelCheckbox, renderDryRun, runAction } from "./actions.js";
import { formatJobPath, pollJson, sendJson } from "./api.js";
import { createCard, html, patchChildren, renderMessage } from "./dom.js";
import { createGraphPanel } from "./graph-panel.js";

/** @param {string} text Lines of `NAME=VALUE`. */
function parseVariables(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  const entries = lines.map((line, index) => {
    const match = line.match(/^\s*(\w+)=(.*)$/);
    if (!match) throw new Error(`Variable ${index + 1} must have the form NAME=VALUE.`);
    return [match[1], match[2]];
  });
  return Object.fromEntries(entries);
}

/** @type {(label: string, input: HTMLElement) => HTMLElement} */
const labelField = (label, input) => html("label", "field", html("span", "soft", label), input);

/**
 * @param {string} [jobName] The job to update. Without it, the view submits a new one.
 * @returns {import("./types.js").View}
 */
export function createEditorView(jobName) {
  const fileInput = html("input", { type: "file", accept: ".toml" });
  const textInput = html("textarea", { className: "mono", rows: 14, required: true, spellcheck: false });
  const variablesInput = html("textarea", { className: "mono", rows: 2, placeholder: "NAME=VALUE", spellcheck: false });
  const directoryInput = html("input", { placeholder: jobName ? "The job's current one" : "The first allowed one" });
  const freshCheckbox = html("input", { type: "checkbox" });
  const checkButton = html("button", "", "Dry run");
  const applyButton = html("button", { type: "button", className: "primary" }, jobName ? "Update" : "Submit");
  const [notice, differences, graph] = [createNotice(), html("div", "stack"), createGraphPanel()];
  const [pluginList, result] = [html("span"), html("div", "stack", createCard("Dry run", differences), graph.element)];
  /** @type {(() => Promise<string>) | undefined} Applies what was checked, and returns the job's name. */
  let applyChecked;
  let editCount = 0;

  const invalidateDryRun = () => {
    editCount++;
    [applyChecked, applyButton.disabled, result.hidden] = [undefined, true, true];
  };

  /** @param {object} submission */
  const checkUpdate = async (submission) => {
    const path = `${formatJobPath(jobName ?? "")}?fresh=${freshCheckbox.checked}`;
    /** @type {import("./types.js").Updated} */
    const dryRun = await sendJson("PUT", `${path}&dry_run=true`, submission);
    if (dryRun.version === dryRun.from_version) return { summary: "The job is unchanged.", dryRun: {} };
    const state = freshCheckbox.checked ? "All state is discarded" : "The state is compatible";
    const apply = async () => (await sendJson("PUT", `${path}&from_version=${dryRun.from_version}`, submission)).name;
    return { summary: `Version ${dryRun.from_version} becomes version ${dryRun.version}. ${state}.`, dryRun, apply };
  };

  const runDryRun = async () => {
    invalidateDryRun();
    const checkedEditCount = editCount;
    const [variables, dir] = [parseVariables(variablesInput.value), directoryInput.value.trim() || undefined];
    const submission = { toml: textInput.value, variables, dir };
    const update = jobName ? await checkUpdate(submission) : undefined;
    const checked = update ? undefined : await sendJson("POST", "check", submission);
    if (editCount !== checkedEditCount) return undefined;
    applyChecked = update ? update.apply : async () => (await sendJson("POST", "jobs", submission)).name;
    const summary = update?.summary ?? `The job \`${checked.name}\` is valid.`;
    patchChildren(differences, html("p", {}, ...renderMessage(summary)), ...renderDryRun(update?.dryRun ?? {}));
    [applyButton.disabled, result.hidden, graph.element.hidden] = [!applyChecked, false, !checked];
    if (checked) graph.setGraph(checked.graph);
    result.scrollIntoView({ block: "nearest" });
    return undefined;
  };

  const help = "Paths are on the server, and plugins are named as `name@version`. The server never shows a job's text.";
  const form = html(
    "form",
    "card stack editor",
    html("p", "soft", ...renderMessage(help), pluginList),
    labelField("Load a file", fileInput),
    labelField("Job (TOML)", textInput),
    html("div", "halves", labelField("Variables", variablesInput), labelField("Directory", directoryInput)),
    jobName &&
      labelCheckbox(freshCheckbox, "Start over: discard the state, read all input again, and replace the files"),
    html("div", "bar", checkButton, applyButton),
    notice,
  );
  form.oninput = invalidateDryRun;
  form.onsubmit = (event) => {
    event.preventDefault();
    runAction(checkButton, "Checking…", notice, runDryRun);
  };
  fileInput.onchange = async () => {
    textInput.value = (await fileInput.files?.[0]?.text()) ?? textInput.value;
    invalidateDryRun();
  };
  applyButton.onclick = () =>
    runAction(applyButton, jobName ? "Updating…" : "Submitting…", notice, async () => {
      const name = await applyChecked?.();
      if (name && form.isConnected) location.hash = `#/${formatJobPath(name)}`;
      return undefined;
    });
  invalidateDryRun();

  const refresh = async () => {
    /** @type {import("./types.js").PluginInfo[]} */
    const plugins = await pollJson("plugins");
    const names = plugins.map(({ name }) => `\`${name}\``).join(", ");
    patchChildren(pluginList, ...renderMessage(names && ` Uploaded plugins: ${names}.`));
  };
  const heading = html("h1", {}, jobName ? `Update ${jobName}` : "Submit a job");
  return { elements: [heading, form, result], refresh };
}
