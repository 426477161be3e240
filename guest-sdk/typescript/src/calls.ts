// Each role's loop over a batch. wit/plugin.wit says what the calls mean.

import { openCollections } from "./collections.ts";
import { Context, type Failure, type Outputs, type Records, type TimerChange } from "./context.ts";
import { type Declared, readOne } from "./manifest.ts";
import { Request } from "./request.ts";
import type { EntryHost, Store } from "./store.ts";
import { type Column, pack, type Writer } from "./table.ts";
import type { Timestamp } from "./timestamp.ts";
import { decode, readTable, type Type, timestamp } from "./type.ts";

export interface Events {
  records: Records;
  kinds: Uint8Array;
  slots: Uint32Array;
  states: Column;
}

export interface Changes {
  outputs: Outputs;
  states: Column;
  stateRows: Uint32Array;
  timers: TimerChange[];
}

export interface Reply {
  outcome: "found" | "missing" | "timed-out" | "failed";
  status: number;
  headers: [string, string][];
  body: Uint8Array;
  memo: Uint8Array;
}

export interface Actions {
  outputs: Outputs;
  requests: object[];
}

export interface Folded {
  accumulators: Column;
  failures: Failure[];
}

export type Handler = (state: unknown, value: unknown, context: never) => unknown;

export const REPORT = 0x80;
export const FIRST_CONTROL = 3;

function writeOne(type: Type<unknown>, value: unknown): Uint8Array {
  const writer = type.writer();
  writer.put(value);
  return pack([writer]).data;
}

/** Wraps `handler` so that the entry values that it modifies in place are saved when it returns. */
function addWriteBack(handler: Handler, stores: Store<unknown, unknown>[]): Handler {
  return (state, value, context) => {
    try {
      const output = handler(state, value, context);
      for (let index = 0; index < stores.length; index++) stores[index]?.writeModifiedValues();
      return output;
    } finally {
      for (let index = 0; index < stores.length; index++) stores[index]?.releaseValues();
    }
  };
}

/** A function, opened for one node. */
export class Opened {
  readonly context: Context;
  /** By kind of row. */
  readonly types: Type<unknown>[];
  readonly handlers: Handler[];
  readonly states: Writer<unknown>;

  constructor(
    readonly declared: Declared,
    config: Uint8Array,
    host: EntryHost,
  ) {
    const { input, record, timer, controls = {}, broadcasts = {}, inputs = {}, state, shared } = declared;
    const ring = (clock: "event" | "wall"): { input: Type<unknown>; run: Handler } => ({
      input: timestamp as Type<unknown>,
      run: (state, at, context) => timer?.(state, { clock, at: at as Timestamp }, context),
    });
    const kinds = [{ input, run: record }, ring("event"), ring("wall")];
    kinds.push(...Object.values(controls), ...Object.values(broadcasts), ...Object.values(inputs));
    this.types = kinds.map((kind) => kind.input);
    this.states = state?.writer();
    this.context = new Context(declared, config);
    this.context.shared = shared?.initial?.();
    const { collections, mutableStores } = openCollections(declared.collections ?? {}, host, this.context);
    this.context.collections = collections;
    this.handlers = kinds.map(({ run }) => (mutableStores.length > 0 ? addWriteBack(run, mutableStores) : run));
  }

  convert(records: Records): Outputs {
    const { context, declared } = this;
    const values = context.begin(records, [declared.input]);
    this.each(values.length, (row) => declared.run(values[row], context as never));
    return context.takeOutputs();
  }

  test(records: Records): { fired: Uint32Array; failures: Failure[] } {
    const { context, declared } = this;
    const values = context.begin(records, [declared.input]);
    const fired: number[] = [];
    for (let row = 0, count = values.length; row < count; row++) {
      context.row = row;
      try {
        if (declared.test(values[row], context as never)) fired.push(row);
      } catch (error) {
        context.fail(error);
      }
    }
    return { fired: new Uint32Array(fired), failures: context.takeFailures() };
  }

  process({ records, kinds, slots, states: before }: Events): Changes {
    const { context, handlers } = this;
    const { put, rows } = context;
    const values = context.begin(records, this.types, kinds);
    const states = readTable(this.declared.state, before.data);
    const report = this.states.put;
    const reported: number[] = [];
    for (let row = 0, count = kinds.length; row < count; row++) {
      context.row = row;
      try {
        const kind = kinds[row] as number;
        const state = states[slots[row] as number];
        const output = (handlers[kind & ~REPORT] as Handler)(state, values[row], context as never);
        if (output !== undefined) {
          put(output);
          rows.push(row);
        }
        if (kind >= REPORT) {
          report(state);
          reported.push(row);
        }
      } catch (error) {
        context.fail(error);
      }
    }
    return this.takeChanges(reported);
  }

