// Draws a job's graph as SVG, and updates the metrics in it.

import { patchChildren, svg } from "./dom.js";
import { formatCompact, formatPercent } from "./format.js";

/**
 * @typedef {import("./types.js").Graph} Graph
 * @typedef {import("./graph-layout.js").Layout} Layout
 * @typedef {import("./vendor/dagre.esm.js").Point} Point
 * @typedef {ReturnType<typeof measureNode>} NodeBox
 */

const [MIN_NODE_WIDTH, PADDING, LINE_HEIGHT, ARROW_LENGTH] = [176, 10, 17, 7];
/** A longer name is wrapped. It is never truncated. */
const MAX_LINE_CHARACTERS = 34;
const NAME_FONT = "650 14px Inter, system-ui, sans-serif";

const textContext = /** @type {CanvasRenderingContext2D} */ (document.createElement("canvas").getContext("2d"));

/** @param {string} name */
export function measureNode(name) {
  const lines = name.match(
    new RegExp(`.{1,${MAX_LINE_CHARACTERS}}$|.{12,${MAX_LINE_CHARACTERS}}[_-]|.{1,${MAX_LINE_CHARACTERS}}`, "gsu"),
  ) ?? [name];
  textContext.font = NAME_FONT;
  const textWidth = Math.max(...lines.map((line) => textContext.measureText(line).width));
  return {
    lines,
    width: Math.max(MIN_NODE_WIDTH, Math.ceil(textWidth) + 2 * PADDING + 4),
    height: 51 + LINE_HEIGHT * lines.length,
  };
}

/**
 * A curve through `points` that is parallel to the layout's direction at each of them, and its arrowhead.
 * @param {Point[]} points
 * @param {Layout["direction"]} direction
 */
function drawArrow(points, direction) {
  const [beforeTip, tip] = points.slice(-2);
  const [stepX, stepY] = direction === "LR" ? [Math.sign(tip.x - beforeTip.x), 0] : [0, Math.sign(tip.y - beforeTip.y)];
  const base = { x: tip.x - ARROW_LENGTH * stepX, y: tip.y - ARROW_LENGTH * stepY };
  const route = [...points.slice(0, -1), base];
  const curves = route.slice(1).map(({ x, y }, index) => {
    const start = route[index];
    const [middleX, middleY] = [(start.x + x) / 2, (start.y + y) / 2];
    return direction === "LR"
      ? `C${middleX},${start.y} ${middleX},${y} ${x},${y}`
      : `C${start.x},${middleY} ${x},${middleY} ${x},${y}`;
  });
  const head = `M${tip.x},${tip.y} L${base.x - 4 * stepY},${base.y - 4 * stepX} l${8 * stepY},${8 * stepX} z`;
  return [
    svg("path", { class: "wire", d: `M${route[0].x},${route[0].y} ${curves.join(" ")}` }),
    svg("path", { class: "head", d: head }),
  ];
}

/**
 * @param {Graph["nodes"][number]} node
 * @param {NodeBox} box
 * @param {Point} center
 */
function drawNode({ name, caption }, { lines, width, height }, center) {
  const [typeY, right] = [21 + LINE_HEIGHT * lines.length, width - PADDING];
  const rate = svg("text", { class: "rate", x: right, y: typeY });
  const detail = svg("text", { class: "detail", x: PADDING, y: typeY + 16 });
  const share = svg("text", { class: "time-share", x: right, y: typeY + 16 });
  const shareBar = svg("rect", { class: "share-bar", x: PADDING, y: height - 8, height: 3, rx: 1.5, width: 0 });
  const group = svg(
    "g",
    { transform: `translate(${center.x - width / 2} ${center.y - height / 2})` },
    svg("title", {}, `${name}: ${caption}`),
    svg("rect", { class: "box", width, height, rx: 8 }),
    ...lines.map((line, index) => svg("text", { class: "name", x: PADDING, y: 21 + LINE_HEIGHT * index }, line)),
    svg("text", { x: PADDING, y: typeY }, caption.split(", ")[0].replace("next-record ", "")),
    rate,
    detail,
    share,
    shareBar,
  );
  /** @param {import("./node-metrics.js").NodeMetrics} metrics */
  const showMetrics = (metrics) => {
    const counts = [
      metrics.errors && `${formatCompact(metrics.errors)} errors`,
      metrics.waiting && `${formatCompact(metrics.waiting)} waiting`,
      metrics.lag && `${formatCompact(metrics.lag)} behind`,
    ];
    group.classList.toggle("degraded", metrics.condition !== "");
    detail.classList.toggle("has-errors", metrics.errors > 0);
    patchChildren(detail, metrics.condition || counts.find(Boolean) || `${formatCompact(metrics.out)} out`);
    patchChildren(rate, `${formatCompact(metrics.rate)}/s`);
    patchChildren(
      share,
      `${formatPercent(metrics.timeShare)} ${metrics.sharesTimeWith.length > 0 ? "shared" : "time"}`,
    );
    const barWidth = (Number(metrics.timeShare.toFixed(2)) * (width - 2 * PADDING)).toFixed(0);
    if (shareBar.getAttribute("width") !== barWidth) shareBar.setAttribute("width", barWidth);
  };
  return { group, showMetrics };
}

/**
 * @param {Graph} graph
 * @param {Layout} layout
 * @param {NodeBox[]} boxes
 * @param {(name: string) => void} [onSelect]
 */
export function drawGraph(graph, layout, boxes, onSelect) {
  const edges = layout.edges.map(({ points, label, labelCenter }, index) => {
    const { to, port, is_control } = graph.edges[index];
    const tone = port === "errors" ? "bad" : is_control || graph.nodes[to].group === "feedback" ? "loop" : "flow";
    return svg(
      "g",
      { class: `edge ${tone}` },
      ...drawArrow(points, layout.direction),
      svg("text", { ...labelCenter }, label),
    );
  });
  const nodes = graph.nodes.map((node, id) => {
    const { group, showMetrics } = drawNode(node, { ...boxes[id], ...layout.sizes[id] }, layout.centers[id]);
    group.classList.add("node", node.group);
    /** @param {boolean} isHighlighted */
    const highlightEdges = (isHighlighted) => {
      for (const [index, { from, to }] of graph.edges.entries()) {
        edges[index].classList.toggle("dimmed", isHighlighted && from !== id && to !== id);
      }
    };
    group.onpointerenter = () => highlightEdges(true);
    group.onpointerleave = () => highlightEdges(false);
    if (onSelect) {
      Object.assign(group, { role: "button", tabIndex: 0, ariaLabel: `Tap ${node.name}` });
      group.onclick = () => onSelect(node.name);
      group.onkeydown = (event) => {
        if (event.key !== "Enter" && event.key !== " ") return;
        event.preventDefault();
        onSelect(node.name);
      };
    }
    return { group, showMetrics };
  });
  const viewBox = `0 0 ${layout.width} ${layout.height}`;
  return {
    image: svg("svg", { class: "graph", viewBox }, ...edges, ...nodes.map((node) => node.group)),
    /** @param {import("./node-metrics.js").NodeMetrics[]} metrics */
    showMetrics: (metrics) => {
      for (const [id, node] of nodes.entries()) node.showMetrics(metrics[id]);
      for (const [index, { from, port }] of graph.edges.entries()) {
        edges[index].classList.toggle("busy", metrics[from][port === "errors" ? "errorRate" : "rate"] > 0);
      }
    },
  };
}
