// The functions that ../conformance/README.md lists.

import {
  aggregate,
  convert,
  Decimal,
  type Infer,
  lookup,
  PlainDate,
  process,
  Request,
  type SetState,
  Timestamp,
  t,
  trigger,
} from "eddy-sdk";

const Item = t.struct("Item", { id: t.string, n: t.i64 });
type Item = Infer<typeof Item>;

function check({ id, n }: Item): void {
  if (id === "error") throw new Error(`refused ${n}`);
  if (id === "panic") throw new RangeError(`gave up at ${n}`);
  while (id === "spin") {}
  if (id === "log") console.warn("saw", n);
}

const Point = t.struct("Point", { x: t.f64, y: t.f64 });
const Everything = t.struct("Everything", {
  flag: t.bool,
  signed: t.i64,
  unsigned: t.u64,
  number: t.f64,
  text: t.string,
  blob: t.bytes,
  at: t.timestamp,
  any: t.json,
  maybe: t.option(t.string),
  list: t.list(t.i64),
  map: t.map(t.f64),
  points: t.list(Point),
  color: t.choice("Color", ["red", "green"]),
  type: t.string.default("plain"),
});

export const echo = convert({ doc: "Gives its input back.", input: Everything, output: Everything, run: (all) => all });

export const upper = convert({
  input: t.string,
  output: t.string,
  run: (text) => text.replace(/[a-z]+/g, (letters) => letters.toUpperCase()),
});

export const reverse = convert({ input: t.bytes, output: t.bytes, run: (data) => data.reverse() });

export const wrap = convert({ input: t.json, output: t.json, run: (got) => ({ got }) });

export const sampleEnvironment = convert({
  input: t.json,
  output: t.struct("Sample", { now: t.timestamp, elapsed_millis: t.f64, random: t.string }),
  run() {
    const [start, deadline] = [performance.now(), Date.now() + 31];
    while (Date.now() < deadline);
    const now = Timestamp.fromDate(new Date());
    return { now, elapsed_millis: performance.now() - start, random: String(Math.random()) };
  },
});

export const words = convert({
  input: t.string,
  output: t.string,
  run(text, { emit }) {
    for (const word of text.split(" ")) if (word) emit(word);
  },
});

export const scale = convert({
  input: Item,
  output: Item,
  config: { factor: t.i64, offset: t.i64.default(0n) },
  run: ({ id, n }, { config }) => ({ id, n: n * config.factor + config.offset }),
});

export const route = convert({
  input: Item,
  output: Item,
  ports: { negative: t.string },
  run(item, { emit, emitTo }) {
    if (item.n > 0n) emit(item);
    if (item.n < 0n) emitTo("negative", item.id);
  },
});

export const rekey = convert({
  input: Item,
  output: Item,
  writes: ["key"],
  run: (item, { emit }) => emit(item, { key: item.id }),
});

export const stamp = convert({
  input: Item,
  output: Item,
  reads: ["headers"],
  writes: ["time", "headers"],
  run(item, { emit, headers }) {
    headers.set("item", new TextEncoder().encode(item.id));
    emit(item, { time: new Timestamp(item.n * 1_000_000n), headers });
  },
});

export const inspect = convert({
  input: Item,
  output: t.struct("Seen", { key: t.string, time: t.option(t.timestamp), header: t.option(t.string) }),
  reads: ["key", "time", "headers"],
  run(_, { key, time, headers }) {
    const header = headers.get("item");
    return { key, time, header: header ? new TextDecoder().decode(header) : null };
  },
});

export const bury = convert({
  input: Item,
  output: Item,
  writes: ["tombstone"],
  run: (item, { emitTombstone }) => (item.n < 0n ? emitTombstone() : item),
});

export const exhume = convert({
  input: Item,
  output: t.string,
  reads: ["tombstone"],
  run: (item) => item?.id ?? "tombstone",
});

export const misbehave = convert({
  input: Item,
  output: Item,
  run(item) {
    check(item);
    return item;
  },
});

export const atLeast = trigger({
  input: Item,
  config: { limit: t.i64 },
  test(item, { config }) {
    check(item);
    return item.n >= config.limit;
  },
});

function absorbItem(state: { digest: bigint }, item: Item): Item {
  state.digest = (state.digest * 31n + item.n) % 1_000_003n;
  check(item);
  return item;
}

export const bounce = process({
  input: Item,
  output: Item,
  state: t.struct("Bounce", { digest: t.i64.default(0n) }),
  record(state, item, { emit }) {
    emit(absorbItem(state, item));
    return item.n % 10n === 0n ? { id: "digest", n: -state.digest } : undefined;
  },
  controls: { control: { input: Item, run: absorbItem } },
});

export const divide = convert({
  input: Item,
  output: Item,
  reads: ["key"],
  run(item, { emit, key }) {
    check(item);
    emit({ id: key, n: item.n >> 1n });
    return { id: item.n === 77n ? "error" : item.id, n: item.n >> 2n };
  },
});

