// The tables of a job's nodes, of its watermarks and splits, and its latest errors.

import { createBadge, createTable, html, renderMessage } from "./dom.js";
import { formatCompact, formatDuration, formatInteger, formatKey, formatLocalTime, formatPercent } from "./format.js";

/**
 * @typedef {import("./node-metrics.js").NodeMetrics} NodeMetrics
 * @typedef {keyof import("./types.js").NodeCounts | "rate" | "waiting" | "lag" | "keys" | "latency"} Column
 */

/** @type {[string, Column][]} */
const REQUIRED_COLUMNS = [
  ["In", "in"],
  ["Out", "out"],
  ["Per second", "rate"],
  ["Errors", "errors"],
];
/** @type {[string, Column][]} Each is shown if some node has a value. */
const OPTIONAL_COLUMNS = [
  ["Controls", "controls"],
  ["Late", "late"],
  ["Dropped", "dropped"],
  ["Retries", "retries"],
  ["Timeouts", "timeouts"],
  ["Fallbacks", "fallbacks"],
  ["p99 (ms)", "latency"],
  ["Waiting", "waiting"],
  ["Lag", "lag"],
  ["Keys", "keys"],
];

/** @param {NodeMetrics} node */
const createNameCell = ({ name, condition }) =>
  html("span", "node-name", html("strong", {}, name), " ", condition && createBadge(condition, "warn"));

/** @param {NodeMetrics[]} nodes */
export function renderNodeTable(nodes) {
  const columns = [...REQUIRED_COLUMNS, ...OPTIONAL_COLUMNS.filter(([, field]) => nodes.some((node) => node[field]))];
  /** @type {(node: NodeMetrics, field: Column) => Node} */
  const createCountCell = (node, field) =>
    html("span", node[field] ? "" : "zero", (field === "latency" ? formatCompact : formatInteger)(node[field]));
  const hasEventTime = nodes.some((node) => node.watermark);
  const rows = nodes.map((node) => [
    createNameCell(node),
    html(
      "span",
      "share",
      html("span", {}, formatPercent(node.timeShare)),
      html("progress", { value: Number(node.timeShare.toFixed(2)), ariaHidden: "true" }),
      node.sharesTimeWith.length > 0 && html("small", "soft nowrap", `with ${node.sharesTimeWith.join(", ")}`),
    ),
    html("span", "soft nowrap", node.type),
    ...columns.map(([, field]) => createCountCell(node, field)),
    ...(hasEventTime ? [node.watermark && createTimeCell(node.watermark.time)] : []),
  ]);
  return createTable(
    ["Node", "Share of time", "Type", ...columns.map(([title]) => `>${title}`), ...(hasEventTime ? ["Watermark"] : [])],
    rows,
  );
}

/** @param {NodeMetrics[]} nodes */
export function describeSlowestNode(nodes) {
  const slowest = nodes.reduce((slowest, node) => (node.timeShare > slowest.timeShare ? node : slowest));
  const names = [slowest.name, ...slowest.sharesTimeWith].map((name) => `\`${name}\``);
  const subject = names.length > 1 ? `The loop of ${names.join(" and ")}` : names[0];
  return renderMessage(
    slowest.timeShare > 0 ? `${subject} takes the most time: ${formatPercent(slowest.timeShare)}` : "",
  );
}

/** @param {string | null} time */
const createTimeCell = (time) => html("span", time ? "mono nowrap" : "soft", time ?? "none");

/**
 * Lists the steps that have an open window or a pending timer, and then the splits.
 * @param {NodeMetrics[]} nodes
 */
export function renderWatermarkTables(nodes) {
  const [nodeRows, splitRows] = /** @type {import("./types.js").Child[][][]} */ ([[], []]);
  let omittedSplitCount = 0;
  for (const node of nodes) {
    if (!node.watermark) continue;
    const { time, next_timer, held_by, stalled_seconds, splits, split_count } = node.watermark;
    if (next_timer) {
      const holder = held_by ? `${held_by.split ? `${held_by.split} of ` : ""}\`${held_by.node}\`` : "";
      const cause = html(
        "div",
        "hold-cause",
        ...renderMessage((stalled_seconds || !time) && held_by ? held_by.cause : holder),
      );
      nodeRows.push([createNameCell(node), cause, createTimeCell(time), createTimeCell(next_timer)]);
    }
    omittedSplitCount += split_count - splits.length;
    for (const { source, name, watermark, state, seconds_since_record: age } of splits) {
      const isHolding = held_by?.node === source && held_by.split === name;
      splitRows.push([
        html("span", "mono split-name", name),
        isHolding ? createBadge("holds the watermark", "warn") : html("span", "soft", state),
        html("span", "nowrap", node.name),
        createTimeCell(watermark),
        age === null ? "none" : `${formatDuration(age)} ago`,
      ]);
    }
  }
  return [
    nodeRows.length > 0 && createTable(["Step", "Held by", "Watermark", "Next window or timer"], nodeRows),
    splitRows.length > 0 && createTable(["Split", "State", "Node", "Watermark", ">Last record"], splitRows),
    omittedSplitCount > 0 && html("p", "soft", `${formatInteger(omittedSplitCount)} more splits are not listed.`),
  ];
}

/** @param {import("./types.js").ErrorRecord} error */
export function renderErrorRecord({ at, node, cause, position, key, time, payload }) {
  const { source: _, input, ...number } = position;
  const [[unit, index] = ["record", 0]] = Object.entries(number);
  const details = [
    formatLocalTime(at),
    `${unit} ${JSON.stringify(index)} of ${input}`,
    key && `key ${formatKey(key)}`,
    time && `event time ${time}`,
  ];
  return html(
    "li",
    {},
    html("div", {}, html("strong", {}, node), " ", html("span", "soft", details.filter(Boolean).join(" · "))),
    html("div", "error-cause", ...renderMessage(cause)),
    html("div", "mono payload", JSON.stringify(payload)),
  );
}