  takeChanges(reportedRows: number[]): Changes {
    const { context } = this;
    const [outputs, stateRows] = [context.takeOutputs(), new Uint32Array(reportedRows)];
    return { outputs, states: pack([this.states]), stateRows, timers: context.timers.splice(0) };
  }

  setShared(shared: Uint8Array): void {
    this.context.shared = readOne(this.declared.shared as Type<unknown>, shared);
  }

  broadcast(handler: number, before: Uint8Array, records: Records): { shared: Uint8Array; failures: Failure[] } {
    const { context } = this;
    const [type, run] = [this.declared.shared as Type<unknown>, this.handlers[FIRST_CONTROL + handler] as Handler];
    const shared = readOne(type, before);
    const values = context.begin(records, [this.types[FIRST_CONTROL + handler] as Type<unknown>]);
    this.each(values.length, (row) => {
      run(shared, values[row], context as never);
      if (row === values.length - 1) type.check(shared);
    });
    const failures = context.takeFailures();
    return { shared: failures.length > 0 ? new Uint8Array() : writeOne(type, shared), failures };
  }

  /** Starts a lookup for each row or, with `replies`, resumes it. */
  lookUp(records: Records, replies?: Reply[]): Actions {
    const { context, declared } = this;
    const values = context.begin(records, [declared.input]);
    const requests: object[] = [];
    this.each(values.length, (row) => {
      const [reply, type] = [replies?.[row], declared.memo];
      context.memo = type && (reply ? readOne(type, reply.memo) : type.initial?.());
      const next = reply ? this.hear(values[row], reply) : declared.request(values[row], context as never);
      if (!(next instanceof Request)) return next;
      const memo = type ? writeOne(type, context.memo) : new Uint8Array();
      requests.push({ ...next, arguments: next.parameters, row, memo });
      return undefined;
    });
    return { outputs: context.takeOutputs(), requests };
  }

  add(records: Records, slots: Uint32Array, accumulators: Column): Folded {
    const { context, declared } = this;
    const values = context.begin(records, [declared.input]);
    const states = readTable(declared.state, accumulators.data);
    this.each(values.length, (row) => void declared.add(states[slots[row] as number], values[row], context as never));
    return this.fold(states, (slot) => Math.max(slots.lastIndexOf(slot), 0));
  }

  merge(earlier: Column, later: Column): Folded {
    const { context, declared } = this;
    const [states, others] = [readTable(declared.state, earlier.data), readTable(declared.state, later.data)];
    this.each(states.length, (row) => void declared.merge(states[row], others[row], context as never));
    return this.fold(states, (slot) => slot);
  }

  finish(records: Records): Outputs {
    const { context, declared } = this;
    const states = context.begin(records, [declared.state]);
    this.each(states.length, (row) => declared.finish(states[row], context as never));
    return context.takeOutputs();
  }

  /** Emits what `handle` returns for each row, and fails a row for which it throws. */
  private each(count: number, handle: (row: number) => unknown): void {
    const { context } = this;
    for (let row = 0; row < count; row++) {
      context.row = row;
      try {
        const output = handle(row);
        if (output !== undefined) {
          context.put(output);
          context.rows.push(row);
        }
      } catch (error) {
        context.fail(error);
      }
    }
  }

  private hear(record: unknown, { outcome, status, headers, body }: Reply): unknown {
    const { context, declared } = this;
    context.status = status;
    context.replyHeaders = new Map(headers);
    if (outcome === "found") return declared.reply(record, readOne(declared.answer, body), context as never);
    if (outcome === "timed-out") return declared.timeout?.(record, context as never);
    if (outcome === "failed") return declared.failure?.(record, decode(body), context as never);
    if (declared.missing) return declared.missing(record, context as never);
    throw new Error("the service has no answer for this record");
  }

  /** An accumulator that does not fit its type fails the last row that changed it. */
  private fold(states: ArrayLike<unknown>, lastRow: (slot: number) => number): Folded {
    const failures = this.context.takeFailures();
    for (let slot = 0; slot < states.length && failures.length === 0; slot++) {
      try {
        this.states.put(states[slot]);
      } catch (error) {
        failures.push({ row: lastRow(slot), message: String(error) });
      }
    }
    return { accumulators: pack([this.states]), failures };
  }
}
