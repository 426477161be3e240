// The builder of types, which authors know as `t`.

import { evaluateSource, Fragments } from "./fragments.ts";
import { pack, type Table, type Writer } from "./table.ts";
import {
  assertType,
  define,
  type Infer,
  mapItems,
  mapped,
  readTable,
  string,
  type Type,
  throwTypeMismatch,
  u8,
  u32,
} from "./type.ts";

export { listState, mapState, setState } from "./collections.ts";
export { bool, bytes, date, decimal, f64, i32, i64, json, string, timestamp, u8, u32, u64 } from "./type.ts";

// biome-ignore lint/suspicious/noExplicitAny: a Type both takes and gives its values, so no other bound fits all.
export type Fields = Record<string, Type<any>>;
export type Values<F extends Fields> = { -readonly [Name in keyof F]: Infer<F[Name]> };

/** A list or an option: how many items each value has, and then all the items. */
function sequence<T, Item>(
  schema: unknown,
  [counter, item]: [Type<number>, Type<Item>],
  itemsOf: (value: T) => Item[],
  from: (items: Item[]) => T,
  plain: (items: unknown[]) => unknown,
): Type<T> {
  const check = (value: T): void => void mapItems(itemsOf(value), item.check);
  const read = (table: Table, count: number): T[] => {
    const counts = counter.read(table, count);
    let total = 0;
    for (let row = 0; row < count; row++) total += counts[row] as number;
    const items = mapItems(item.read(table, total), (inner) => inner);
    let end = 0;
    return mapItems(counts, (length) => {
      end += length;
      return from(items.slice(end - length, end));
    });
  };
  const writer = (): Writer<T> => {
    const [counts, items] = [counter.writer(), item.writer()];
    return {
      put(value) {
        check(value);
        const inner = itemsOf(value);
        counts.put(inner.length);
        mapItems(inner, items.put);
      },
      take(buffers) {
        const count = counts.take(buffers);
        items.take(buffers);
        return count;
      },
    };
  };
  const clone = (value: T): T => from(mapItems(itemsOf(value), item.clone));
  return define({ schema, check, clone, read, writer, plain: (value) => plain(itemsOf(value).map(item.plain)) });
}

/** A value or `null`, which is also what a missing field gives. */
export function option<T>(inner: Type<T>): Type<T | null> {
  assertType(inner, "t.option");
  const itemsOf = (value: T | null): T[] => (value === null || value === undefined ? [] : [value]);
  const first = <Item>(items: Item[]): Item | null => items[0] ?? null;
  return sequence({ option: inner.schema }, [u8, inner], itemsOf, first, first);
}

export function list<T>(item: Type<T>): Type<T[]> {
  assertType(item, "t.list");
  const itemsOf = (value: T[]): T[] => (Array.isArray(value) ? value : throwTypeMismatch(value, "an array"));
  const whole = <Item>(items: Item[]): Item[] => items;
  return sequence({ list: item.schema }, [u32, item], itemsOf, whole, whole);
}

/** A `Map`, since an object would put keys that look like numbers first, and has some of its own. */
export function map<T>(value: Type<T>): Type<Map<string, T>> {
  return mapped(
    { map: value.schema },
    list(struct("Entry", { key: string, value })),
    (all: Map<string, T>) =>
      all instanceof Map ? Array.from(all, ([key, value]) => ({ key, value })) : throwTypeMismatch(all, "a Map"),
    (entries) => new Map(entries.map(({ key, value }) => [key, value as T])),
    (all) => Object.fromEntries(Array.from(all, ([key, inner]) => [key, value.plain(inner)])),
  );
}

/** One of some strings. */
export function choice<const Name extends string>(name: string, names: readonly Name[]): Type<Name> {
  const schema = { enum: { name, variants: names.map((name) => ({ name })) } };
  const indexOf = (value: Name): number =>
    names.includes(value) ? names.indexOf(value) : throwTypeMismatch(value, `one of ${names.join(", ")}`);
  return mapped(schema, u32, indexOf, (index) => names[index] as Name);
}

/** Its loops are generated for its fields, which makes them several times faster in an interpreter. */
export function struct<F extends Fields>(name: string, fields: F): Type<Values<F>> {
  const [names, types] = [Object.keys(fields), Object.values(fields)];
  for (const [field, type] of Object.entries(fields)) assertType(type, `${name}.${field}`);
  const code = new Fragments("field", { struct: { name, fields } });
  const source = `return {
    check(value) { ${code.formatLoad("value")} },
    clone(value) { ${code.formatLoad("value")} return ${code.formatClone()}; },
    read(table, count) {
      ${code.formatRead("count")}
      var values = new Array(count);
      for (var row = 0; row < count; row++) values[row] = ${code.formatInput()};
      return values;
    },
    writer() {
      ${code.formatWriter()}
      return {
        put(value) { ${code.formatLoad("value")} ${code.formatPut()} },
        take(buffers) { ${code.formatTake()} return takenCount; },
      };
    },
  }`;
  const generated: Pick<Type<Values<F>>, "check" | "clone" | "read" | "writer"> = evaluateSource(source, code.scope);
  const described = Object.entries(fields).map(([name, type]) => ({
    name,
    type: type.schema,
    default: type.fallback && type.plain(type.fallback.value),
  }));
  const plain = (value: Values<F>): unknown =>
    Object.fromEntries(Object.entries(fields).map(([name, type]) => [name, type.plain(value[name])]));
  const type = define({
    schema: { struct: { name, fields: described } },
    struct: { name, fields },
    plain,
    ...generated,
  });
  const initial = (): Values<F> => {
    // Through a table, which copies the defaults and refuses a field that has none.
    const defaults = type.writer();
    defaults.put(Object.fromEntries(names.map((name, i) => [name, types[i]?.fallback?.value])) as Values<F>);
    return readTable(type, pack([defaults]).data)[0] as Values<F>;
  };
  return define({ ...type, initial });
}
