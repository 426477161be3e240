"""The functions that ../conformance/README.md lists."""

import logging
import random
import string
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Self

from eddy_sdk import (
    U64,
    Clock,
    Headers,
    Json,
    Key,
    Keyed,
    ListState,
    MapState,
    Named,
    Now,
    Port,
    Precision,
    Reply,
    Request,
    SetState,
    Shared,
    Time,
    Timed,
    Timer,
    Timers,
    Tombstone,
    Window,
    WithHeaders,
    aggregate,
    broadcast,
    control,
    convert,
    keep_fields,
    lookup,
    named_input,
    process,
    trigger,
)


@dataclass
class Item:
    id: str
    n: int

    def check(self) -> None:
        if self.id == "error":
            raise ValueError(f"refused {self.n}")
        if self.id == "panic":
            raise SystemExit(f"gave up at {self.n}")
        while self.id == "spin":
            pass
        if self.id == "log":
            logging.warning("saw %d", self.n)


@dataclass
class Point:
    x: float
    y: float


class Color(Enum):
    RED = "red"
    GREEN = "green"


@dataclass
class Everything:
    flag: bool
    signed: int
    unsigned: U64
    number: float
    text: str
    blob: bytes
    at: datetime
    any: Json
    maybe: str | None
    numbers: Annotated[list[int], Named("list")]
    map: dict[str, float]
    points: list[Point]
    color: Color
    type: str = "plain"


@convert
def echo(everything: Everything) -> Everything:
    """Gives its input back."""
    return everything


@convert
def upper(text: str) -> str:
    return text.translate(str.maketrans(string.ascii_lowercase, string.ascii_uppercase))


@convert
def reverse(data: bytes) -> bytes:
    return data[::-1]


@convert
def wrap(value: Json) -> Json:
    return {"got": value}


@dataclass
class Sample:
    now: datetime
    elapsed_millis: float
    random: str


# Created during the build.
GENERATOR = random.Random()


@convert
def sample_environment(_: Json) -> Sample:
    start = time.monotonic()
    time.sleep(0.03)
    return Sample(datetime.now(UTC), (time.monotonic() - start) * 1000, str(GENERATOR.random()))


@convert
def words(text: str) -> Iterator[str]:
    yield from filter(None, text.split(" "))


@convert
def scale(item: Item, *, factor: int, offset: int = 0) -> Item:
    return Item(item.id, item.n * factor + offset)


class Negative(Port[str]):
    pass


@convert
def route(item: Item) -> Item | Negative | None:
    if item.n < 0:
        return Negative(item.id)
    return item if item.n > 0 else None


@convert
def rekey(item: Item) -> Keyed[Item]:
    return Keyed(item.id, item)


@convert
def stamp(item: Item, headers: Headers) -> Timed[WithHeaders[Item]]:
    return Timed(datetime.fromtimestamp(item.n, UTC), WithHeaders(headers | {"item": item.id.encode()}, item))


@dataclass
class Seen:
    key: str
    time: datetime | None
    header: str | None


@convert
def inspect(_: Item, key: Key, time: Time | None, headers: Headers) -> Seen:
    return Seen(key, time, headers["item"].decode() if "item" in headers else None)


@convert
def bury(item: Item) -> Item | Tombstone:
    return Tombstone() if item.n < 0 else item


@convert
def exhume(item: Item | Tombstone) -> str:
    return "tombstone" if isinstance(item, Tombstone) else item.id


@convert
def misbehave(item: Item) -> Item:
    item.check()
    return item


@trigger
def at_least(item: Item, *, limit: int) -> bool:
    item.check()
    return item.n >= limit


@dataclass
class Sum:
    key: str
    sum: int


@dataclass
class Bonus:
    amount: int = 0


@process
@dataclass
class Total:
    sum: int = 0

    def record(self, item: Item, key: Key, bonus: Shared[Bonus]) -> Sum:
        self.sum += item.n
        item.check()
        return Sum(key, self.sum + bonus.amount)

    @control
    def set(self, item: Item) -> None:
        self.sum = item.n

    @control
    def flush(self, _: Item, key: Key) -> Sum:
        total, self.sum = self.sum, 0
        return Sum(key, total)

    @staticmethod
    @broadcast
    def bonus(item: Item, bonus: Shared[Bonus]) -> None:
        bonus.amount += item.n
        item.check()


