import assert from "node:assert/strict";
import { test } from "node:test";

import { FIRST_CONTROL, REPORT } from "../src/calls.ts";
import { Chain } from "../src/chain.ts";
import { findDestructuredFields } from "../src/fragments.ts";
import { convert, type Infer, process, Timestamp, type Type, t, trigger } from "../src/index.ts";
import { column, open, valuesOf } from "./support.ts";

/** Returns a function that runs the loop on records of one key, and gives its outputs, last state and control count. */
function openLoop(declared: object, when?: object, converter?: object) {
  const functions = { process: open(declared), trigger: when && open(when), convert: converter && open(converter) };
  const { output, state } = functions.process.declared;
  const chain = new Chain({ ...functions, handler: 0 });
  return (values: number[], maxControls = 100) => {
    const keys = column(t.string, Array(values.length).fill("k"));
    const result = chain.run(
      {
        records: { values: column(t.i32, values), extra: [{ name: "key", cells: keys }] },
        kinds: Uint8Array.from(values, (_, row) => (row === values.length - 1 ? REPORT : 0)),
        slots: new Uint32Array(values.length),
        states: column(state, [state.initial?.()]),
      },
      maxControls,
    );
    if (!result) return undefined;
    const { outputs, states } = result.changes;
    return [valuesOf(output as Type<unknown>, outputs.records.values), valuesOf(state, states), result.controlCount];
  };
}

test("clone gives what writing and reading gives", () => {
  const All = t.struct("All", {
    zero: t.i32,
    negativeZero: t.f64,
    big: t.u64,
    text: t.string,
    missing: t.option(t.bool),
    blobs: t.map(t.list(t.bytes)),
    at: t.timestamp,
    color: t.choice("Color", ["red", "green"]),
  });
  const blobs = new Map([
    ["\ud800", [Buffer.of(1)]],
    ["\ud801", [Buffer.of(2)]],
  ]);
  const fields = { zero: -0, negativeZero: -0, big: 1n, text: "a\ud800\0", at: new Timestamp(1n), color: "green" };
  const value = Object.assign(new (class Other {})(), fields, { blobs, undeclared: 1 }) as never;
  assert.deepEqual(All.clone(value), valuesOf(All, column(All, [value]))[0]);
});

const History = t.struct("History", { values: t.list(t.i32).default([]) });

test("each function gets its own copy of an output that aliases the state", () => {
  const declared = process({
    input: t.i32,
    output: History,
    state: History,
    record(state, n, { emit }) {
      state.values.push(n);
      emit(state);
      state.values.push(n + 1);
      return state;
    },
    controls: { control: { input: History, run: (state, { values }) => void state.values.push(...values) } },
  });
  const when = trigger({ input: History, test: ({ values }) => values.pop() !== undefined });
  const converter = convert({
    input: History,
    output: History,
    run(history, { emit }) {
      emit(history);
      history.values.length = 0;
    },
  });
  const expected = [[{ values: [1] }, { values: [1, 2] }], [{ values: [1, 2, 1, 1, 2] }], 2];
  assert.deepEqual(openLoop(declared, when, converter)([1]), expected);
  assert.deepEqual(openLoop(declared, when)([1]), expected);
});

const Total = t.struct("Total", { total: t.u8.default(0) });
const counter = process({
  input: t.i32,
  output: t.i32,
  state: Total,
  record(state, n) {
    state.total += n;
    return n;
  },
  controls: { control: { input: t.i32, run: () => undefined } },
});

test("an invalid control or intermediate state is not chained, and leaves nothing for the next call", () => {
  const run = openLoop(counter, undefined, convert({ input: t.i32, output: t.i32, run: (n) => n / 2 }));
  assert.equal(run([2, 3]), undefined);
  assert.equal(run([200, 200, -200]), undefined);
  assert.equal(run([2], 1), undefined);
  assert.deepEqual(run([2, 4], 2), [[2, 4], [{ total: 6 }], 2]);
});

test("a function reads only the columns that it declares", () => {
  const isKeyed = (_: number, context: object): boolean => (context as { key: string }).key === "k";
  const [declared, undeclared] = [["key" as const], []].map((reads) => trigger({ input: t.i32, reads, test: isKeyed }));
  assert.deepEqual(openLoop(counter, declared)([1]), [[1], [{ total: 1 }], 1]);
  assert.equal(openLoop(counter, undeclared)([1]), undefined);
});

test("a type with a JSON field is not chained", () => {
  const state = t.struct("Document", { total: t.u8.default(0), body: t.option(t.json).default(null) });
  assert.equal(openLoop(process({ ...counter, state } as never))([1]), undefined);
});

