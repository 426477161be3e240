import { Opened } from "../src/calls.ts";
import { functionsOf } from "../src/manifest.ts";
import { MemoryHost } from "../src/memory.ts";
import { type Column, pack } from "../src/table.ts";
import { readTable, type Type } from "../src/type.ts";

export function column<T>(type: Type<T>, values: T[]): Column {
  const writer = type.writer();
  for (const value of values) writer.put(value);
  return pack([writer]);
}

export const valuesOf = <T>(type: Type<T>, { data }: Column): T[] => Array.from(readTable(type, data));
export const open = (declared: object, host = new MemoryHost()): Opened =>
  new Opened(functionsOf({ declared }).get("declared") as never, Buffer.of(), host);
