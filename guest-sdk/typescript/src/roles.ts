// How authors declare functions. A declaration keeps its handlers, so tests can call them as they are.

import type { Collections, CollectionTypes } from "./collections.ts";
import type { Request } from "./request.ts";
import { type Fields, struct, type Values } from "./t.ts";
import type { Timestamp } from "./timestamp.ts";
import type { Infer, Type } from "./type.ts";

export type Headers = Map<string, Uint8Array>;
export type Clock = "event" | "wall";

export interface Timer {
  clock: Clock;
  at: Timestamp;
}

export interface Window {
  start: Timestamp;
  end: Timestamp;
}

/** What a function may list in `reads`, to find it in its context. */
export interface Readable {
  key: string;
  time: Timestamp | null;
  headers: Headers;
  /** The wall clock, for a process. */
  now: Timestamp;
  /** A tombstone then arrives as `undefined`. */
  tombstone: boolean;
}

/** An output inherits what is left out. The function must list the rest in `writes`. */
export interface Envelope {
  key?: string;
  time?: Timestamp;
  headers?: Headers;
}

type Read = keyof Readable;
type None = Record<never, never>;
type Input<I, R> = "tombstone" extends R ? I | undefined : I;
/** A handler returns one output, or nothing. */
// biome-ignore lint/suspicious/noConfusingVoidType: a handler need not have a return statement.
type Gives<O> = NoInfer<O> | void;

export type Context<C extends Fields, R extends Read> = { readonly config: Values<C> } & Readonly<Pick<Readable, R>>;

export interface Emitter<O, P extends Fields> {
  emit(value: O, envelope?: Envelope): void;
  emitTo<Port extends keyof P>(port: Port, value: Infer<P[Port]>, envelope?: Envelope): void;
  emitTombstone(envelope?: Envelope): void;
}

export interface ProcessContext<Shared, Types extends CollectionTypes> {
  /** The key's per-entry state. */
  readonly collections: Collections<Types>;
  readonly shared: Readonly<Shared>;
  /** A key has at most one timer for each clock and time. */
  setTimer(clock: Clock, at: Timestamp): void;
  cancelTimer(clock: Clock, at: Timestamp): void;
}

export interface Asker<Memo> {
  /** Travels with each request, so that a chain can carry what it has learnt. */
  readonly memo: Memo;
  /** Of the HTTP reply. */
  readonly status: number;
  readonly replyHeaders: Map<string, string>;
}

interface Takes<I, C extends Fields, R extends Read> {
  /** `eddy plugin inspect` shows it. */
  doc?: string;
  input: Type<I>;
  config?: C;
  reads?: R[];
}

interface Emits<O, P extends Fields> {
  output?: Type<O>;
  /** Named outputs. `cold` is wired as `NODE.cold`. */
  ports?: P;
  writes?: (keyof Envelope | "tombstone")[];
}

interface KeepsFields {
  /** The host merges each output that is a struct into its input record. */
  keepFields?: boolean;
}

type Full<O, C extends Fields, R extends Read, P extends Fields> = NoInfer<Context<C, R> & Emitter<O, P>>;

export interface Convert<I, O, C extends Fields, R extends Read, P extends Fields>
  extends Takes<I, C, R>,
    Emits<O, P>,
    KeepsFields {
  run(record: Input<I, R>, context: Full<O, C, R, P>): Gives<O>;
}

export interface Trigger<I, C extends Fields, R extends Read> extends Takes<I, C, R> {
  test(record: Input<I, R>, context: NoInfer<Context<C, R>>): boolean;
}

type KeyedHandlers<ValueTypes, S, O, R, HandlerContext> = {
  [Name in keyof ValueTypes]: {
    input: Type<ValueTypes[Name]>;
    run(state: S, value: Input<ValueTypes[Name], R>, context: HandlerContext): Gives<O>;
  };
};

export interface Process<
  I,
  S,
  O,
  C extends Fields,
  R extends Read,
  P extends Fields,
  Shared,
  Controls,
  Broadcasts,
  Types extends CollectionTypes,
  Inputs,
