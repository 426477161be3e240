// Computes the positions of a job's nodes and the routes of its edges, with dagre.

import * as dagre from "./vendor/dagre.esm.js";

/**
 * @typedef {{ width: number, height: number }} Size
 * @typedef {import("./vendor/dagre.esm.js").Point} Point
 * @typedef {(typeof AXES)["LR" | "TB"]} Axes
 * @typedef {ReturnType<typeof computeLayout>} Layout
 */

const LABEL_CHARACTER_WIDTH = 6.5;
const MARGIN = 8;
const AXES = /** @type {const} */ ({
  LR: { along: "x", across: "y", length: "width", breadth: "height" },
  TB: { along: "y", across: "x", length: "height", breadth: "width" },
});

/**
 * @param {import("./types.js").Graph} graph
 * @param {Size[]} nodeSizes
 * @param {"LR" | "TB"} direction Left to right, or top to bottom.
 */
export function computeLayout({ nodes, edges }, nodeSizes, direction) {
  const layout = new dagre.Graph({ multigraph: true });
  layout.setGraph({ rankdir: direction, nodesep: 18, edgesep: 12, ranksep: 60, marginx: MARGIN, marginy: MARGIN });
  for (const [id, size] of nodeSizes.entries()) layout.setNode(String(id), { ...size });
  const routes = edges.map(({ from, to, port, is_control }, index) => {
    // Reversing the back edges keeps the records' direction the same in every loop.
    const isReversed = is_control && nodes[from].group === "feedback";
    const [start, end] = (isReversed ? [to, from] : [from, to]).map(String);
    // Colour marks the edges of errors, which are too many for labels.
    const label = port === "errors" ? "" : port;
    const labelSize = label ? { width: LABEL_CHARACTER_WIDTH * label.length, height: 14, labelpos: "c" } : {};
    layout.setEdge(start, end, { ...labelSize, weight: port === "errors" ? 1 : 8 }, String(index));
    return { start, end, isReversed, label };
  });
  dagre.layout(layout);

  const axes = AXES[direction];
  const centers = nodes.map((_, id) => layout.node(String(id)));
  /** @type {Map<number, number>} For the coordinate of each rank, the length of its longest node. */
  const rankLengths = new Map();
  for (const [id, center] of centers.entries()) {
    rankLengths.set(center[axes.along], Math.max(rankLengths.get(center[axes.along]) ?? 0, nodeSizes[id][axes.length]));
  }
  const sizes = nodeSizes.map((size, id) => ({ ...size, [axes.length]: rankLengths.get(centers[id][axes.along]) }));
  const paths = routes.map(({ start, end }, index) => {
    const waypoints = layout.edge(start, end, String(index)).points.slice(1, -1);
    return crossRanks([centers[Number(start)], ...waypoints, centers[Number(end)]], rankLengths, axes);
  });
  for (const [id, size] of sizes.entries()) {
    const starts = paths.filter((_, index) => routes[index].start === String(id)).map((path) => path.slice(0, 2));
    const ends = paths.filter((_, index) => routes[index].end === String(id)).map((path) => path.slice(-2).reverse());
    for (const side of [starts, ends]) spreadEnds(side, size[axes.breadth], axes);
  }
  return {
    ...fitBounds(layout.graph(), centers, paths.flat()),
    direction,
    centers,
    sizes,
    edges: paths.map((path, index) => {
      const { isReversed, label } = routes[index];
      const [before, after] = path.slice(path.length / 2 - 1);
      const labelCenter = { x: (before.x + after.x) / 2, y: (before.y + after.y) / 2 };
      return { points: isReversed ? path.toReversed() : path, label, labelCenter };
    }),
  };
}

/**
 * Moves all points so that the edges are inside the returned size. Dagre's own covers only nodes and labels.
 * @param {Size} size
 * @param {Point[]} centers
 * @param {Point[]} edgePoints
 */
function fitBounds({ width, height }, centers, edgePoints) {
  const [left, top] = /** @type {const} */ (["x", "y"]).map((axis) =>
    edgePoints.reduce((minimum, point) => Math.min(minimum, point[axis] - MARGIN), 0),
  );
  for (const point of [...centers, ...edgePoints]) [point.x, point.y] = [point.x - left, point.y - top];
  return {
    width: edgePoints.reduce((maximum, { x }) => Math.max(maximum, x + MARGIN), width - left),
    height: edgePoints.reduce((maximum, { y }) => Math.max(maximum, y + MARGIN), height - top),
  };
}

/**
 * Makes an edge cross each rank in a straight line, so that it bends only in the gaps between ranks.
 * @param {Point[]} points From the centre of one node to that of another.
 * @param {Map<number, number>} rankLengths
 * @param {Axes} axes
 * @returns {Point[]} Pairs of points, one for each gap.
 */
function crossRanks(points, rankLengths, { along }) {
  const sign = Math.sign(points[points.length - 1][along] - points[0][along]) || 1;
  const crossings = points.flatMap((point) => {
    const length = rankLengths.get(point[along]);
    return length ? [-sign, sign].map((side) => ({ ...point, [along]: point[along] + (side * length) / 2 })) : [];
  });
  return crossings.slice(1, -1);
}

/**
 * Spreads the ends of the edges on one side of a node, in an order in which they do not cross.
 * @param {Point[][]} ends Each end, and the next point of its edge.
 * @param {number} sideLength
 * @param {Axes} axes
 */
function spreadEnds(ends, sideLength, { across }) {
  const spacing = Math.min(14, (sideLength - 12) / ends.length);
  ends.sort(([, left], [, right]) => left[across] - right[across]);
  for (const [index, [end]] of ends.entries()) end[across] += spacing * (index - (ends.length - 1) / 2);
}
