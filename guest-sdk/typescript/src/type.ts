// What every type can do, and the types that hold no other.

import { Decimal } from "./decimal.ts";
import { type Json, parseJson, resolveLiterals, stringifyJson } from "./json.ts";
import { PlainDate } from "./plain-date.ts";
import { type ArrayKind, Table, type Writer } from "./table.ts";
import { Timestamp } from "./timestamp.ts";

/** A type of record, which the host checks and TypeScript infers. Make one with `t`. */
export interface Type<T> {
  readonly schema: unknown;
  /** What stands in for a missing field. */
  readonly fallback?: { value: T };
  /** The same type, for a field that may be missing. */
  default(value: T): Type<T>;
  readonly struct?: { name: string; fields: Record<string, Type<unknown>> };
  /** For a struct: a new value, made of its fields' defaults. */
  initial?(): T;
  /** Throws if a value does not fit. */
  check(value: T): void;
  /** For a value that passes `check`: what writing and then reading it would give. */
  clone(value: T): T;
  /** A value as JSON. */
  plain(value: T): unknown;
  read(table: Table, count: number): ArrayLike<T>;
  writer(): Writer<T>;
  /** If its values need no conversion: `check` and `clone` as expressions, and how to make their buffer. */
  readonly inline?: {
    test(variable: string): string;
    clone(variable: string): string;
    buffer(values: T[]): ArrayBufferView;
  };
}

export type Infer<T> = T extends Type<infer Value> ? Value : never;

export function define<T>(type: Omit<Type<T>, "default">): Type<T> {
  return {
    ...type,
    default(value: T): Type<T> {
      type.check(value);
      return define({ ...type, fallback: { value } });
    },
  };
}

/** As `Array.from`, whose iterator costs this engine about 20 times as much as an index does. */
export function mapItems<Item, Result>(items: ArrayLike<Item>, convert: (item: Item) => Result): Result[] {
  const results: Result[] = [];
  for (let index = 0, count = items.length; index < count; index++) results[index] = convert(items[index] as Item);
  return results;
}

/** An engine limits the number of arguments of a call. */
const MAX_ARGUMENT_COUNT = 8192;

/** As `Array.from`, in a native loop. An interpreted loop allocates each `bigint` several times more slowly. */
function copyToArray(items: BigInt64Array | BigUint64Array): bigint[] {
  const results: bigint[] = [];
  for (let start = 0; start < items.length; start += MAX_ARGUMENT_COUNT) {
    Reflect.apply(results.push, results, items.subarray(start, start + MAX_ARGUMENT_COUNT));
  }
  return results;
}

export function hasJson({ schema }: { schema: unknown }): boolean {
  // A field's default may be a bigint, which `stringify` rejects.
  const text = JSON.stringify({ type: schema }, (name, value) => (name === "default" ? undefined : value));
  return /"(type|option|list|map)":"json"/.test(text);
}

export function readTable<T>(type: Type<T>, data: Uint8Array, start = 0, end = data.length): ArrayLike<T> {
  if (start === end) return [];
  const table = new Table(data, start);
  return resolveLiterals(type.read(table, table.count));
}

export function throwTypeMismatch(value: unknown, expected: string): never {
  const spellings: Record<string, () => string> = {
    string: () => JSON.stringify(value),
    bigint: () => `${value}n`,
    object: () => (value === null ? "null" : Array.isArray(value) ? "an array" : "an object"),
  };
  throw new TypeError(`expected ${expected}, found ${(spellings[typeof value]?.() ?? String(value)).slice(0, 100)}`);
}

/** Throws unless an author's `value` is a type. `path` names where it is used. */
export function assertType(value: unknown, path: string): void {
  if ((value as Type<unknown> | undefined)?.schema !== undefined) return;
  throw new TypeError(`\`${path}\` needs a type from \`t\`, such as t.string or t.struct(name, fields)`);
}

