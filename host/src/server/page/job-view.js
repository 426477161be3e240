// One job: its state, graph, charts, nodes, watermarks, tap, log, errors, state and savepoints.

import { createNotice } from "./actions.js";
import { formatJobPath, pollJson } from "./api.js";
import { createChartPanel } from "./chart.js";
import {
  appendLines,
  createCard,
  createLine,
  createStateBadge,
  html,
  patchChildren,
  renderMessage,
  skipUnchanged,
} from "./dom.js";
import { formatBytes, formatInteger, formatLocalTime } from "./format.js";
import { createGraphPanel } from "./graph-panel.js";
import { createJobControls } from "./job-controls.js";
import { listNodeMetrics } from "./node-metrics.js";
import { describeSlowestNode, renderErrorRecord, renderNodeTable, renderWatermarkTables } from "./node-tables.js";
import { createSavepointPanel } from "./savepoint-panel.js";
import { createStatePanel } from "./state-panel.js";
import { createTapPanel } from "./tap-panel.js";

/**
 * @typedef {import("./types.js").JobStatus} JobStatus
 * @typedef {import("./node-metrics.js").NodeMetrics} NodeMetrics
 */

/** @param {JobStatus} status */
function formatSummary({ version, records, report, plugins }) {
  const memory = report?.nodes.reduce((sum, node) => sum + node.state_memory_bytes, report.plugin_bytes);
  const progress = report?.progress && report.progress < 1 && `${Math.floor(100 * report.progress)}% of the input`;
  const parts = [`Version ${version}`, `${formatInteger(records)} records`, progress, memory && formatBytes(memory)];
  return [...parts, ...plugins].filter(Boolean).join(" · ");
}

/** @param {JobStatus} status */
function renderProblems({ state, warnings, failure, restarts, restarts_in_seconds: delay }) {
  const items = warnings.map(({ node, message }) => html("li", {}, ...renderMessage(`\`${node}\`: ${message}`)));
  const notices = items.length > 0 ? [html("ul", "notice warn", ...items)] : [];
  if (!failure) return notices;
  const restart = delay === null ? `Restarts so far: ${restarts}` : `It restarts in ${Math.ceil(delay)} s`;
  const text = `Version ${failure.version} failed at ${formatLocalTime(failure.at)}. ${restart}.\n${failure.cause}`;
  return [...notices, html("p", `notice ${state === "failed" ? "bad" : "past"}`, ...renderMessage(text))];
}

/**
 * @param {string} name
 * @returns {import("./types.js").View}
 */
export function createJobView(name) {
  const path = formatJobPath(name);
  const [state, summary, notice] = [html("span", { role: "status" }), html("span", "soft"), createNotice()];
  const [problems, charts, slowestNode] = [html("div", "stack"), createChartPanel(name), html("span", "soft last")];
  const [nodeTable, watermarkTables] = [html("div", "dense"), html("div", "stack dense")];
  const log = html("div", { className: "lines mono log", tabIndex: 0 });
  const errors = html("ul", { className: "errors", tabIndex: 0 });
  const [watermarkCard, errorCard] = [createCard("Watermarks", watermarkTables), createCard("Latest errors", errors)];
  const [tap, keyState, savepoints] = [createTapPanel(name), createStatePanel(name), createSavepointPanel(name)];
  const [graph, controls] = [createGraphPanel(tap.tapNode), createJobControls(name, notice, () => refresh())];
  const nodeHeading = html("div", "bar", html("h2", {}, "Nodes"), slowestNode);
  const details = html(
    "div",
    { className: "stack sections", hidden: true },
    problems,
    graph.element,
    charts.element,
    html("div", "halves", tap.element, createCard("Log", log)),
    errorCard,
    watermarkCard,
    html("section", { className: "card stack", ariaLabel: "Nodes" }, nodeHeading, nodeTable),
    html("div", "halves", keyState.element, savepoints.element),
  );
  let [lastLogNumber, startedRefreshCount, shownRefreshNumber] = [0, 0, 0];

  const showGraph = skipUnchanged((/** @type {JobStatus["graph"]} */ jobGraph) => {
    graph.setGraph(jobGraph);
    keyState.setGraph(jobGraph);
    tap.setNodes(jobGraph.nodes.map((node) => node.name));
  });
  // A new graph needs its metrics, even if they are the same.
  const showNodes = skipUnchanged((/** @type {{ nodes: NodeMetrics[], graph: unknown }} */ { nodes }) => {
    graph.showMetrics(nodes);
    patchChildren(slowestNode, ...describeSlowestNode(nodes));
    patchChildren(nodeTable, renderNodeTable(nodes));
    patchChildren(watermarkTables, ...renderWatermarkTables(nodes));
    watermarkCard.hidden = !watermarkTables.hasChildNodes();
  });
  const showErrors = skipUnchanged((/** @type {JobStatus["recent_errors"]} */ records) => {
    patchChildren(errors, ...records.toReversed().map(renderErrorRecord));
    errorCard.hidden = records.length === 0;
  });

  /** @param {JobStatus} status */
  const showStatus = (status) => {
    details.hidden = false;
    patchChildren(state, createStateBadge(status));
    patchChildren(summary, formatSummary(status));
    patchChildren(problems, ...renderProblems(status));
    controls.update(status);
    showGraph(status.graph);
    showNodes({ nodes: listNodeMetrics(status), graph: status.graph });
    showErrors(status.recent_errors);
  };

  const refresh = async () => {
    const [refreshNumber, requestedLogNumber] = [++startedRefreshCount, lastLogNumber];
    /** @type {JobStatus} */
    const status = await pollJson(path);
    // All is shown together, in one frame.
    /** @type {[import("./types.js").LogLine[], (() => void) | undefined, unknown]} */
    const [lines, drawCharts] = await Promise.all([
      status.last_log_number === requestedLogNumber ? [] : pollJson(`${path}/logs?after=${requestedLogNumber}`),
      charts.fetchIfDue(status),
      savepoints.refreshIfDue(),
    ]);
    // A refresh after a command may overtake a periodic one.
    if (refreshNumber < shownRefreshNumber) return;
    shownRefreshNumber = refreshNumber;
    showStatus(status);
    drawCharts?.();
    if (requestedLogNumber !== lastLogNumber) return;
    appendLines(
      log,
      lines.map(({ at, level, message }) => createLine(level, formatLocalTime(at), message)),
    );
    lastLogNumber = lines.at(-1)?.number ?? lastLogNumber;
  };

  const heading = html("div", "bar", html("h1", {}, name), state, summary, controls.element);
  return { elements: [heading, notice, details], refresh, close: tap.stop };
}
