import assert from "node:assert/strict";
import { test } from "node:test";

import { createKeyCodec, createValueCodec } from "../src/binary.ts";
import { REPORT } from "../src/calls.ts";
import { Chain } from "../src/chain.ts";
import { openCollections } from "../src/collections.ts";
import { convert, createCollections, type MapState, process, Timestamp, type Type, t } from "../src/index.ts";
import { MemoryHost } from "../src/memory.ts";
import { column, open } from "./support.ts";

class RecordingHost extends MemoryHost {
  readonly putRows: number[] = [];
  scanCount = 0;

  override put(...parameters: Parameters<MemoryHost["put"]>) {
    this.putRows.push(parameters[0]);
    return super.put(...parameters);
  }

  override scan(...parameters: Parameters<MemoryHost["scan"]>) {
    this.scanCount++;
    return super.scan(...parameters);
  }
}

const collections = { counts: t.mapState(t.i32, t.u32), seen: t.setState(t.string), history: t.listState(t.i32) };

test("a map matches a sorted Map", () => {
  const { counts } = createCollections({ collections });
  const expected = new Map<number, number>();
  for (let value = 0; value < 300; value++) {
    const [start, end] = [((value * 37) % 81) - 40, ((value * 53) % 79) - 40];
    counts.set(start, value);
    expected.set(start, value);
    if (value % 3 === 0) assert.equal(counts.delete(end), expected.delete(end));
    const entries = [...expected].filter(([key]) => start <= key && key < end).sort(([a], [b]) => a - b);
    assert.deepEqual([...counts.entries({ start, end })], entries);
    assert.deepEqual([...counts.entries({ start, end, reverse: true })], entries.reverse());
    assert.deepEqual(
      [counts.size, counts.get(end), counts.has(end)],
      [expected.size, expected.get(end), expected.has(end)],
    );
  }
  counts.clear();
  assert.deepEqual([...counts], []);
});

test("a set orders strings by code point", () => {
  const { seen } = createCollections({ collections });
  const results = ["😀", "", "\uffff", ""].map((member) => seen.addIfAbsent(member));
  assert.deepEqual(
    [results, [...seen]],
    [
      [true, true, true, false],
      ["", "\uffff", "😀"],
    ],
  );
});

test("a list matches an array", () => {
  const { history } = createCollections({ collections });
  const expected: number[] = [];
  for (let item = 0; item < 200; item++) {
    const method = (["pop", "push", "unshift", "shift", "unshift"] as const)[(item * item + (item >> 2)) % 5] ?? "pop";
    if (method === "pop" || method === "shift") assert.equal(history[method](), expected[method]());
    else for (const list of [history, expected]) list[method](item);
    assert.deepEqual([[...history], history.at(1), history.at(-2)], [expected, expected.at(1), expected.at(-2)]);
  }
  history.set(-1, 7);
  assert.equal(history.values({ reverse: true }).next().value, 7);
  assert.throws(() => history.set(history.length, 0), RangeError);
});

test("a scan sees the writes made during it", () => {
  const { counts } = createCollections({ collections });
  for (const key of [0, 1, 2, 4]) counts.set(key, 0);
  const visited = Array.from(counts, ([key, value]) => {
    if (key === 0) counts.delete(1);
    if (key === 2) counts.set(3, 1).set(4, 2).set(2, 3);
    return `${key}=${value}`;
  });
  assert.deepEqual(visited, ["0=0", "2=0", "3=1", "4=2"]);
});

test("deleting the current entry keeps the page", () => {
  const host = new RecordingHost();
  const counts = openCollections(collections, host, { row: 0 }).collections.counts as MapState<number, number>;
  for (let key = 0; key < 100; key++) counts.set(key, 0);
  for (const key of counts.keys()) counts.delete(key);
  assert.deepEqual([counts.size, host.scanCount], [0, 3]);
});