test("only a parameter that is destructured, with no other access to it, is reused", () => {
  const find = (source: string, parameterIndex: number) =>
    findDestructuredFields(new Function(`return ${source}`)(), parameterIndex);
  assert.deepEqual(find("({ a, b: renamed }, { config }) => 0", 0), ["a", "b"]);
  assert.deepEqual(find("{ record(state, { a }) {} }.record", 1), ["a"]);
  assert.deepEqual(find("function ({ b }, { a }) {}", 1), ["a"]);
  const escaping = [
    "(value) => value",
    "value => ({ a }) => 0",
    "({ a, ...rest }) => rest",
    "({ a: { b } }) => b",
    "({ [key]: a }) => a",
    "({ a = 1 }) => a",
    "function ({ a }) { return arguments[0]; }",
    "(({ a }) => a).bind(null)",
  ];
  for (const source of escaping) assert.equal(find(source, 0), undefined, source);
});

test("a function that destructures an output sees decoded fields", () => {
  const Pair = t.struct("Pair", { text: t.string, zero: t.i32, values: t.list(t.i32) });
  const declared = process({
    input: t.i32,
    output: Pair,
    state: History,
    record({ values }, n) {
      values.push(n);
      return { text: "\ud800", zero: -0, values };
    },
    controls: { control: { input: t.i32, run: ({ values }, n) => void values.push(n) } },
  });
  const when = trigger({ input: Pair, test: ({ text, values }) => text === "\ufffd" && values.pop() === 2 });
  const converter = convert({ input: Pair, output: t.i32, run: ({ zero }) => Math.sign(1 / zero) });
  assert.deepEqual(openLoop(declared, when, converter)([5, 2, 7])?.slice(1), [[{ values: [5, 2, 1, 7] }], 1]);
});

test("a batch with a control row is chained", () => {
  const chain = new Chain({ process: open(counter), trigger: undefined, convert: undefined, handler: 0 });
  const [records, controls] = [column(t.i32, [2, 4]).data, column(t.i32, [9]).data];
  const data = Uint8Array.of(...records, ...controls);
  const events = {
    records: { values: { data, ends: Uint32Array.of(records.length, records.length, records.length, data.length) } },
    kinds: Uint8Array.of(0, FIRST_CONTROL, REPORT),
    slots: new Uint32Array(3),
    states: column(Total, [{ total: 0 }]),
  };
  const { outputs, states } = chain.run(events, 100)?.changes ?? assert.fail("the loop was not chained");
  assert.deepEqual([Array.from(outputs.rows), valuesOf(Total, states)], [[0, 2], [{ total: 6 }]]);
});

test("outputs that forward fields of their records equal the unchained outputs", () => {
  const Item = t.struct("Item", { id: t.string, seq: t.u64, value: t.f64 });
  type Value = Infer<typeof Item>;
  const items = ["a", "b\0", "\u6c34", "d\x01"].map((id, index) => ({ id, seq: BigInt(index), value: 0 }));
  const variants: Record<string, (item: Value, emit: (item: Value) => void) => unknown> = {
    unchanged: (item) => item,
    dropped: () => undefined,
    changedString: (item) => ({ ...item, id: "other" }),
    changedInteger: (item) => ({ ...item, seq: 2n ** 64n - 1n }),
    negativeZero: (item) => ({ ...item, value: -0 }),
    emitted: (item, emit) => emit({ ...item, id: "emitted" }),
    emittedAndReturned: (item, emit) => {
      emit({ ...item, seq: 9n });
      return item;
    },
    outOfRange: (item) => ({ ...item, seq: 2n ** 64n }),
    wrongType: (item) => ({ ...item, value: "0" }),
  };
  for (const [name, variant] of Object.entries(variants)) {
    for (const { seq } of items) {
      const declared = process({
        input: Item,
        output: Item,
        state: Total,
        record: (_, item, { emit }) => (item.seq === seq ? (variant(item, emit) as Value) : item),
        controls: { control: { input: Item, run: () => undefined } },
      });
      const events = {
        records: { values: column(Item, items) },
        kinds: Uint8Array.of(0, 0, 0, REPORT),
        slots: new Uint32Array(items.length),
        states: column(Total, [{ total: 0 }]),
      };
      const unchained = open(declared).process(events);
      const chain = new Chain({ process: open(declared), trigger: undefined, convert: undefined, handler: 0 });
      const expected = unchained.outputs.failures.length > 0 ? undefined : unchained;
      assert.deepEqual(chain.run(events, 100)?.changes, expected, `${name} at row ${seq}`);
    }
  }
});
