// Per-entry state: a map, a set and a list for each key, which are read and written one entry at a time.

import { createKeyCodec, createValueCodec } from "./binary.ts";
import { type EntryHost, type Layout, NO_BYTES, type Range, Store } from "./store.ts";
import { i64, type Type } from "./type.ts";

abstract class Collection<K, V> {
  constructor(protected readonly store: Store<K, V>) {}

  clear(): void {
    this.store.clear();
  }
}

abstract class KeyedCollection<K, V> extends Collection<K, V> {
  get size(): number {
    return this.store.countEntries();
  }

  has(key: K): boolean {
    return this.store.has(key);
  }

  /** Returns true if the entry existed. */
  delete(key: K): boolean {
    return this.store.remove(key);
  }

  keys(range: Range<K> = {}): IterableIterator<K> {
    return this.store.scanKeys(range);
  }
}

/** As a `Map`, but keys are compared by value and iterate in order. A value may be modified in place. */
export class MapState<K, V> extends KeyedCollection<K, V> {
  get(key: K): V | undefined {
    return this.store.get(key);
  }

  /** Returns the value of `key`, which is first set to `defaultValue` if it has none. */
  getOrInsert(key: K, defaultValue: V): V {
    const value = this.store.get(key);
    if (value !== undefined) return value;
    this.store.put(key, defaultValue);
    return defaultValue;
  }

  set(key: K, value: V): this {
    this.store.put(key, value);
    return this;
  }

  values(range: Range<K> = {}): IterableIterator<V> {
    return this.store.scanValues(range);
  }

  entries(range: Range<K> = {}): IterableIterator<[K, V]> {
    return this.store.scanEntries(range);
  }

  [Symbol.iterator](): IterableIterator<[K, V]> {
    return this.entries();
  }
}

/** As a `Set`, but members are compared by value and iterate in order. */
export class SetState<K> extends KeyedCollection<K, null> {
  add(member: K): this {
    this.store.put(member, null);
    return this;
  }

  /** Returns true if `member` is new. This takes one call of the host, where `has` and `add` take two. */
  addIfAbsent(member: K): boolean {
    return this.store.put(member, null);
  }

  values(range: Range<K> = {}): IterableIterator<K> {
    return this.keys(range);
  }

  [Symbol.iterator](): IterableIterator<K> {
    return this.keys();
  }
}

/** As an array that grows and shrinks only at its ends. An item may be modified in place. */
export class ListState<V> extends Collection<bigint, V> {
  get length(): number {
    return this.store.countEntries();
  }

  /** A negative `index` counts from the end. */
  at(index: number): V | undefined {
    const position = this.findPosition(index);
    return position === undefined ? undefined : this.store.get(position);
  }

  set(index: number, item: V): void {
    const position = this.findPosition(index);
    if (position === undefined) throw new RangeError(`index ${index} is out of range for length ${this.length}`);
    this.store.put(position, item);
  }

  push(...items: V[]): void {
    let position = this.store.findFirstKey(true) ?? -1n;
    for (let index = 0; index < items.length; index++) this.store.put(++position, items[index] as V);
  }

  unshift(item: V): void {
    this.store.put((this.store.findFirstKey(false) ?? 1n) - 1n, item);
  }

  pop(): V | undefined {
    return this.removeEnd(true);
  }

  shift(): V | undefined {
    return this.removeEnd(false);
  }

  values({ reverse = false } = {}): IterableIterator<V> {
    return this.store.scanValues({ reverse });
  }

  [Symbol.iterator](): IterableIterator<V> {
    return this.values();
  }

  private removeEnd(isLast: boolean): V | undefined {
    const position = this.store.findFirstKey(isLast);
    if (position === undefined) return undefined;
    const item = this.store.get(position);
    this.store.remove(position);
    return item;
  }

  private findPosition(index: number): bigint | undefined {
    const { length } = this;
    if (!(index >= -length && index < length)) return undefined;
    // The length may count items that have expired.
    return (this.store.findFirstKey(false) ?? 0n) + BigInt(index < 0 ? index + length : index);
  }
}

/** Declares a collection of type `C`. Make one with `t.mapState`, `t.setState` or `t.listState`. */
export interface CollectionType<C> {
  readonly kind: "map" | "set" | "list";
  readonly key?: Type<unknown>;
  readonly value?: Type<unknown>;
  readonly layout: Layout<unknown, unknown>;
  readonly class: new (store: never) => C;
}

export type CollectionTypes = Record<string, CollectionType<unknown>>;
export type Collections<Types extends CollectionTypes> = {
  readonly [Name in keyof Types]: InstanceType<Types[Name]["class"]>;
};

function isMutable(schema: unknown): boolean {
  if (typeof schema === "string") return schema === "json" || schema === "bytes";
  const { option } = schema as { option?: unknown };
  return option ? isMutable(option) : !("enum" in (schema as object));
}

function createLayout(key: Type<unknown>, value?: Type<unknown>): Layout<unknown, unknown> {
  return {
    key: createKeyCodec(key),
    value: value ? createValueCodec(value) : { encode: () => NO_BYTES, decode: () => null },
    isMutable: value !== undefined && isMutable(value.schema),
  };
}

/** For a process function's `collections`. */
export function mapState<K, V>(key: Type<K>, value: Type<V>): CollectionType<MapState<K, V>> {
  return { kind: "map", key, value, layout: createLayout(key, value), class: MapState };
}

export function setState<K>(key: Type<K>): CollectionType<SetState<K>> {
  return { kind: "set", key, layout: createLayout(key), class: SetState };
}

export function listState<V>(value: Type<V>): CollectionType<ListState<V>> {
  return { kind: "list", value, layout: createLayout(i64, value), class: ListState };
}

/** `context` has the current row. */
export function openCollections(types: CollectionTypes, host: EntryHost, context: { readonly row: number }) {
  const collections: Record<string, unknown> = {};
  const stores = Object.entries(types).map(([name, type], index) => {
    const store = new Store(host, context, name, index, type.layout);
    collections[name] = new type.class(store as never);
    return store;
  });
  return { collections, mutableStores: stores.filter((_, index) => Object.values(types)[index]?.layout.isMutable) };
}
