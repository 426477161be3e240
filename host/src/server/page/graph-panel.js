// A job's graph in a viewport that scrolls, zooms and fits.

import { html } from "./dom.js";
import { drawGraph, measureNode } from "./graph-image.js";
import { computeLayout } from "./graph-layout.js";

const [MIN_SCALE, MAX_SCALE, ZOOM_FACTOR] = [0.05, 2, 1.25];
/** Below this scale the text is unreadable, so a graph opens no smaller, and scrolls. */
const MIN_INITIAL_SCALE = 0.55;
/** The viewport's maximum height, as a share of the window's. `graph.css` has it too. */
const MAX_HEIGHT_RATIO = 0.8;

/** @param {HTMLElement} viewport */
function enableDragScrolling(viewport) {
  viewport.onpointerdown = (event) => {
    const isOnBackground = event.target instanceof SVGElement && !event.target.closest(".node");
    if (event.pointerType === "mouse" && isOnBackground) viewport.setPointerCapture(event.pointerId);
  };
  viewport.onpointermove = (event) => {
    if (viewport.hasPointerCapture(event.pointerId)) viewport.scrollBy(-event.movementX, -event.movementY);
  };
}

/** @param {(name: string) => void} [onSelect] Called with the node that is clicked. */
export function createGraphPanel(onSelect) {
  const viewport = html("div", "graph-viewport");
  /** @type {ReturnType<typeof drawGraph> & { layout: import("./graph-layout.js").Layout } | undefined} */
  let drawing;
  /** @type {"initial" | "fit" | "manual"} */
  let zoomMode = "initial";
  let scale = 1;

  /** @param {import("./graph-layout.js").Size} size */
  const computeFitScale = ({ width, height }) =>
    Math.min(1, (viewport.offsetWidth - 2) / width, (MAX_HEIGHT_RATIO * innerHeight - 2) / height);

  /** @type {(nextScale: number, anchorX?: number, anchorY?: number) => void} The anchor's point stays where it is. */
  const setScale = (nextScale, anchorX = viewport.clientWidth / 2, anchorY = viewport.clientHeight / 2) => {
    if (!drawing) return;
    const [x, y] = [(viewport.scrollLeft + anchorX) / scale, (viewport.scrollTop + anchorY) / scale];
    scale = Math.min(MAX_SCALE, Math.max(MIN_SCALE, nextScale));
    drawing.image.setAttribute("width", String(Math.floor(drawing.layout.width * scale)));
    drawing.image.setAttribute("height", String(Math.floor(drawing.layout.height * scale)));
    viewport.scrollTo(x * scale - anchorX, y * scale - anchorY);
  };

  const applyZoomMode = () => {
    if (!drawing || zoomMode === "manual") return;
    setScale(Math.max(computeFitScale(drawing.layout), zoomMode === "initial" ? MIN_INITIAL_SCALE : 0), 0, 0);
  };

  /** @type {(factor: number, anchorX?: number, anchorY?: number) => void} */
  const zoomBy = (factor, anchorX, anchorY) => {
    zoomMode = "manual";
    setScale(scale * factor, anchorX, anchorY);
  };

  const fitGraph = () => {
    zoomMode = "fit";
    applyZoomMode();
  };

  /** @param {import("./types.js").Graph} graph */
  const setGraph = (graph) => {
    const boxes = graph.nodes.map((node) => measureNode(node.name));
    const [horizontal, vertical] = [computeLayout(graph, boxes, "LR"), computeLayout(graph, boxes, "TB")];
    const layout = computeFitScale(vertical) > 1.1 * computeFitScale(horizontal) ? vertical : horizontal;
    drawing = { ...drawGraph(graph, layout, boxes, onSelect), layout };
    viewport.replaceChildren(drawing.image);
    zoomMode = "initial";
    applyZoomMode();
    // A graph that does not fit opens at the node with the most edges.
    const edges = graph.edges.filter((edge) => edge.port !== "errors");
    const degrees = graph.nodes.map((_, id) => edges.filter(({ from, to }) => from === id || to === id).length);
    const { x, y } = layout.centers[degrees.indexOf(Math.max(...degrees))];
    viewport.scrollTo(x * scale - viewport.clientWidth / 2, y * scale - viewport.clientHeight / 2);
  };

  viewport.onwheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const { left, top } = viewport.getBoundingClientRect();
    zoomBy(ZOOM_FACTOR ** -Math.max(-1, Math.min(1, event.deltaY / 50)), event.clientX - left, event.clientY - top);
  };
  enableDragScrolling(viewport);
  const legend = [
    ["flow", "records"],
    ["loop", "controls"],
    ["bad", "errors"],
  ].map(([tone, text]) => html("span", `legend ${tone}`, text));
  const zoomButtons = html(
    "div",
    "bar last zoom",
    html("button", { ariaLabel: "Zoom out", onclick: () => zoomBy(1 / ZOOM_FACTOR) }, "−"),
    html("button", { ariaLabel: "Zoom in", onclick: () => zoomBy(ZOOM_FACTOR) }, "+"),
    html("button", { onclick: fitGraph }, "Fit"),
  );
  const toolbar = html("div", "bar", html("h2", {}, "Graph"), ...legend, zoomButtons);
  // The toolbar has the viewport's width, and zooming does not resize it.
  new ResizeObserver(applyZoomMode).observe(toolbar);
  return {
    element: html("section", { className: "card stack", ariaLabel: "Graph" }, toolbar, viewport),
    setGraph,
    /** @param {import("./node-metrics.js").NodeMetrics[]} metrics */
    showMetrics: (metrics) => drawing?.showMetrics(metrics),
  };
}
