// Declarations as the rest of the SDK sees them, with their types forgotten, and as the host is told of them.

import type { CollectionTypes } from "./collections.ts";
import {
  type Aggregate,
  type Convert,
  declarationStacks,
  type Lookup,
  type Process,
  type Role,
  roles,
  type Trigger,
} from "./roles.ts";
import { type Fields, struct } from "./t.ts";
import { assertType, readTable, stringify, type Type } from "./type.ts";

type Any = unknown;
type Handlers = Record<string, Any>;

/** It has only the members of its role. */
export type Declared = Omit<
  Convert<Any, Any, Fields, never, Fields> &
    Trigger<Any, Fields, never> &
    Process<Any, Any, Any, Fields, never, Fields, Any, Handlers, Handlers, CollectionTypes, Handlers> &
    Lookup<Any, Any, Any, Fields, never, Fields, Any> &
    Aggregate<Any, Any, Any, Fields, never, Fields>,
  "reads"
> & { reads?: string[] };

export const configOf = ({ config }: Declared): Type<Handlers> | undefined => config && struct("Config", config);

/** The main one first. */
export function outputsOf({ output, ports }: Declared): [string, Type<Any>][] {
  return Object.entries({ ...(output && { "": output }), ...ports });
}

export const readOne = <T>(type: Type<T>, table: Uint8Array): T => readTable(type, table)[0] as T;

function portOf(type: Type<never> | Type<Any> | undefined): object | undefined {
  if (type === undefined) return undefined;
  const plain = ({ string: "text", bytes: "bytes", json: "json" } as Record<string, string>)[String(type.schema)];
  return plain ? { encoding: plain } : { encoding: "postcard", schema: type.schema };
}

const snakeCase = (name: string): string => name.replace(/([a-z0-9])([A-Z])/g, "$1_$2").toLowerCase();

const REQUIRED: Record<Role, (keyof Declared)[]> = {
  convert: ["input", "run"],
  trigger: ["input", "test"],
  process: ["input", "record"],
  lookup: ["input", "answer", "request", "reply"],
  aggregate: ["input", "state", "add", "merge", "finish"],
};

/** The declarations among a module's exports, by the names that jobs use. */
export function functionsOf(plugin: object): Map<string, Declared> {
  const exported = Object.entries(plugin).filter(([, value]) => roles.has(value));
  const functions = new Map(exported.map(([name, declared]) => [snakeCase(name), declared as Declared]));
  if (functions.size === 0) throw new TypeError("the plugin exports no function, such as `convert({ ... })`");
  if (functions.size < exported.length) throw new TypeError("two functions have one name in snake case");
  for (const [name, declared] of functions) {
    try {
      validateDeclaration(name, declared);
    } catch (error) {
      throw Object.assign(error as Error, { stack: declarationStacks.get(declared) });
    }
  }
  return functions;
}

/** The build does not check types. */
function validateDeclaration(name: string, declared: Declared): void {
  // A misspelled type, such as `t.strng`, is undefined.
  for (const member of ["input", "output", "state", "shared", "answer", "memo"] as const) {
    if (member in declared) assertType(declared[member], `${name}.${member}`);
  }
  const missing = REQUIRED[roles.get(declared) as Role].find((member) => !declared[member]);
  if (missing) throw new TypeError(`\`${name}\` has no \`${missing}\`; add it to the declaration`);
  if (declared.collections && roles.get(declared) !== "process") {
    throw new TypeError(`\`${name}\` has \`collections\`, which only a process function may have`);
  }
  if (Object.values(declared).some((member) => member?.constructor?.name === "AsyncFunction")) {
    throw new TypeError(`\`${name}\` has an async handler; to ask a service, use a lookup`);
  }
  for (const member of ["config", "ports"] as const) {
    for (const [key, type] of Object.entries(declared[member] ?? {})) assertType(type, `${name}.${member}.${key}`);
  }
  for (const member of ["controls", "broadcasts", "inputs"] as const) {
    for (const [key, handler] of Object.entries(declared[member] ?? {})) {
      assertType(handler.input, `${name}.${member}.${key}.input`);
    }
  }
}

export function describe(functions: Map<string, Declared>): string {
  const handlers = (all: Record<string, { input: Type<Any> }> = {}, flags = {}): object[] =>
    Object.entries(all).map(([name, { input }]) => ({ name: snakeCase(name), port: portOf(input), ...flags }));
  const described = Array.from(functions, ([name, declared]) => ({
    name,
    role: roles.get(declared),
    columnar: true,
    // ComponentizeJS never frees a call's arguments.
    max_growth: 32 << 20,
    doc: declared.doc,
    input: portOf(declared.input),
    config: portOf(configOf(declared) as Type<Any> | undefined),
    outputs: outputsOf(declared).map(([name, type]) => ({ name: snakeCase(name), port: portOf(type) })),
    reads: declared.reads,
    writes: declared.writes,
    state: portOf(declared.state),
    shared: portOf(declared.shared),
    collections: Object.entries(declared.collections ?? {}).map(([name, { kind, key, value }]) => ({
      name: snakeCase(name),
      kind,
      key: key?.schema,
      value: portOf(value),
    })),
    controls: [
      ...handlers(declared.controls),
      ...handlers(declared.broadcasts, { broadcast: true }),
      ...handlers(declared.inputs, { input: true }),
    ],
    keep_fields: declared.keepFields,
    timers: declared.timer !== undefined,
    reply: portOf(declared.answer),
    handles: (["timeout", "failure"] as const).filter((fallback) => declared[fallback]),
  }));
  return stringify({ functions: described });
}