test("keys and values follow the contract", () => {
  const assertEncoding = <T>(createCodec: typeof createKeyCodec, type: Type<T>, value: T, expected: string): void => {
    const { encode, decode } = createCodec(type);
    assert.equal(Buffer.from(encode(value)).toString("hex"), expected.replaceAll(" ", ""));
    assert.deepEqual(decode(encode(value)), value);
  };
  const Key = t.struct("Key", { text: t.string, flag: t.bool, blob: t.bytes });
  assertEncoding(createKeyCodec, t.i32, -1, "7fffffffffffffff");
  assertEncoding(createKeyCodec, t.u64, 2n ** 64n - 2n, "fffffffffffffffe");
  assertEncoding(createKeyCodec, t.timestamp, new Timestamp(1n), "8000000000000001");
  assertEncoding(createKeyCodec, t.string, "a\0", "6100");
  assertEncoding(
    createKeyCodec,
    Key,
    { text: "a\0", flag: true, blob: new Uint8Array(2) },
    "610001 0000 01 00010001 0000",
  );
  assertEncoding(createValueCodec, t.i64, -(2n ** 63n), "ffffffffffffffffff01");
  assertEncoding(createValueCodec, t.u64, 2n ** 53n + 1n, "8180808080808010");
  assertEncoding(createValueCodec, t.i32, -(2 ** 31), "ffffffff0f");
  assertEncoding(createValueCodec, t.f64, 1, "000000000000f03f");
  assertEncoding(createValueCodec, t.bytes, new Uint8Array(300), "00".repeat(300));
  assertEncoding(createValueCodec, t.json, null, "6e756c6c");
  const color = t.choice("Color", ["red", "green"]);
  const Nested = t.struct("Nested", {
    text: t.option(t.string),
    blobs: t.map(t.list(t.bytes)),
    color,
    document: t.json,
  });
  const nested = { text: null, blobs: new Map([["a", [Uint8Array.of(98)]]]), color: "green" as const, document: 1 };
  assertEncoding(createValueCodec, Nested, nested, "00 0101610101 62 01 0131");
});

test("64-bit values are exact on both sides of each power of two", () => {
  const encodeVarint = (value: bigint): number[] =>
    value < 128n ? [Number(value)] : [Number(value & 127n) | 128, ...encodeVarint(value >> 7n)];
  const [unsigned, signed] = [createValueCodec(t.u64), createValueCodec(t.i64)];
  for (let exponent = 1n; exponent < 64n; exponent++) {
    for (const offset of [-2n, -1n, 0n, 1n, 2n, 3n]) {
      const value = 2n ** exponent + offset;
      const zigzag = value % 2n ? -(value + 1n) / 2n : value / 2n;
      const data = Uint8Array.from(encodeVarint(value));
      assert.deepEqual([unsigned.encode(value), signed.encode(zigzag)], [data, data]);
      assert.deepEqual([unsigned.decode(data), signed.decode(data)], [value, zigzag]);
    }
  }
});

test("invalid declarations and entries are rejected", () => {
  const { counts } = createCollections({ collections });
  assert.throws(() => counts.get(0.5), /collection `counts`: invalid key: expected an i32, found 0.5/);
  assert.throws(() => counts.set(1, -1), /collection `counts`: invalid value: expected a u32, found -1/);
  assert.throws(() => t.setState(t.f64), /a key must be/);
  assert.throws(() => open(convert({ input: t.i32, run() {}, collections } as never)), /only a process function/);
});

/** Appends a record to the group of its parity, and to each other group. 0 only reads, and 9 fails. */
const grouper = process({
  input: t.i32,
  output: t.i32,
  collections: { groups: t.mapState(t.i32, t.list(t.i32)) },
  record(_, n, { collections: { groups } }) {
    if (n > 0) groups.getOrInsert(n % 2, []);
    for (const group of groups.values()) if (n > 0) group.push(n);
    assert.notEqual(n, 9);
    return n;
  },
  controls: { control: { input: t.i32, run: (_, n, { collections }) => void collections.groups.get(n % 2)?.push(-n) } },
});

const createEvents = (values: number[]) => ({
  records: { values: column(t.i32, values) },
  kinds: new Uint8Array(values.length).fill(REPORT),
  slots: new Uint32Array(values.length),
  states: column(grouper.state, [{}]),
});

function readGroups(host: MemoryHost): unknown {
  const { groups } = openCollections(grouper.collections ?? {}, host, { row: 0 }).collections;
  return Object.fromEntries(groups as MapState<number, number[]>);
}

test("a value modified in place is written under its row, unless the row fails", () => {
  const host = new RecordingHost();
  const { failures } = open(grouper, host).process(createEvents([1, 0, 9, 2])).outputs;
  assert.deepEqual([failures.map(({ row }) => row), host.putRows], [[2], [0, 0, 3, 3, 3]]);
  assert.deepEqual(readGroups(host), { 0: [2], 1: [1, 2] });
});

test("a chained loop writes values modified in place", () => {
  const host = new MemoryHost();
  const chain = new Chain({ process: open(grouper, host), trigger: undefined, convert: undefined, handler: 0 });
  assert.equal(chain.run(createEvents([1, 2]), 10)?.controlCount, 2);
  assert.deepEqual(readGroups(host), { 0: [2, -2], 1: [1, -1, 2] });
});
