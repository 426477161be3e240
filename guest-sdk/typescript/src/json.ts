// JSON in which a number keeps its value, even if a `number` cannot represent it.
//
// Handlers see the nearest `number`. Its literal is kept aside, and is written in its place if it is unchanged. It is
// found in two ways: on the object that holds the number, or among the numbers of the current input record.

/** An integer that a `number` cannot hold exactly is a `bigint`. */
export type Json = null | boolean | number | bigint | string | Json[] | { [name: string]: Json };

/** An enumerable property, so that `{ ...record }` copies it. As a symbol, it is in no list of keys. */
const LITERALS = Symbol("JSON number literals");
/** Matches each text that has a number with over 15 digits, or an exponent near the limits of a `number`. */
const MAY_LOSE_PRECISION = /[\d.]{16}|\d[eE][+-]?\d{3}/;
/** A computed `number` with this many digits does not equal an input by coincidence. */
const DISTINCTIVE_DIGIT_COUNT = 12;

type Holder = { [key: string]: unknown; [LITERALS]?: Map<string, ParsedNumber> };

class ParsedNumber {
  constructor(
    readonly value: number,
    readonly key: string,
    /** Absent if `value` is exact. */
    readonly literal?: string,
  ) {}
}

/** A record's numbers by value, if any of them has a literal. */
export type RecordNumbers = Map<number, ParsedNumber[]>;

const { rawJSON } = JSON as unknown as { rawJSON(text: string): unknown };
const numbersByColumn = new WeakMap<object, (RecordNumbers | undefined)[]>();
let hasUnresolvedLiterals = false;
/** Until the first literal, the faster `JSON.stringify` without a replacer is safe. */
let hasSeenLiterals = false;
let getInputNumbers = (): RecordNumbers | undefined => undefined;

const getSignificantDigits = (literal: string): string => literal.replace(/[eE].*|[-.]/g, "").replace(/^0+|0+$/g, "");

function reviveNumber(key: string, item: unknown, { source = "" }: { source?: string } = {}): unknown {
  if (typeof item !== "number") return item;
  if (/^-?\d+$/.test(source)) return Number.isSafeInteger(item) ? item : BigInt(source);
  if (getSignificantDigits(source) === getSignificantDigits(String(item))) return item;
  hasUnresolvedLiterals = hasSeenLiterals = true;
  return new ParsedNumber(item, key, source);
}

/** The result may contain placeholders, which `resolveLiterals` must replace before a handler sees it. */
export function parseJson(text: string): Json {
  return MAY_LOSE_PRECISION.test(text) ? JSON.parse(text, reviveNumber) : JSON.parse(text);
}

/** Returns `item` without placeholders, and appends its numbers to `found`. */
function resolveItem(item: unknown, key: string, found: ParsedNumber[]): unknown {
  if (typeof item === "number" || item instanceof ParsedNumber) {
    const parsed = typeof item === "number" ? new ParsedNumber(item, key) : item;
    found.push(new ParsedNumber(parsed.value, key, parsed.literal));
    return parsed.value;
  }
  if (item instanceof Map) {
    for (const [name, child] of item) item.set(name, resolveItem(child, name, found));
  } else if (typeof item === "object" && item !== null && !ArrayBuffer.isView(item)) {
    const holder = item as Holder;
    for (const [name, child] of Object.entries(holder)) {
      holder[name] = resolveItem(child, name, found);
      if (child instanceof ParsedNumber) holder[LITERALS] = (holder[LITERALS] ?? new Map()).set(name, child);
    }
  }
  return item;
}

/** Replaces the placeholders in a column that has just been read. */
export function resolveLiterals<T>(column: ArrayLike<T>): ArrayLike<T> {
  if (!hasUnresolvedLiterals) return column;
  hasUnresolvedLiterals = false;
  const numbersByRow: (RecordNumbers | undefined)[] = [];
  const resolved = Array.from(column, (record, row) => {
    const found: ParsedNumber[] = [];
    const value = resolveItem(record, "", found) as T;
    if (found.some(({ literal }) => literal)) {
      const numbers: RecordNumbers = new Map();
      for (const parsed of found) numbers.get(parsed.value)?.push(parsed) ?? numbers.set(parsed.value, [parsed]);
      numbersByRow[row] = numbers;
    }
    return value;
  });
  numbersByColumn.set(resolved, numbersByRow);
  return resolved;
}

/** For each row of a column that `resolveLiterals` returned. */
export const getColumnNumbers = (column: object): (RecordNumbers | undefined)[] | undefined =>
  numbersByColumn.get(column);

export function setInputNumbersGetter(getter: () => RecordNumbers | undefined): void {
  getInputNumbers = getter;
}

function findLiteral(holder: Holder, key: string, value: number): string | undefined {
  const held = holder[LITERALS]?.get(key);
  if (held?.value === value) return held.literal;
  const equalNumbers = getInputNumbers()?.get(value);
  if (!equalNumbers) return undefined;
  // The key of a whole JSON value is empty, and matches any key.
  let candidates = equalNumbers.filter((parsed) => parsed.key === key || parsed.key === "");
  const isDistinctive = !Number.isFinite(value) || getSignificantDigits(`${value}`).length >= DISTINCTIVE_DIGIT_COUNT;
  if (candidates.length === 0 && (isDistinctive || key === "")) candidates = equalNumbers;
  const literal = candidates[0]?.literal;
  return candidates.every((parsed) => parsed.literal === literal) ? literal : undefined;
}

function replaceNumber(this: Holder, key: string, item: unknown): unknown {
  if (typeof item === "bigint") return rawJSON(String(item));
  const literal = typeof item === "number" && findLiteral(this, key, item);
  return literal ? rawJSON(literal) : item;
}

/** Returns `undefined` for a value that JSON cannot represent. */
export function stringifyJson(value: unknown): string | undefined {
  if (hasSeenLiterals) return JSON.stringify(value, replaceNumber);
  try {
    return JSON.stringify(value);
  } catch {
    // It may contain a bigint.
    return JSON.stringify(value, replaceNumber);
  }
}
