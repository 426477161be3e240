// Per-entry state in memory, for unit tests.

import { type Collections, type CollectionTypes, openCollections } from "./collections.ts";
import { type EntryHost, toBinaryString } from "./store.ts";

/** The collections of one key. */
export class MemoryHost implements EntryHost {
  private readonly collections: Map<string, [key: Uint8Array, value: Uint8Array]>[] = [];

  get(_row: number, collection: number, key: Uint8Array): Uint8Array | undefined {
    return this.getEntries(collection).get(toBinaryString(key))?.[1];
  }

  put(row: number, collection: number, key: Uint8Array, value: Uint8Array): boolean {
    const isNew = !this.remove(row, collection, key);
    this.getEntries(collection).set(toBinaryString(key), [key.slice(), value.slice()]);
    return isNew;
  }

  remove(_row: number, collection: number, key: Uint8Array): boolean {
    return this.getEntries(collection).delete(toBinaryString(key));
  }

  scan(
    _row: number,
    collection: number,
    start: Uint8Array,
    end: Uint8Array | undefined,
    reverse: boolean,
    limit: number,
  ) {
    const [entries, lower, upper] = [this.getEntries(collection), toBinaryString(start), end && toBinaryString(end)];
    const keys = Array.from(entries.keys()).filter((key) => lower <= key && (upper === undefined || key < upper));
    keys.sort();
    const cells = (reverse ? keys.reverse() : keys).slice(0, limit).flatMap((key) => entries.get(key) ?? []);
    const data = new Uint8Array(cells.reduce((length, cell) => length + cell.length, 0));
    let offset = 0;
    const ends = Uint32Array.from(cells, (cell) => {
      data.set(cell, offset);
      offset += cell.length;
      return offset;
    });
    return { cells: { data, ends }, hasMore: keys.length > limit };
  }

  count(_row: number, collection: number): bigint {
    return BigInt(this.getEntries(collection).size);
  }

  clear(_row: number, collection: number): void {
    this.getEntries(collection).clear();
  }

  private getEntries(collection: number) {
    this.collections[collection] ??= new Map();
    return this.collections[collection];
  }
}

/** Returns empty collections for one key of a process function, to pass to its handlers in a unit test. */
export function createCollections<Types extends CollectionTypes>(declared: {
  collections?: Types;
}): Collections<Types> {
  return openCollections(declared.collections ?? {}, new MemoryHost(), { row: 0 }).collections as Collections<Types>;
}
