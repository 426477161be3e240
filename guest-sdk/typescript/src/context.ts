// What handlers see of the current row, and where what they give is gathered.

import { getColumnNumbers, type RecordNumbers, setInputNumbersGetter } from "./json.ts";
import { configOf, type Declared, outputsOf, readOne } from "./manifest.ts";
import type { Clock, Envelope, Headers, Window } from "./roles.ts";
import { map, option, struct } from "./t.ts";
import { type Column, pack, Table, type Writer } from "./table.ts";
import type { Timestamp } from "./timestamp.ts";
import { bytes, readTable, string, type Type, timestamp, u8 } from "./type.ts";

export interface Records {
  values: Column;
  extra?: { name: string; cells: Column }[] | undefined;
}

export interface Failure {
  row: number;
  message: string;
}

export interface Outputs {
  records: Records;
  rows: Uint32Array;
  failures: Failure[];
}

export interface TimerChange {
  row: number;
  kind: number;
  at: bigint;
  cancel: boolean;
}

const EXTRA = {
  key: option(string),
  time: option(timestamp),
  now: option(timestamp),
  headers: option(map(bytes)),
  tombstone: option(u8),
  port: option(u8),
  window: option(struct("Window", { start: timestamp, end: timestamp })),
} as Record<string, Type<unknown>>;

/** A key that is not UTF-8 is `null`. */
function readKeys(data: Uint8Array): (string | null)[] {
  if (data.length === 0) return [];
  const table = new Table(data, 0);
  const keys = string.read(table, table.count) as (string | null)[];
  if (table.hasNextBuffer()) for (const row of Array.from(table.next<number>(Uint32Array))) keys[row] = null;
  return keys;
}

/** For each line of the bundle, the author's `file:line`. */
export const places: string[] = [];

/** An exception, with the innermost place in the author's files that it passed. */
export function explain(error: unknown): string {
  const lines = error instanceof Error ? Array.from(error.stack?.matchAll(/bundle\.js:(\d+):\d+$/gm) ?? []) : [];
  const place = lines.map(([, line]) => places[Number(line) - 1]).find(Boolean);
  return `${place ? `${place}: ` : ""}${String(error)}`;
}

export class Context {
  readonly config: Record<string, unknown>;
  row = 0;
  shared: unknown;
  collections: unknown;
  memo: unknown;
  status = 0;
  replyHeaders = new Map<string, string>();
  readonly timers: TimerChange[] = [];
  /** For each output, its input row. */
  readonly rows: number[] = [];
  /** Takes an output of the main port. */
  readonly put: (value: unknown) => void;
  /** In a chained loop, takes each value of `emit` instead of the port's writer. */
  emitOverride: ((value: unknown) => void) | undefined;
  private readonly ports: string[];
  private readonly writers: Writer<unknown>[];
  private extra: Record<string, ArrayLike<unknown>> = {};
  /** The extra cells of the outputs that have any, by the output's index. */
  private readonly envelopes = new Map<number, Record<string, unknown>>();
  private readonly failures: Failure[] = [];
  /** By row. */
  private inputNumbers: (RecordNumbers | undefined)[] = [];
  private readonly getInputNumbers = (): RecordNumbers | undefined => this.inputNumbers[this.row];

  constructor(
    readonly declared: Declared,
    config: Uint8Array,
  ) {
    const [type, outputs] = [configOf(declared), outputsOf(declared)];
    this.config = type ? readOne(type, config) : {};
    this.ports = outputs.map(([name]) => name);
    this.writers = outputs.map(([, type]) => type.writer());
    this.put = this.writers[this.ports.indexOf("")]?.put ?? (() => this.need(false, "an `output`"));
  }

  get key(): string {
    const key = this.read("key") as string | null;
    if (key === null) throw new TypeError("the key is not text: it is invalid UTF-8");
    return key;
  }

  get time(): Timestamp | null {
    return this.read("time") as Timestamp | null;
  }

  get now(): Timestamp {
    return this.read("now") as Timestamp;
  }

  get headers(): Headers {
    return (this.read("headers") as Headers | null) ?? new Map();
  }

  get tombstone(): boolean {
    return this.read("tombstone") !== null;
  }

  get window(): Window | null {
    return this.read("window") as Window | null;
  }

  // Arrow functions, so that a handler may take them out of its context.
  readonly emit = (value: unknown, envelope?: Envelope): void => this.emitTo("", value, envelope);

