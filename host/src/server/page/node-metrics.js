// Combines what a job's status says about each node, for the graph and the tables.

/** A node is shown as full if it was for this share of the last few seconds. */
const BACKPRESSURE_THRESHOLD = 0.3;

/** @typedef {ReturnType<typeof listNodeMetrics>[number]} NodeMetrics */

/** @param {import("./types.js").JobStatus} status */
export function listNodeMetrics({ state, graph, report, rates, totals }) {
  const busySeconds = report?.nodes.reduce((sum, node) => sum + node.busy_seconds, 0) || 1;
  // For each node, the name of the one that has its time.
  const timeOwners = graph.nodes.map(({ name }, id) => report?.nodes[id]?.shares_time_with ?? name);
  return graph.nodes.map(({ name, caption }, id) => {
    const node = report?.nodes[id];
    const ownerId = graph.nodes.findIndex((other) => other.name === timeOwners[id]);
    const conditions = [
      node?.outage && "unavailable",
      node?.watermark?.stalled_seconds && "stalled",
      rates[id]?.backpressure >= BACKPRESSURE_THRESHOLD && "backpressure",
    ];
    return {
      ...totals[id],
      name,
      type: caption.split(", ")[0],
      rate: rates[id]?.out ?? 0,
      errorRate: rates[id]?.errors ?? 0,
      timeShare: rates[ownerId]?.time_share ?? (report?.nodes[ownerId]?.busy_seconds ?? 0) / busySeconds,
      /** The other nodes of a loop that has one `timeShare` for all. */
      sharesTimeWith: graph.nodes
        .filter((_, otherId) => otherId !== id && timeOwners[otherId] === timeOwners[id])
        .map((other) => other.name),
      waiting: node?.waiting ?? 0,
      lag: node?.lag ?? 0,
      keys: node?.state_keys ?? 0,
      latency: node?.latency_ms?.p99 ?? 0,
      watermark: node?.watermark,
      condition: (state === "running" && conditions.find(Boolean)) || "",
    };
  });
}
