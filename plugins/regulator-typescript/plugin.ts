// Keeps each sensor's readings in a band, by feeding back a factor that scales the next one.

import { aggregate, convert, type Infer, process, t, trigger } from "eddy-sdk";

const Reading = t.struct("Reading", { id: t.string, seq: t.u64, value: t.f64 });
const Adjusted = t.struct("Adjusted", { id: t.string, seq: t.u64, value: t.f64, factor: t.f64 });

export const adjust = process({
  doc: "Scales a reading by its sensor's factor. A control sets the factor.",
  input: Reading,
  output: Adjusted,
  state: t.struct("Adjust", { factor: t.f64.default(1) }),
  record: ({ factor }, { id, seq, value }) => ({ id, seq, value: value * factor, factor }),
  controls: {
    control: {
      input: t.f64,
      run(state, factor) {
        state.factor = factor;
      },
    },
  },
});

export const outOfBand = trigger({
  doc: "Fires above the band, or below it while the sensor is being held back.",
  input: Adjusted,
  config: { low: t.f64, high: t.f64 },
  test: ({ value, factor }, { config }) => value > config.high || (value < config.low && factor < 1),
});

export const toControl = convert({
  doc: "Gives the next factor: a tenth lower above the band, and otherwise a tenth higher, up to 1.",
  input: Adjusted,
  output: t.f64,
  config: { high: t.f64 },
  run: ({ value, factor }, { config }) => (value > config.high ? factor * 0.9 : Math.min(factor * 1.1, 1)),
});

export const toRow = convert({
  doc: "Gives a reading the column names of a table.",
  input: t.struct("TimedReading", { id: t.string, ts: t.i64, value: t.f64 }),
  output: t.struct("Row", { sensor: t.string, at: t.i64, kpa: t.f64 }),
  run: ({ id, ts, value }) => ({ sensor: id, at: ts, kpa: value }),
});

const Stats = t.struct("Stats", { count: t.u64.default(0n), max: t.f64.default(0) });

function merge(stats: Infer<typeof Stats>, later: Infer<typeof Stats>): void {
  if (later.count > 0n && (stats.count === 0n || later.max > stats.max)) stats.max = later.max;
  stats.count += later.count;
}

export const stats = aggregate({
  doc: "Counts a sensor's readings in a window, and finds the highest.",
  input: t.struct("Level", { value: t.f64 }),
  // `start` is in Unix milliseconds.
  output: t.struct("Summary", { id: t.string, start: t.i64, count: t.u64, max: t.f64 }),
  state: Stats,
  add: (stats, { value }) => merge(stats, { count: 1n, max: value }),
  merge,
  finish({ count, max }, { key, window }) {
    if (!window) throw new Error("`stats` needs a window of time");
    return { id: key, start: BigInt(window.start.unixMillis), count, max };
  },
});
