// Decimals, dates and named inputs.

import assert from "node:assert/strict";
import { test } from "node:test";

import { createKeyCodec, createValueCodec } from "../src/binary.ts";
import { Decimal, PlainDate, process, Timestamp, t } from "../src/index.ts";
import { describe, functionsOf } from "../src/manifest.ts";
import { column, valuesOf } from "./support.ts";

const { from } = Decimal;
const Money = t.decimal(6, 2);

test("decimals and dates round-trip through a table and postcard", () => {
  const Row = t.struct("Row", { amounts: t.list(t.decimal(38, 10)), day: t.option(t.date) });
  const magnitudes = Array.from({ length: 39 }, (_, digitCount) => 10n ** BigInt(digitCount) - 1n);
  const amounts = magnitudes.flatMap((magnitude) => [new Decimal(magnitude, 10), new Decimal(-magnitude, 10)]);
  const [row, codec] = [{ amounts, day: PlainDate.from("1969-12-31") }, createValueCodec(Row)];
  assert.deepEqual(valuesOf(Row, column(Row, [row])), [row]);
  assert.deepEqual(codec.decode(codec.encode(row)), row);
  assert.deepEqual(Array.from(createKeyCodec(t.date).encode(row.day)), [127, 255, 255, 255, 255, 255, 255, 255]);
});

test("a decimal that would round or overflow is rejected", () => {
  assert.deepEqual(valuesOf(Money, column(Money, [from("1.500"), from(-2)])).map(String), ["1.50", "-2.00"]);
  for (const text of ["1.005", "10000", "-10000"]) assert.throws(() => Money.check(from(text)), /decimal\(6,2\)/);
  for (const value of [0.1, 2 ** 53, "1e2", ""]) assert.throws(() => from(value), TypeError);
  assert.throws(() => t.decimal(39), /precision from 1 to 38/);
});

test("decimal arithmetic is exact, and rounds half away from zero", () => {
  const results = [
    from("0.1").plus(from("0.02")).minus(from(1)),
    from("-0.05").times(from("0.5")),
    from("-0.025").round(2),
    from(2).dividedBy(from("-0.3"), 2),
  ];
  assert.deepEqual(results.map(String), ["-0.88", "-0.025", "-0.03", "-6.67"]);
  assert.equal(from("9").compare(from("10.0")), -1);
  assert.throws(() => from(9) < from(10), /no operators/);
});

test("a date converts between days, fields and text", () => {
  const { year, month, day, unixDays } = PlainDate.from("2024-02-29").plusDays(1);
  assert.deepEqual([year, month, day, unixDays], [2024, 3, 1, 19_783]);
  assert.equal(String(PlainDate.fromTimestamp(new Timestamp(-1n))), "1969-12-31");
  for (const text of ["2023-02-29", "yesterday"]) assert.throws(() => PlainDate.from(text), /expected a date/);
});

test("the manifest declares named inputs and kept fields", () => {
  const account = process({
    input: Money,
    keepFields: true,
    state: t.struct("Account", { balance: Money.default(from("1.5")) }),
    record() {},
    inputs: { closing: { input: t.date, run() {} } },
  });
  const [manifest] = JSON.parse(describe(functionsOf({ account }))).functions;
  assert.deepEqual(manifest.controls, [
    { name: "closing", port: { encoding: "postcard", schema: "date" }, input: true },
  ]);
  assert.deepEqual([manifest.keep_fields, manifest.state.schema.struct.fields[0].default], [true, "1.5"]);
});

test("a long column of 64-bit integers is read whole", () => {
  const values = Array.from({ length: 20_000 }, (_, index) => BigInt(index) - 2n ** 63n);
  assert.deepEqual(valuesOf(t.i64, column(t.i64, values)), values);
});
