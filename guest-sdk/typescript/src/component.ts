// The component's exports. Only a build imports this, since only there does `eddyInterpreter` exist.

import { type Events, Opened, type Reply } from "./calls.ts";
import { Chain } from "./chain.ts";
import { explain, places, type Records } from "./context.ts";
import { type Declared, describe, functionsOf } from "./manifest.ts";
import type { Column } from "./table.ts";
import { stringify } from "./type.ts";

/** What a bundle shares with builder/interpreter.ts, which evaluates it. */
export interface Interpreter {
  entries: ConstructorParameters<typeof Opened>[2];
  log(level: string, message: string): void;
  /** For each line of the bundle, the author's `file:line`. */
  locations: string[];
  formatError(error: unknown): string;
  /** The implementations of the component's interfaces, by name. */
  exports: Record<string, object>;
}

declare const eddyInterpreter: Interpreter;
const { entries, log } = eddyInterpreter;
// This module is evaluated before the author's, whose exceptions can therefore be located.
for (const location of eddyInterpreter.locations) places.push(location);
eddyInterpreter.formatError = explain;

let declared = new Map<string, Declared>();
let manifest = "";
const opened: Opened[] = [];
/** By the handles of a loop's functions, and the index of its control handler. */
const chains = new Map<string, Chain>();
const at = (handle: number): Opened => opened[handle] as Opened;

export function load(plugin: object): void {
  eddyInterpreter.exports = { functions, convert, trigger, process, chain, lookup, aggregate };
  declared = functionsOf(plugin);
  manifest = describe(declared);
  const show = (part: unknown): string =>
    typeof part === "object" && !(part instanceof Error) ? stringify(part) : String(part);
  for (const name of ["debug", "log", "info", "warn", "error"] as const) {
    console[name] = (...parts: unknown[]): void => log(name === "log" ? "info" : name, parts.map(show).join(" "));
  }
}

export const functions = {
  describe: () => manifest,
  open: (name: string, config: Uint8Array) =>
    opened.push(new Opened(declared.get(name) as Declared, config, entries)) - 1,
};

export const convert = { run: (handle: number, input: Records) => at(handle).convert(input) };

export const trigger = { test: (handle: number, input: Records) => at(handle).test(input) };

export const process = {
  run: (handle: number, input: Events) => at(handle).process(input),
  broadcast: (handle: number, handler: number, shared: Uint8Array, controls: Records) =>
    at(handle).broadcast(handler, shared, controls),
  setShared: (handle: number, shared: Uint8Array) => at(handle).setShared(shared),
};

interface LoopHandles {
  process: number;
  trigger?: number;
  convert?: number;
  handler: number;
  maxControls: number;
}

export const chain = {
  run(loop: LoopHandles, input: Events) {
    const key = [loop.process, loop.trigger, loop.convert, loop.handler].join();
    const [trigger, convert] = [opened[loop.trigger ?? -1], opened[loop.convert ?? -1]];
    const chain = chains.get(key) ?? new Chain({ process: at(loop.process), trigger, convert, handler: loop.handler });
    chains.set(key, chain);
    return chain.run(input, loop.maxControls);
  },
};

export const lookup = {
  start: (handle: number, input: Records) => at(handle).lookUp(input),
  resume: (handle: number, input: Records, replies: Reply[]) => at(handle).lookUp(input, replies),
};

export const aggregate = {
  add: (handle: number, input: Records, slots: Uint32Array, before: Column) => at(handle).add(input, slots, before),
  merge: (handle: number, earlier: Column, later: Column) => at(handle).merge(earlier, later),
  finish: (handle: number, accumulators: Records) => at(handle).finish(accumulators),
};