function scalar<T>(
  schema: string,
  expected: string,
  inline: NonNullable<Type<T>["inline"]>,
  read: (table: Table) => ArrayLike<T>,
): Type<T> {
  const fits = new Function("value", `return ${inline.test("value")}`) as (value: T) => boolean;
  const clone = new Function("value", `return ${inline.clone("value")}`) as (value: T) => T;
  const check = (value: T): void => void (fits(value) || throwTypeMismatch(value, expected));
  const writer = (): Writer<T> => {
    const values: T[] = [];
    return {
      put: (value) => void (fits(value) ? values.push(value) : check(value)),
      take(buffers) {
        buffers.push(inline.buffer(values));
        return values.splice(0).length;
      },
    };
  };
  return define({ schema, inline, check, clone, plain: (value) => value, read, writer });
}

function numeric<T>(schema: string, expected: string, kind: ArrayKind<T>, test: (variable: string) => string): Type<T> {
  // An integer of up to 32 bits passes `test` as -0, and is stored as 0.
  const clone = (variable: string): string => (kind.BYTES_PER_ELEMENT <= 4 ? `${variable} + 0` : variable);
  return scalar(schema, expected, { test, clone, buffer: (values) => new kind(values) }, (table) => table.next(kind));
}

/** A type that travels as another. */
export function mapped<T, Cell>(
  schema: unknown,
  inner: Type<Cell>,
  to: (value: T) => Cell,
  from: (cell: Cell) => T,
  plain: (value: T) => unknown = (value) => value,
): Type<T> {
  const writer = (): Writer<T> => {
    const { put, take } = inner.writer();
    return { put: (value) => put(to(value)), take };
  };
  const read = (table: Table, count: number): T[] => mapItems(inner.read(table, count), from);
  const clone = (value: T): T => from(inner.clone(to(value)));
  return define({ schema, check: (value) => inner.check(to(value)), clone, plain, read, writer });
}

const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
const encoder = new TextEncoder();

export const encode = (text: string): Uint8Array => encoder.encode(text);
export const decode = (data: Uint8Array): string => decoder.decode(data);

function readStrings(table: Table): string[] {
  const text = decoder.decode(table.nextBytes());
  const values = text.split("\0");
  values.pop();
  return text.includes("\x01") ? values.map((s) => s.replaceAll("\x010", "\0").replaceAll("\x011", "\x01")) : values;
}

function stringBuffer(values: string[]): Uint8Array {
  const bare = values.join("");
  const needsEscapes = bare.includes("\0") || bare.includes("\x01");
  const safe = needsEscapes ? values.map((s) => s.replaceAll("\x01", "\x011").replaceAll("\0", "\x010")) : values;
  return encoder.encode(values.length > 0 ? `${safe.join("\0")}\0` : "");
}

const isNumber = (v: string): string => `typeof ${v} === "number"`;

function defineInteger64(schema: string, expected: string, kind: ArrayKind<bigint>, minimum: bigint): Type<bigint> {
  const test = (v: string): string =>
    `typeof ${v} === "bigint" && ${v} >= ${minimum}n && ${v} < ${minimum + 2n ** 64n}n`;
  const read = (table: Table): bigint[] => copyToArray(table.next(kind) as BigInt64Array | BigUint64Array);
  return scalar(schema, expected, { test, clone: (v) => v, buffer: (values) => new kind(values) }, read);
}

export const f64 = numeric<number>("f64", "a number", Float64Array, isNumber);
export const u8 = numeric<number>("u8", "a u8", Uint8Array, (v) => `${isNumber(v)} && (${v} & 255) === ${v}`);
export const i32 = numeric<number>("i32", "an i32", Int32Array, (v) => `${isNumber(v)} && (${v} | 0) === ${v}`);
export const u32 = numeric<number>("u32", "a u32", Uint32Array, (v) => `${isNumber(v)} && ${v} >>> 0 === ${v}`);
export const i64 = defineInteger64("i64", "an i64 bigint", BigInt64Array, -(2n ** 63n));
export const u64 = defineInteger64("u64", "a u64 bigint", BigUint64Array, 0n);
export const string = scalar<string>(
  "string",
  "a string",
  { test: (v) => `typeof ${v} === "string"`, clone: (v) => `${v}.toWellFormed()`, buffer: stringBuffer },
  readStrings,
);
export const bool = mapped<boolean, number>(
  "bool",
  u8,
  (value) => (typeof value === "boolean" ? Number(value) : throwTypeMismatch(value, "true or false")),
  (cell) => cell === 1,
);
export const timestamp = mapped<Timestamp, bigint>(
  "timestamp",
  i64,
  (value) => (value instanceof Timestamp ? value.unixMicros : throwTypeMismatch(value, "a Timestamp")),
  (cell) => new Timestamp(cell),
);

