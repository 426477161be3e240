// Looks up one key's state.

import { createNotice, runAction } from "./actions.js";
import { formatJobPath, sendRequest } from "./api.js";
import { html, patchChildren, renderMessage, setOptions } from "./dom.js";
import { formatLocalTime } from "./format.js";

const STATEFUL_TYPES = ["process", "window", "join", "deduplicate"];

/** @param {string} jobName */
export function createStatePanel(jobName) {
  const nodeSelect = html("select", { ariaLabel: "Step" });
  const keyInput = html("input", { placeholder: "Key", ariaLabel: "Key", size: 14 });
  const [button, notice] = [html("button", "", "Look up"), createNotice()];
  const result = html("div", "stack", html("p", "soft", "Leave the key empty for a step that has none."));
  const form = html("form", "bar", html("h2", {}, "State"), html("div", "bar last", nodeSelect, keyInput, button));
  const element = html("section", { className: "card stack", ariaLabel: "State", hidden: true }, form, notice, result);

  const lookUpState = async () => {
    patchChildren(result);
    const query = new URLSearchParams({ node: nodeSelect.value, key: keyInput.value });
    const { node, key, value } = await sendRequest(`${formatJobPath(jobName)}/state?${query}`);
    const subject = `the key ${JSON.stringify(key)} in \`${node}\` at ${formatLocalTime(Date.now())}`;
    const caption = html(
      "p",
      "soft",
      ...renderMessage(value ? `The state of ${subject}:` : `No state for ${subject}.`),
    );
    patchChildren(
      result,
      caption,
      value && html("pre", { className: "mono", tabIndex: 0 }, JSON.stringify(value, null, 2)),
    );
    return undefined;
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    runAction(button, "Reading…", notice, lookUpState);
  };

  /** @param {import("./types.js").Graph} graph */
  const setGraph = ({ nodes }) => {
    const names = nodes.filter(({ caption }) => STATEFUL_TYPES.includes(caption.split(",")[0])).map(({ name }) => name);
    element.hidden = names.length === 0;
    setOptions(nodeSelect, names);
  };
  return { element, setGraph };
}