@dataclass
class Rang:
    key: str
    at: datetime
    wall: bool


@process
@dataclass
class Alarm:
    due: datetime | None = None

    def record(self, item: Item, time: Time | None, now: Now, timers: Timers, *, wall: bool = False) -> None:
        clock, start = (Clock.WALL, now) if wall else (Clock.EVENT, time)
        if start is None:
            raise ValueError("no time")
        if self.due:
            timers.cancel(clock, self.due)
        self.due = start + timedelta(milliseconds=item.n)
        timers.set(clock, self.due)

    def timer(self, timer: Timer, key: Key) -> Rang:
        self.due = None
        return Rang(key, timer.at, timer.clock is Clock.WALL)


@process
@dataclass
class Bounce:
    digest: int = 0

    def record(self, item: Item) -> Iterator[Item]:
        yield self.control(item)
        if item.n % 10 == 0:
            yield Item("digest", -self.digest)

    def control(self, item: Item) -> Item:
        self.digest = (self.digest * 31 + item.n) % 1_000_003
        item.check()
        return item


@convert
def divide(item: Item, key: Key) -> list[Item]:
    item.check()
    return [Item(key, item.n // 2), Item("error" if item.n == 77 else item.id, item.n // 4)]


@dataclass
class Command:
    op: str
    id: str = ""
    n: int = 0


@dataclass
class Listing:
    values: list[str]


def format_value(value: object) -> str:
    return "none" if value is None else str(int(value) if isinstance(value, bool) else value)


@process
@dataclass
class Catalog:
    def record(
        self,
        command: Command,
        counts: MapState[str, int],
        points: MapState[tuple[str, int], Point],
        seen: SetState[int],
        history: ListState[str],
    ) -> Listing:
        name, n = command.id, command.n
        values: list[object] = []
        match command.op:
            case "add":
                counts[name] = counts.get(name, 0) + n
                # `x` is modified in place.
                points.setdefault((name, n), Point(0.0, 0.5)).x = n
                values = [counts[name], seen.add_if_absent(n)]
                history.append(name)
                Item(name, n).check()
            case "remove":
                values = [counts.pop(name, None) is not None, n in seen]
                seen.discard(n)
            case "get":
                values = [counts.get(name), n in seen, history[n] if 0 <= n < len(history) else None]
            case "count":
                values = [len(counts), len(points), len(seen), len(history)]
            case "dump":
                values += [f"{key}={count}" for key, count in counts.items()]
                values += [f"{key[0]}/{key[1]}={int(point.x)}" for key, point in points.items()]
                values += [*seen, *history]
            case "range":
                values = [*seen.range(n, n + 10), *seen.range(n, n + 10, reverse=True)]
            case "push_front":
                history.appendleft(name)
            case "pop":
                values = [history.popleft() if history else None, history.pop() if history else None]
            case "fill":
                seen.update(range(n))
                values = [sum(seen), sum(reversed(seen))]
            case "clear":
                for collection in counts, points, seen, history:
                    collection.clear()
        return Listing(list(map(format_value, values)))


@process
@dataclass
class Visit:
    def record(self, item: Item, visited: SetState[int]) -> Item | None:
        return self.control(item, visited) and Item(item.id, item.n + len(visited))

    def control(self, item: Item, visited: SetState[int]) -> Item | None:
        is_new = visited.add_if_absent(item.n)
        item.check()
        return item if is_new else None


@dataclass
class Page:
    label: str
    next: str | None


@dataclass
class Fetched:
    id: str
    label: str
    hops: U64


@lookup
@dataclass
class Fetch:
    hops: U64 = 0

    def request(self, item: Item) -> Request | Fetched:
        item.check()
        return Fetched(item.id, "skipped", 0) if item.id == "skip" else self._ask(item.id)

    def reply(self, item: Item, page: Page | None) -> Request | Fetched:
        if page and page.next is not None:
            return self._ask(page.next)
        return Fetched(item.id, page.label if page else "missing", self.hops)

    def timeout(self, item: Item) -> Fetched:
        return Fetched(item.id, "timeout", self.hops)

    def failure(self, item: Item, cause: str) -> Fetched:
        return Fetched(item.id, "failure" if cause else "failure with no cause", self.hops)

    def _ask(self, name: str) -> Request:
        self.hops += 1
        return Request.get("/items", name)


@dataclass
class Posted:
    status: U64
    header: str | None
    body: str


@lookup
@dataclass
class Post:
    def request(self, item: Item) -> Request:
        return Request.http("POST", "/echo", query={"id": item.id}, headers={"x-n": str(item.n)}, body=item.id)

    def reply(self, _: Item, reply: Reply[str]) -> Posted:
        return Posted(reply.status, reply.headers.get("x-echo"), reply.body)


@lookup
@dataclass
class Cached:
    def request(self, item: Item) -> Request:
        return Request.redis("GET", item.id)

    def reply(self, _: Item, answer: str | None) -> str:
        return "missing" if answer is None else answer


@lookup
@dataclass
class Query:
    def request(self, item: Item) -> Request:
        return Request.sql(item.id, None if item.n < 0 else item.n)

    def reply(self, _: Item, answer: Json) -> Json:
        return answer


@dataclass
class Collected:
    key: str
    start: datetime | None
    end: datetime | None
    sum: int
    ids: list[str]


@aggregate
@dataclass
class Collect:
    sum: int = 0
    ids: list[str] = field(default_factory=list)

    def add(self, item: Item) -> None:
        self.sum += item.n
        self.ids.append(item.id)
        item.check()

    def merge(self, later: Self) -> None:
        self.sum += later.sum
        self.ids += later.ids

    def finish(self, key: Key, window: Window | None) -> Collected:
        start, end = (window.start, window.end) if window else (None, None)
        return Collected(key, start, end, self.sum, self.ids)


Money = Annotated[Decimal, Precision(6, 2)]
Wide = Annotated[Decimal, Precision(38, 10)]


@dataclass(kw_only=True)
class Amounts:
    large: Wide
    day: date
    small: Money = Decimal("1.5")
    due: date = date(2000, 2, 29)
    maybe: Money | None
    days: list[date]
    rates: dict[str, Money]


@convert
def accrue(amounts: Amounts, *, fee: Wide, earliest: date) -> Amounts:
    amounts.large += fee
    amounts.day += timedelta(days=1)
    amounts.due = max(amounts.due, earliest)
    return amounts


@dataclass
class Charge:
    amount: Money
    day: date


@dataclass
class Payment:
    paid: Money
    at: datetime


@dataclass
class Balance:
    balance: Money
    day_total: Decimal | None


@process
@keep_fields
@dataclass
class Account:
    balance: Money = Decimal(0)
    last_day: date | None = None

    def record(self, charge: Charge, day_totals: MapState[date, Decimal]) -> Balance:
        day_totals[charge.day] = day_total = day_totals.get(charge.day, Decimal(0)) + charge.amount
        self.balance += charge.amount
        self.last_day = charge.day
        return Balance(self.balance, day_total)

    @named_input
    def payment(self, payment: Payment, timers: Timers) -> None:
        self.balance -= payment.paid
        timers.set(Clock.EVENT, payment.at + timedelta(seconds=5))

    @named_input
    def inquiry(self, _: Item) -> Balance:
        return Balance(self.balance, None)

    def control(self, _: Balance) -> Balance:
        self.balance = Decimal(0)
        return Balance(self.balance, None)

    def timer(self, _: Timer) -> Balance:
        return Balance(self.balance, None)


@dataclass
class Note:
    note: str
    n: int


@convert
@keep_fields
def annotate(item: Item) -> list[Note]:
    item.check()
    return [Note(item.id, n) for n in range(item.n)]


@lookup
@keep_fields
@dataclass
class AddPage:
    def request(self, item: Item) -> Request:
        return Request.get("/items", item.id)

    def reply(self, _: Item, page: Page) -> Page:
        return page