export const date = mapped<PlainDate, number>(
  "date",
  i32,
  (value) => (value instanceof PlainDate ? value.unixDays : throwTypeMismatch(value, "a PlainDate")),
  (cell) => new PlainDate(cell),
);

function createI128Buffer(values: bigint[]): BigInt64Array {
  const words = new BigInt64Array(2 * values.length);
  for (let index = 0; index < values.length; index++) {
    words[2 * index] = values[index] as bigint;
    words[2 * index + 1] = (values[index] as bigint) >> 64n;
  }
  return words;
}

function readI128Buffer(table: Table): bigint[] {
  const words = table.next<bigint>(BigInt64Array);
  const values: bigint[] = [];
  for (let index = 0; index < words.length; index += 2) {
    values.push(((words[index + 1] as bigint) << 64n) | BigInt.asUintN(64, words[index] as bigint));
  }
  return values;
}

const i128 = scalar<bigint>(
  "i128",
  "a bigint",
  { test: (v) => `typeof ${v} === "bigint"`, clone: (v) => v, buffer: createI128Buffer },
  readI128Buffer,
);

/** A `Decimal` of up to `precision` digits, of which `scale` follow the point. A value is never rounded to fit. */
export function decimal(precision: number, scale = 0): Type<Decimal> {
  const name = `decimal(${precision},${scale})`;
  if (
    ![precision, scale].every(Number.isInteger) ||
    precision < 1 ||
    precision > 38 ||
    scale < 0 ||
    scale > precision
  ) {
    throw new TypeError(`${name} needs a precision from 1 to 38, and a scale up to that precision`);
  }
  const limit = 10n ** BigInt(precision);
  const toUnscaled = (value: Decimal): bigint => {
    if (!(value instanceof Decimal)) throwTypeMismatch(value, "a Decimal");
    const rounded = value.round(scale);
    const isExact = value.scale <= scale || rounded.compare(value) === 0;
    if (isExact && -limit < rounded.unscaled && rounded.unscaled < limit) return rounded.unscaled;
    return throwTypeMismatch(value.toString(), `a number that ${name} holds exactly`);
  };
  return mapped({ decimal: { precision, scale } }, i128, toUnscaled, (unscaled) => new Decimal(unscaled, scale));
}

export const bytes = define<Uint8Array>({
  schema: "bytes",
  check: (value) => void (value instanceof Uint8Array || throwTypeMismatch(value, "a Uint8Array")),
  clone: (value) => new Uint8Array(value),
  plain: (value) => btoa(String.fromCharCode(...value)),
  read(table, count) {
    const lengths = u32.read(table, count);
    const data = table.nextBytes();
    let end = 0;
    return mapItems(lengths, (length) => {
      end += length;
      return data.slice(end - length, end);
    });
  },
  writer() {
    const values: Uint8Array[] = [];
    return {
      put(value) {
        bytes.check(value);
        values.push(value.slice());
      },
      take(buffers) {
        const lengths = new Uint32Array(mapItems(values, (value) => value.length));
        const data = new Uint8Array(lengths.reduce((sum, length) => sum + length, 0));
        let at = 0;
        for (const value of values.splice(0)) {
          data.set(value, at);
          at += value.length;
        }
        buffers.push(lengths, data);
        return lengths.length;
      },
    };
  },
});

export const stringify = (value: unknown): string => stringifyJson(value) ?? throwTypeMismatch(value, "JSON");

export const json = mapped<Json, string>("json", string, stringify, parseJson);
