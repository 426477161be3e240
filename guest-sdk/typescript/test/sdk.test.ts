import assert from "node:assert/strict";
import { test } from "node:test";

import { convert, type Infer, type Json, process, Request, Timestamp, t } from "../src/index.ts";
import { column, open, valuesOf } from "./support.ts";

const Nested = t.struct("Nested", {
  whole: t.i64,
  text: t.option(t.string),
  blobs: t.map(t.list(t.bytes)),
  at: t.timestamp,
  color: t.choice("Color", ["red", "green"]),
  nothings: t.list(t.struct("Nothing", {})),
});

test("values come back from a table as they went", () => {
  for (let seed = 1; seed < 200; seed++) {
    let state = seed;
    const below = (bound: number): number => {
      state = (state * 48271) % 2147483647;
      return state % bound;
    };
    const some = <T>(make: () => T): T[] => Array.from({ length: below(4) }, make);
    const text = (): string => some(() => ["\0", "\x01", "0", "1", "\ufeff", "😀"][below(6)]).join("");
    const values = some(
      (): Infer<typeof Nested> => ({
        whole: [-(2n ** 63n), 2n ** 63n - 1n, 0n][below(3)] as bigint,
        text: below(2) ? text() : null,
        blobs: new Map(some(() => [text(), some(() => Uint8Array.from(some(() => below(256))))])),
        at: new Timestamp(BigInt(below(1000) - 500)),
        color: below(2) ? "red" : "green",
        nothings: some(() => ({})),
      }),
    );
    assert.deepEqual(valuesOf(Nested, column(Nested, values)), values, `seed ${seed}`);
  }
});

test("an output of the wrong type fails only its row, and names the field", () => {
  const Pair = t.struct("Pair", { name: t.string, sizes: t.list(t.u8) });
  const opened = open(convert({ input: t.i32, output: Pair, run: (n) => ({ name: `${n}`, sizes: [0, n] }) }));
  const { records, rows, failures } = opened.convert({ values: column(t.i32, [1, 256, 3]) });
  assert.deepEqual(Array.from(rows), [0, 2]);
  assert.deepEqual(valuesOf(Pair, records.values)[1], { name: "3", sizes: [0, 3] });
  assert.deepEqual(failures, [{ row: 1, message: "TypeError: Pair.sizes: expected a u8, found 256" }]);
});

test("a later row cannot change an earlier output or report", () => {
  const Seen = t.struct("Seen", { all: t.list(t.i32).default([]) });
  const declared = process({
    input: t.i32,
    output: Seen,
    state: Seen,
    record(state, n) {
      state.all.push(n);
      return state;
    },
  });
  const [kinds, slots, states] = [Uint8Array.of(0x80, 0x80), Uint32Array.of(0, 0), column(Seen, [{ all: [] }])];
  const changes = open(declared).process({ records: { values: column(t.i32, [1, 2]) }, kinds, slots, states });
  const expected = [{ all: [1] }, { all: [1, 2] }];
  assert.deepEqual(valuesOf(Seen, changes.outputs.records.values), expected);
  assert.deepEqual(valuesOf(Seen, changes.states), expected);
});

test("a record's text stays text in a URL", () => {
  const request = Request.get("/items/", { segments: ["a/b?é"], query: { "x y": "1&z=2" } });
  assert.equal(request.path, "/items/a%2Fb%3F%C3%A9?x%20y=1%26z%3D2");
});

test("a time before 1970 keeps its microseconds", () => {
  assert.equal(new Timestamp(-1n).toJSON(), "1969-12-31T23:59:59.999999Z");
  assert.equal(Timestamp.fromMillis(-1.5).unixMicros, -1500n);
});

/** Runs a JSON function on one batch of JSON texts. */
function convertJson(texts: string[], run: (record: Record<string, Json>) => unknown): string[] {
  const opened = open(convert({ input: t.json, output: t.json, run: run as never }));
  return valuesOf(t.string, opened.convert({ values: column(t.string, texts) }).records.values);
}

test("an unchanged JSON number keeps its literal, which does not reach other rows", () => {
  const texts = [
    '{"a":0.10000000000000000001}',
    '{"a":0.1}',
    '{"a":1e400}',
    '{"a":[{"b":0.1},{"b":0.1000000000000000002}]}',
  ];
  assert.deepEqual(
    convertJson(texts, (record) => ({ ...record })),
    texts,
  );
  assert.deepEqual(
    convertJson(texts, ({ a }) => ({ a })),
    texts,
  );
  assert.deepEqual(
    convertJson(texts.slice(0, 3), (record) => structuredClone(record)),
    texts.slice(0, 3),
  );
  assert.deepEqual(
    convertJson(['{"a":12345678901234567.89}'], ({ a }) => ({ renamed: a })),
    ['{"renamed":12345678901234567.89}'],
  );
});

test("a JSON number is a plain number, and a changed or added one is written as such", () => {
  const run = (record: Record<string, Json>) => ({
    ...record,
    a: Number(record.a) * 2,
    added: 1,
    type: typeof record.b,
  });
  assert.deepEqual(convertJson(['{"a":1.00000000000000000001,"b":1.00000000000000000001}'], run), [
    '{"a":2,"b":1.00000000000000000001,"added":1,"type":"number"}',
  ]);
});

test("a key that is not UTF-8 fails only its row", () => {
  const opened = open(convert({ input: t.i32, output: t.string, reads: ["key"], run: (_, { key }) => key }));
  const invalidRows = new Uint8Array(Uint32Array.of(4, 0, 1, 0).buffer);
  const data = Uint8Array.from([...column(t.string, ["", "\ufffd", "\ufffd"]).data, ...invalidRows]);
  const extra = [{ name: "key", cells: { data, ends: Uint32Array.of(data.length) } }];
  const { records, failures } = opened.convert({ values: column(t.i32, [0, 0, 0]), extra });
  assert.deepEqual(valuesOf(t.string, records.values), ["", "\ufffd"]);
  assert.deepEqual(failures, [{ row: 1, message: "TypeError: the key is not text: it is invalid UTF-8" }]);
});

test("a whole JSON number keeps its literal under any key", () => {
  assert.deepEqual(
    convertJson(["-0.1000000000000000000001", "1e-400"], (got) => ({ got })),
    ['{"got":-0.1000000000000000000001}', '{"got":1e-400}'],
  );
});

test("an array element keeps its literal", () => {
  const text = '{"a":[-0.1000000000000000000001,0.1,1e-400],"b":{"c":0.1000000000000000000001,"d":0.1,"e":0}}';
  assert.deepEqual(
    convertJson([text], (got) => ({ got })),
    [`{"got":${text}}`],
  );
});
