import { convert, process, t, trigger } from "eddy-sdk";

const Reading = t.struct("Reading", { id: t.string, value: t.f64 });
const Adjusted = t.struct("Adjusted", { id: t.string, value: t.f64, factor: t.f64 });

export const adjust = process({
  doc: "Scales a reading by its sensor's factor. A control sets the factor.",
  input: Reading,
  output: Adjusted,
  // The host keeps one for each key.
  state: t.struct("Adjust", { factor: t.f64.default(1) }),
  record: ({ factor }, { id, value }) => ({ id, value: value * factor, factor }),
  controls: {
    control: {
      input: t.f64,
      run(state, factor) {
        state.factor = factor;
      },
    },
  },
});

// Jobs know it as `too_high`.
export const tooHigh = trigger({
  input: Adjusted,
  config: { limit: t.f64 },
  test: ({ value }, { config }) => value > config.limit,
});

export const toControl = convert({
  input: Adjusted,
  output: t.f64,
  run: ({ factor }) => factor / 2,
});
