// One collection's accesses to the import `entries`, with typed keys and values.

import type { Codec } from "./binary.ts";
import type { Column } from "./table.ts";

/** The interface `entries` of wit/plugin.wit. */
export interface EntryHost {
  get(row: number, collection: number, key: Uint8Array): Uint8Array | undefined;
  put(row: number, collection: number, key: Uint8Array, value: Uint8Array): boolean;
  remove(row: number, collection: number, key: Uint8Array): boolean;
  scan(
    row: number,
    collection: number,
    start: Uint8Array,
    end: Uint8Array | undefined,
    reverse: boolean,
    limit: number,
  ): { cells: Column; hasMore: boolean };
  count(row: number, collection: number): bigint;
  clear(row: number, collection: number): void;
}

/** The keys with `start <= key < end`. A bound that is left out is unbounded. */
export interface Range<K> {
  start?: K;
  end?: K;
  reverse?: boolean;
}

export interface Layout<K, V> {
  key: Codec<K>;
  value: Codec<V>;
  /** Whether a handler can modify a value in place. */
  isMutable: boolean;
}

/** Most scans end early, so pages start small and grow. */
const [MIN_PAGE_ENTRIES, MAX_PAGE_ENTRIES] = [8, 1024];
export const NO_BYTES = new Uint8Array();

/** A string with the same order and equality as `data`. */
export function toBinaryString(data: Uint8Array): string {
  // The count of arguments is limited.
  const chunkLength = 8192;
  if (data.length <= chunkLength) return String.fromCharCode.apply(null, data as never);
  const middle = data.length >>> 1;
  return toBinaryString(data.subarray(0, middle)) + toBinaryString(data.subarray(middle));
}

export class Store<K, V> {
  /** By key: each mutable value that the handler may hold, and the bytes that the host has for it. */
  private readonly tracked = new Map<string, { key: Uint8Array; value: V; storedData: string }>();
  // These tell a scan whether its page is stale.
  private writeCount = 0;
  private lastWrittenKey: string | undefined;
  private hasScanned = false;

  constructor(
    private readonly host: EntryHost,
    private readonly context: { readonly row: number },
    private readonly name: string,
    private readonly index: number,
    private readonly layout: Layout<K, V>,
  ) {}

  get(key: K): V | undefined {
    const encodedKey = this.encodeKey(key);
    const data = this.host.get(this.context.row, this.index, encodedKey);
    return data === undefined ? undefined : this.loadValue(encodedKey, data);
  }

  has(key: K): boolean {
    return this.host.get(this.context.row, this.index, this.encodeKey(key)) !== undefined;
  }

  /** Returns true if the entry is new. */
  put(key: K, value: V): boolean {
    const encodedKey = this.encodeKey(key);
    const data = this.encodeValue(value);
    this.recordWrite(encodedKey);
    if (this.layout.isMutable) this.trackValue(encodedKey, value, data);
    return this.host.put(this.context.row, this.index, encodedKey, data);
  }

  /** Returns true if the entry existed. */
  remove(key: K): boolean {
    const encodedKey = this.encodeKey(key);
    this.recordWrite(encodedKey);
    if (this.layout.isMutable) this.tracked.delete(toBinaryString(encodedKey));
    return this.host.remove(this.context.row, this.index, encodedKey);
  }

  countEntries(): number {
    return Number(this.host.count(this.context.row, this.index));
  }

  clear(): void {
    this.recordWrite(undefined);
    this.releaseValues();
    this.host.clear(this.context.row, this.index);
  }

  findFirstKey(reverse: boolean): K | undefined {
    const { data, ends } = this.host.scan(this.context.row, this.index, NO_BYTES, undefined, reverse, 1).cells;
    return ends.length > 0 ? this.layout.key.decode(data.subarray(0, ends[0] as number)) : undefined;
  }

  scanKeys(range: Range<K>): IterableIterator<K> {
    return this.scan(range, (key) => this.layout.key.decode(key));
  }

  scanValues(range: Range<K>): IterableIterator<V> {
    return this.scan(range, (key, data) => this.loadValue(key, data));
  }

  scanEntries(range: Range<K>): IterableIterator<[K, V]> {
    return this.scan(range, (key, data) => [this.layout.key.decode(key), this.loadValue(key, data)]);
  }

  writeModifiedValues(): void {
    if (this.tracked.size === 0) return;
    this.tracked.forEach(({ key, value, storedData }) => {
      const data = this.encodeValue(value);
      if (toBinaryString(data) !== storedData) this.host.put(this.context.row, this.index, key, data);
    });
  }

  releaseValues(): void {
    if (this.tracked.size > 0) this.tracked.clear();
  }

  private *scan<T>(range: Range<K>, decodeEntry: (key: Uint8Array, data: Uint8Array) => T): IterableIterator<T> {
    const { reverse = false } = range;
    this.hasScanned = true;
    let start = range.start === undefined ? NO_BYTES : this.encodeKey(range.start).slice();
    let end: Uint8Array | undefined = range.end === undefined ? undefined : this.encodeKey(range.end).slice();
    for (let limit = MIN_PAGE_ENTRIES; ; ) {
      let { cells, hasMore } = this.host.scan(this.context.row, this.index, start, end, reverse, limit);
      limit = Math.min(4 * limit, MAX_PAGE_ENTRIES);
      let key: Uint8Array = NO_BYTES;
      for (let index = 0, offset = 0; index < cells.ends.length; index += 2) {
        const keyEnd = cells.ends[index] as number;
        const { writeCount } = this;
        key = cells.data.subarray(offset, keyEnd);
        offset = cells.ends[index + 1] as number;
        yield decodeEntry(key, cells.data.subarray(keyEnd, offset));
        if (this.writeCount !== writeCount && !this.isOnlyWrite(writeCount, key)) {
          hasMore = true;
          limit = MIN_PAGE_ENTRIES;
          break;
        }
      }
      if (!hasMore) return;
      if (reverse) end = key;
      else {
        start = new Uint8Array(key.length + 1);
        start.set(key);
      }
    }
  }

  /** A write to a scan's current entry leaves the rest of its page valid. */
  private isOnlyWrite(earlierWriteCount: number, key: Uint8Array): boolean {
    return this.writeCount === earlierWriteCount + 1 && this.lastWrittenKey === toBinaryString(key);
  }

  private recordWrite(key: Uint8Array | undefined): void {
    this.writeCount++;
    if (this.hasScanned) this.lastWrittenKey = key && toBinaryString(key);
  }

  private loadValue(key: Uint8Array, data: Uint8Array): V {
    if (!this.layout.isMutable) return this.layout.value.decode(data);
    const entry = this.tracked.get(toBinaryString(key));
    return entry ? entry.value : this.trackValue(key, this.layout.value.decode(data), data);
  }

  private trackValue(key: Uint8Array, value: V, data: Uint8Array): V {
    this.tracked.set(toBinaryString(key), { key: key.slice(), value, storedData: toBinaryString(data) });
    return value;
  }

  private encodeKey(key: K): Uint8Array {
    try {
      return this.layout.key.encode(key);
    } catch (error) {
      throw this.createEncodingError("key", error);
    }
  }

  private encodeValue(value: V): Uint8Array {
    try {
      return this.layout.value.encode(value);
    } catch (error) {
      throw this.createEncodingError("value", error);
    }
  }

  private createEncodingError(part: string, cause: unknown): TypeError {
    const message = cause instanceof Error ? cause.message : cause;
    return new TypeError(`collection \`${this.name}\`: invalid ${part}: ${message}`);
  }
}
