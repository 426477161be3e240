// The charts of a job. Each has one measure's value now, and over the last minutes.

import { formatJobPath, pollJson } from "./api.js";
import { html, isInViewport, patchChildren, svg } from "./dom.js";
import { formatCompact, formatPercent } from "./format.js";

const HEIGHT = 100;
/** The charts are the most expensive part of the page to fetch and to draw. */
const MIN_REDRAW_INTERVAL_MS = 3000;

/** @type {Parameters<typeof createChart>[0][]} */
const CHARTS = [
  { title: "Records per second", measure: "read", tone: "flow", format: formatCompact },
  { title: "Controls per second", measure: "controls", tone: "loop", format: formatCompact },
  { title: "Errors per second", measure: "errors", tone: "bad", format: formatCompact },
  { title: "Records waiting", measure: "waiting", tone: "warn", format: formatCompact },
  { title: "Plugin time", measure: "plugin_load", tone: "flow", format: formatPercent },
];

/**
 * @param {{ title: string, measure: import("./types.js").Measure, tone: string, format: (value: number) => string }} chart
 * @param {import("./types.js").Sample[]} samples Oldest first, with idle seconds left out.
 */
function createChart({ title, measure, tone, format }, samples) {
  const minutes = Math.min(5, Math.floor((samples[0]?.seconds_ago ?? 0) / 60) + 1);
  const bySecond = new Map(samples.map((sample) => [sample.seconds_ago, sample[measure]]));
  // Samples are a little over a second apart, so one missing second does not mean that the job was idle.
  const values = Array.from({ length: minutes * 60 + 1 }, (_, ago) => bySecond.get(ago) ?? bySecond.get(ago + 1) ?? 0);
  const [width, peak] = [values.length - 1, Math.max(...values)];
  const points = values
    .map((value, ago) => `${width - ago},${(HEIGHT * (1 - value / (peak || 1))).toFixed(1)}`)
    .join(" ");
  const image = svg(
    "svg",
    { viewBox: `0 0 ${width} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("polygon", { class: "area", points: `${points} 0,${HEIGHT} ${width},${HEIGHT}` }),
    svg("polyline", { class: "curve", points }),
  );
  const scale = html("small", {}, html("span", {}, `last ${minutes} min`), html("span", {}, `peak ${format(peak)}`));
  return html(
    "section",
    `card chart ${tone}`,
    html("h2", {}, title),
    html("strong", {}, format(values[0])),
    image,
    scale,
  );
}

/** @param {string} jobName */
export function createChartPanel(jobName) {
  const element = html("div", "tiles");
  let [drawnAt, drawnActivity, isFlat] = [0, "", true];

  /**
   * Fetches the samples if the charts are visible and may have changed, and returns a function that draws them.
   * @param {import("./types.js").JobStatus} status
   */
  const fetchIfDue = async ({ records, waiting, rates }) => {
    const activity = JSON.stringify([records, waiting, rates]);
    const mayHaveChanged = !isFlat || activity !== drawnActivity;
    const isDue = mayHaveChanged && Date.now() - drawnAt >= MIN_REDRAW_INTERVAL_MS && isInViewport(element);
    if (!isDue && element.hasChildNodes()) return undefined;
    /** @type {import("./types.js").Sample[]} */
    const samples = await pollJson(`${formatJobPath(jobName)}/history`);
    return () => {
      [drawnAt, drawnActivity, isFlat] = [Date.now(), activity, samples.length === 0];
      patchChildren(element, ...CHARTS.map((chart) => createChart(chart, samples)));
    };
  };
  return { element, fetchIfDue };
}