> extends Takes<I, C, R>,
    Emits<O, P>,
    KeepsFields {
  /** One key's state: a struct whose fields all have defaults. By default it has no fields. */
  state?: Type<S>;
  /** One key's maps, sets and lists, which are read and written one entry at a time. */
  collections?: Types;
  /** The state that all keys read, likewise. */
  shared?: Type<Shared>;
  record(state: S, record: Input<I, R>, context: Full<O, C, R, P> & NoInfer<ProcessContext<Shared, Types>>): Gives<O>;
  timer?(state: S, timer: Timer, context: Full<O, C, R, P> & NoInfer<ProcessContext<Shared, Types>>): Gives<O>;
  /** Further inputs, each with its own type of record. */
  inputs?: KeyedHandlers<Inputs, S, O, R, Full<O, C, R, P> & NoInfer<ProcessContext<Shared, Types>>>;
  controls?: KeyedHandlers<Controls, S, O, R, Full<O, C, R, P> & NoInfer<ProcessContext<Shared, Types>>>;
  broadcasts?: {
    [Name in keyof Broadcasts]: {
      input: Type<Broadcasts[Name]>;
      run(shared: Shared, control: Input<Broadcasts[Name], R>, context: NoInfer<Context<C, R>>): void;
    };
  };
}

export interface Lookup<I, Answer, O, C extends Fields, R extends Read, P extends Fields, Memo>
  extends Takes<I, C, R>,
    Emits<O, P>,
    KeepsFields {
  answer: Type<Answer>;
  /** A struct whose fields all have defaults. */
  memo?: Type<Memo>;
  request(record: Input<I, R>, context: Full<O, C, R, P> & Asker<Memo>): Gives<O | Request>;
  reply(record: Input<I, R>, answer: Answer, context: Full<O, C, R, P> & Asker<Memo>): Gives<O | Request>;
  /** HTTP 404, a Redis nil or no SQL row. Without a fallback, the record fails. */
  missing?(record: Input<I, R>, context: Full<O, C, R, P> & Asker<Memo>): Gives<O | Request>;
  timeout?(record: Input<I, R>, context: Full<O, C, R, P> & Asker<Memo>): Gives<O | Request>;
  failure?(record: Input<I, R>, cause: string, context: Full<O, C, R, P> & Asker<Memo>): Gives<O | Request>;
}

export interface Aggregate<I, S, O, C extends Fields, R extends Read, P extends Fields>
  extends Takes<I, C, R>,
    Emits<O, P> {
  /** The accumulator: a struct whose fields all have defaults. */
  state: Type<S>;
  add(state: S, record: Input<I, R>, context: NoInfer<Context<C, R>>): void;
  merge(state: S, later: S, context: NoInfer<Context<C, never>>): void;
  /** A count window has no bounds. */
  finish(state: S, context: Full<O, C, "key", P> & { readonly window: Window | null }): Gives<O>;
}

export type Role = "convert" | "trigger" | "process" | "lookup" | "aggregate";

/** Each declaration's role. */
export const roles = new WeakMap<object, Role>();
/** The call stack that created each declaration, which locates an error in it. */
export const declarationStacks = new WeakMap<object, string | undefined>();

function mark<Declared extends object>(role: Role, declared: Declared): Declared {
  if (typeof declared !== "object") throw new TypeError(`${role} takes an object, as in \`${role}({ input, ... })\``);
  roles.set(declared, role);
  declarationStacks.set(declared, new Error().stack);
  return declared;
}

/** A record gives zero or more records. */
export function convert<I, O = never, C extends Fields = None, R extends Read = never, P extends Fields = None>(
  declared: Convert<I, O, C, R, P>,
): Convert<I, O, C, R, P> {
  return mark("convert", declared);
}

/** A record gives yes or no. */
export function trigger<I, C extends Fields = None, R extends Read = never>(
  declared: Trigger<I, C, R>,
): Trigger<I, C, R> {
  return mark("trigger", declared);
}

/** Records, controls and timers update a state for each key. */
export function process<
  I,
  S = None,
  O = never,
  C extends Fields = None,
  R extends Read = never,
  P extends Fields = None,
  Shared = undefined,
  Controls = None,
  Broadcasts = None,
  Types extends CollectionTypes = None,
  Inputs = None,
>(
  declared: Process<I, S, O, C, R, P, Shared, Controls, Broadcasts, Types, Inputs>,
): typeof declared & { state: Type<S> } {
  return mark("process", Object.assign(declared, { state: declared.state ?? (struct("State", {}) as Type<S>) }));
}

/** A record asks a service. */
export function lookup<
  I,
  Answer,
  O = never,
  C extends Fields = None,
  R extends Read = never,
  P extends Fields = None,
  Memo = undefined,
>(declared: Lookup<I, Answer, O, C, R, P, Memo>): typeof declared {
  return mark("lookup", declared);
}

/** Records fold into an accumulator for each key and window. */
export function aggregate<I, S, O = never, C extends Fields = None, R extends Read = never, P extends Fields = None>(
  declared: Aggregate<I, S, O, C, R, P>,
): typeof declared {
  return mark("aggregate", declared);
}