const formatValue = (value: unknown): string => String(typeof value === "boolean" ? Number(value) : (value ?? "none"));
const createListing = (values: unknown[] = []) => ({ values: values.map(formatValue) });

function sumMembers(members: Iterable<bigint>): bigint {
  let sum = 0n;
  for (const member of members) sum += member;
  return sum;
}

export const catalog = process({
  input: t.struct("Command", { op: t.string, id: t.string.default(""), n: t.i64.default(0n) }),
  output: t.struct("Listing", { values: t.list(t.string) }),
  collections: {
    counts: t.mapState(t.string, t.i64),
    points: t.mapState(t.struct("Tuple", { 0: t.string, 1: t.i64 }), Point),
    seen: t.setState(t.i64),
    history: t.listState(t.string),
  },
  record(_, { op, id, n }, { collections: { counts, points, seen, history } }) {
    switch (op) {
      case "add": {
        counts.set(id, (counts.get(id) ?? 0n) + n);
        // `x` is modified in place.
        points.getOrInsert([id, n], { x: 0, y: 0.5 }).x = Number(n);
        const isNew = seen.addIfAbsent(n);
        history.push(id);
        check({ id, n });
        return createListing([counts.get(id), isNew]);
      }
      case "remove":
        return createListing([counts.delete(id), seen.delete(n)]);
      case "get":
        return createListing([counts.get(id), seen.has(n), n < 0n ? undefined : history.at(Number(n))]);
      case "count":
        return createListing([counts.size, points.size, seen.size, history.length]);
      case "dump":
        return createListing([
          ...Array.from(counts, ([key, count]) => `${key}=${count}`),
          ...Array.from(points, ([key, { x }]) => `${key[0]}/${key[1]}=${x}`),
          ...seen,
          ...history,
        ]);
      case "range":
        return createListing([false, true].flatMap((reverse) => [...seen.values({ start: n, end: n + 10n, reverse })]));
      case "push_front":
        history.unshift(id);
        break;
      case "pop":
        return createListing([history.shift(), history.pop()]);
      case "fill":
        for (let member = 0n; member < n; member++) seen.add(member);
        return createListing([sumMembers(seen), sumMembers(seen.values({ reverse: true }))]);
      case "clear":
        for (const collection of [counts, points, seen, history]) collection.clear();
    }
    return createListing();
  },
});

function visitItem(visited: SetState<bigint>, item: Item): boolean {
  const isNew = visited.addIfAbsent(item.n);
  check(item);
  return isNew;
}

export const visit = process({
  input: Item,
  output: Item,
  collections: { visited: t.setState(t.i64) },
  record: (_, item, { collections: { visited } }) =>
    visitItem(visited, item) ? { id: item.id, n: item.n + BigInt(visited.size) } : undefined,
  controls: {
    control: {
      input: Item,
      run: (_, item, { collections }) => (visitItem(collections.visited, item) ? item : undefined),
    },
  },
});

export const total = process({
  input: Item,
  output: t.struct("Sum", { key: t.string, sum: t.i64 }),
  state: t.struct("Total", { sum: t.i64.default(0n) }),
  shared: t.struct("Bonus", { amount: t.i64.default(0n) }),
  reads: ["key"],
  record(state, item, { key, shared }) {
    state.sum += item.n;
    check(item);
    return { key, sum: state.sum + shared.amount };
  },
  controls: {
    set: {
      input: Item,
      run(state, item) {
        state.sum = item.n;
      },
    },
    flush: {
      input: Item,
      run(state, _, { key, emit }) {
        emit({ key, sum: state.sum });
        state.sum = 0n;
      },
    },
  },
  broadcasts: {
    bonus: {
      input: Item,
      run(shared, item) {
        shared.amount += item.n;
        check(item);
      },
    },
  },
});

export const alarm = process({
  input: Item,
  output: t.struct("Rang", { key: t.string, at: t.timestamp, wall: t.bool }),
  state: t.struct("Alarm", { due: t.option(t.timestamp).default(null) }),
  config: { wall: t.bool.default(false) },
  reads: ["key", "time", "now"],
  record(state, item, { config, time, now, setTimer, cancelTimer }) {
    const [clock, start] = config.wall ? (["wall", now] as const) : (["event", time] as const);
    if (!start) throw new Error("no time");
    if (state.due) cancelTimer(clock, state.due);
    state.due = start.plusMillis(Number(item.n));
    setTimer(clock, state.due);
  },
  timer(state, { clock, at }, { key }) {
    state.due = null;
    return { key, at, wall: clock === "wall" };
  },
});

function ask(name: string, memo: { hops: bigint }): Request {
  memo.hops++;
  return Request.get("/items", { segments: [name] });
}