  readonly emitTo = (name: string, value: unknown, envelope?: Envelope): void => {
    const port = this.ports.indexOf(name);
    this.need(port >= 0, name ? `"${name}" in \`ports\`` : "an `output`");
    const cells = envelope && this.copy(envelope);
    if (this.emitOverride) this.emitOverride(value);
    else this.writers[port]?.put(value);
    this.note(port > 0 ? { ...cells, port } : cells);
  };

  readonly emitTombstone = (envelope?: Envelope): void => this.note(this.copy({ ...envelope, tombstone: 1 }));

  readonly setTimer = (clock: Clock, at: Timestamp): void => this.changeTimer(clock, at, false);

  readonly cancelTimer = (clock: Clock, at: Timestamp): void => this.changeTimer(clock, at, true);

  readExtra(extra: Records["extra"]): void {
    for (const { name, cells } of extra ?? []) {
      const type = EXTRA[name];
      if (type) this.extra[name] = name === "key" ? readKeys(cells.data) : readTable(type, cells.data);
    }
  }

  /** Begins a call, and returns each row's value. `kinds` gives each row's index in `types`. */
  begin({ values: { data, ends }, extra }: Records, types: Type<unknown>[], kinds?: Uint8Array): ArrayLike<unknown> {
    this.readExtra(extra);
    const { tombstone } = this.extra;
    setInputNumbersGetter(this.getInputNumbers);
    if (ends[0] === data.length && !tombstone) {
      const column = readTable(types[0] as Type<unknown>, data);
      this.inputNumbers = getColumnNumbers(column) ?? [];
      return column;
    }
    const tables = types.map((type, i) => readTable(type, data, ends[i - 1] ?? 0, ends[i]));
    const numbersByKind = tables.map(getColumnNumbers);
    this.inputNumbers = [];
    const taken = types.map(() => 0);
    const count = (kinds ?? tombstone ?? []).length;
    const values = new Array(count);
    for (let row = 0; row < count; row++) {
      const kind = kinds ? (kinds[row] as number) & 0x7f : 0;
      if (tombstone?.[row]) continue;
      const index = (taken[kind] as number)++;
      values[row] = (tables[kind] as ArrayLike<unknown>)[index];
      if (numbersByKind[kind]) this.inputNumbers[row] = numbersByKind[kind][index];
    }
    return values;
  }

  fail(error: unknown): void {
    this.failures.push({ row: this.row, message: explain(error) });
  }

  takeFailures(): Failure[] {
    // The last row is complete, so its numbers must not affect what is written next, such as accumulators.
    this.inputNumbers = [];
    return this.failures.splice(0);
  }

  takeOutputs(): Outputs {
    const rows = new Uint32Array(this.rows);
    const extra = this.envelopes.size > 0 ? this.takeEnvelopes() : undefined;
    this.rows.length = 0;
    return { records: { values: pack(this.writers), extra }, rows, failures: this.takeFailures() };
  }

  private takeEnvelopes(): Records["extra"] {
    const names = new Set(Array.from(this.envelopes.values()).flatMap(Object.keys));
    const columns = Array.from(names, (name) => {
      const writer = (EXTRA[name] as Type<unknown>).writer();
      for (let index = 0; index < this.rows.length; index++) writer.put(this.envelopes.get(index)?.[name]);
      return { name, cells: pack([writer]) };
    });
    this.envelopes.clear();
    return columns;
  }

  private need(isDeclared: boolean | undefined, what: string): void {
    if (!isDeclared) throw new TypeError(`the function must declare ${what}`);
  }

  private read(name: string): unknown {
    return (this.extra[name] ?? this.need(false, `"${name}" in \`reads\``))?.[this.row];
  }

  private copy(envelope: Envelope & { tombstone?: 1 }): Record<string, unknown> {
    const given = Object.entries(envelope).filter(([, cell]) => cell !== undefined);
    for (const [name, cell] of given) {
      this.need(this.declared.writes?.includes(name as never), `"${name}" in \`writes\``);
      EXTRA[name]?.check(cell);
    }
    const headers = envelope.headers && new Map(Array.from(envelope.headers, ([name, cell]) => [name, cell.slice()]));
    return Object.fromEntries(given.map(([name, cell]) => [name, name === "headers" ? headers : cell]));
  }

  private note(cells: Record<string, unknown> | undefined): void {
    if (cells) this.envelopes.set(this.rows.length, cells);
    this.rows.push(this.row);
  }

  private changeTimer(clock: Clock, at: Timestamp, cancel: boolean): void {
    this.need(this.declared.timer !== undefined, "a `timer` handler");
    timestamp.check(at);
    this.timers.push({ row: this.row, kind: clock === "wall" ? 2 : 1, at: at.unixMicros, cancel });
  }
}