export const fetch = lookup({
  input: Item,
  answer: t.struct("Page", { label: t.string, next: t.option(t.string) }),
  output: t.struct("Fetched", { id: t.string, label: t.string, hops: t.u64 }),
  memo: t.struct("Fetch", { hops: t.u64.default(0n) }),
  request(item, { memo }) {
    check(item);
    return item.id === "skip" ? { id: item.id, label: "skipped", ...memo } : ask(item.id, memo);
  },
  reply: ({ id }, { label, next }, { memo }) => (next === null ? { id, label, ...memo } : ask(next, memo)),
  missing: ({ id }, { memo }) => ({ id, label: "missing", ...memo }),
  timeout: ({ id }, { memo }) => ({ id, label: "timeout", ...memo }),
  failure: ({ id }, cause, { memo }) => ({ id, label: cause ? "failure" : "failure with no cause", ...memo }),
});

export const post = lookup({
  input: Item,
  answer: t.string,
  output: t.struct("Posted", { status: t.u64, header: t.option(t.string), body: t.string }),
  request: ({ id, n }) => Request.http("POST", "/echo", { query: { id }, headers: { "x-n": `${n}` }, body: id }),
  reply: (_, body, { status, replyHeaders }) => ({
    status: BigInt(status),
    header: replyHeaders.get("x-echo") ?? null,
    body,
  }),
});

export const cached = lookup({
  input: Item,
  answer: t.string,
  output: t.string,
  request: ({ id }) => Request.redis("GET", id),
  reply: (_, answer) => answer,
  missing: () => "missing",
});

export const query = lookup({
  input: Item,
  answer: t.json,
  output: t.json,
  request: ({ id, n }) => Request.sql(id, n < 0n ? null : n),
  reply: (_, answer) => answer,
});

export const collect = aggregate({
  input: Item,
  state: t.struct("Collect", { sum: t.i64.default(0n), ids: t.list(t.string).default([]) }),
  output: t.struct("Collected", {
    key: t.string,
    start: t.option(t.timestamp),
    end: t.option(t.timestamp),
    sum: t.i64,
    ids: t.list(t.string),
  }),
  add(state, item) {
    state.sum += item.n;
    state.ids.push(item.id);
    check(item);
  },
  merge(state, later) {
    state.sum += later.sum;
    state.ids = state.ids.concat(later.ids);
  },
  finish: (state, { key, window }) => ({ key, start: window?.start ?? null, end: window?.end ?? null, ...state }),
});

const [Money, Wide, DayTotal] = [t.decimal(6, 2), t.decimal(38, 10), t.decimal(18, 3)];
const ZERO = Decimal.from(0);
const Amounts = t.struct("Amounts", {
  large: Wide,
  day: t.date,
  small: Money.default(Decimal.from("1.5")),
  due: t.date.default(PlainDate.from("2000-02-29")),
  maybe: t.option(Money),
  days: t.list(t.date),
  rates: t.map(Money),
});

export const accrue = convert({
  input: Amounts,
  output: Amounts,
  config: { fee: Wide, earliest: t.date },
  run: (amounts, { config: { fee, earliest } }) => ({
    ...amounts,
    large: amounts.large.plus(fee),
    day: amounts.day.plusDays(1),
    due: amounts.due.unixDays < earliest.unixDays ? earliest : amounts.due,
  }),
});

const Balance = t.struct("Balance", { balance: Money, day_total: t.option(DayTotal) });

export const account = process({
  input: t.struct("Charge", { amount: Money, day: t.date }),
  output: Balance,
  keepFields: true,
  state: t.struct("Account", { balance: Money.default(ZERO), last_day: t.option(t.date).default(null) }),
  collections: { dayTotals: t.mapState(t.date, DayTotal) },
  record(state, { amount, day }, { collections: { dayTotals } }) {
    const dayTotal = (dayTotals.get(day) ?? ZERO).plus(amount);
    dayTotals.set(day, dayTotal);
    state.balance = state.balance.plus(amount);
    state.last_day = day;
    return { balance: state.balance, day_total: dayTotal };
  },
  inputs: {
    payment: {
      input: t.struct("Payment", { paid: Money, at: t.timestamp }),
      run(state, { paid, at }, { setTimer }) {
        state.balance = state.balance.minus(paid);
        setTimer("event", at.plusMillis(5000));
      },
    },
    inquiry: { input: Item, run: ({ balance }) => ({ balance, day_total: null }) },
  },
  controls: {
    control: {
      input: Balance,
      run(state) {
        state.balance = ZERO;
        return { balance: ZERO, day_total: null };
      },
    },
  },
  timer: ({ balance }) => ({ balance, day_total: null }),
});

export const annotate = convert({
  input: Item,
  output: t.struct("Note", { note: t.string, n: t.i64 }),
  keepFields: true,
  run(item, { emit }) {
    check(item);
    for (let n = 0n; n < item.n; n++) emit({ note: item.id, n });
  },
});

export const addPage = lookup({
  input: Item,
  answer: fetch.answer,
  output: fetch.answer,
  keepFields: true,
  request: ({ id }) => Request.get("/items", { segments: [id] }),
  reply: (_, page) => page,
});
