"""The five roles: what each puts in the manifest, and its loop over a batch."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from itertools import count, repeat
from types import NoneType
from typing import Any, get_args, get_origin

from . import _hints, _marks
from ._codecs import TIMESTAMP, Codec, Dataclass, Number, Struct, codec_of, port_of
from ._diagnostics import locate_errors
from ._handler import EXTRA, Call, Handler, Needs, Scope
from ._request import Reply, Request
from ._sink import Sink
from ._types import Clock, Timer

REPORT = 0x80
FIRST_CONTROL = 3
_KIND = bytes(kind & ~REPORT for kind in range(256))

#: A table for each port, and the extra tables by name.
Batch = tuple[Sequence[bytes], Iterable[tuple[str, bytes]]]


class Function:
    """One of a plugin's functions. `open` gives a copy that is ready to run."""

    scope: Scope
    calls: dict[str, Call]

    def __init__(self, target: Any) -> None:
        self.target, self.needs = target, Needs()
        self.name = _hints.snake_case(target.__name__) if isinstance(target, type) else target.__name__
        self.handlers: dict[str, tuple[Handler, Codec | None]] = {}
        self.manifest: dict[str, Any] = {}
        self.input = self.read_handlers()
        if self.needs.collections and not isinstance(self, Process):
            raise TypeError(f"`{next(iter(self.needs.collections))}` is per-entry state, which only a @process has")
        self.config = Struct("Config", self.needs.config, self.needs.defaults)

    def read_handlers(self) -> Codec:
        """Returns the codec of its input."""
        raise NotImplementedError

    def add_handler(self, name: str | None, given: int = 1, emits: bool = True) -> tuple[Handler, Codec]:
        handler = Handler(self.target, name, self.needs, given, emits)
        record = handler.record(self.needs)
        self.handlers[name or ""] = handler, record
        return handler, record

    def describe(self) -> dict[str, Any]:
        needs, doc = self.needs, self.target.__doc__
        # A dataclass with no docstring is given its signature for one.
        is_documented = doc and not doc.startswith(f"{self.target.__name__}(")
        return self.manifest | {
            "name": self.name,
            "role": type(self).__name__.lower(),
            "columnar": True,
            # The bindings of componentize-py leak some of the bytes that cross them.
            "max_growth": 16 << 20,
            "doc": inspect.cleandoc(doc) if is_documented else None,
            "input": port_of(self.input),
            "config": port_of(self.config) if needs.config else None,
            "outputs": [{"name": name, "port": port_of(codec)} for name, codec in needs.outputs.ports.items()],
            "reads": sorted(needs.reads),
            "writes": sorted(needs.outputs.writes),
            "shared": needs.shared and port_of(needs.shared),
            "timers": needs.timers,
            "keep_fields": self.target in _marks.field_keeping_targets,
        }

    def open(self, config: bytes) -> "Function":
        opened, needs = copy(self), self.needs
        settings = dict(zip(needs.config, self.config.read_one(config), strict=True)) if config else {}
        opened.scope = scope = Scope(settings, Sink(needs.outputs))
        for index, (name, declaration) in enumerate(needs.collections.items()):
            scope.collections[name] = declaration.open(index, scope.transaction)
        opened.calls = {name: handler.bind(scope, record, needs) for name, (handler, record) in self.handlers.items()}
        if isinstance(needs.shared, Dataclass):
            scope.shared = needs.shared.cls()
        return opened

    def read_extra(self, tables: Iterable[tuple[str, bytes]]) -> None:
        for name, table in tables:
            self.scope.extra[name] = EXTRA[name].read_table(table)

    def read(self, batch: Batch, codecs: Sequence[Codec], kinds: bytes = b"") -> Iterable[Any]:
        """Each row's cell."""
        tables, extra = batch
        self.read_extra(extra)
        tombstones = self.scope.extra.get("tombstone", ())
        if not any(tables[1:]) and not any(tombstones):
            return codecs[0].read_table(tables[0])
        ports = [iter(codec.read_table(table)) for codec, table in zip(codecs, tables, strict=True)]
        sources: Iterator[Any] = map(ports.__getitem__, kinds.translate(_KIND) or bytes(len(tombstones)))
        if not any(tombstones):
            return map(next, sources)
        return [None if is_absent else next(port) for port, is_absent in zip(sources, tombstones, strict=True)]

    def each(self, call: Call, cells: Iterable[Any], states: Iterable[Any]) -> None:
        for row, (cell, state) in enumerate(zip(cells, states, strict=False)):
            try:
                call(state, cell, row)
            except BaseException as error:
                self.scope.sink.fail(row, error)


class Convert(Function):
    def read_handlers(self) -> Codec:
        return self.add_handler(None)[1]

    def run(self, batch: Batch) -> None:
        self.each(self.calls[""], self.read(batch, [self.input]), repeat(None))


class Trigger(Function):
    def read_handlers(self) -> Codec:
        return self.add_handler(None, emits=False)[1]

    def test(self, batch: Batch) -> list[int]:
        call, fired = self.calls[""], []
        for row, cell in enumerate(self.read(batch, [self.input])):
            try:
                if call(None, cell, row):
                    fired.append(row)
            except BaseException as error:
                self.scope.sink.fail(row, error)
        return fired


class Stateful(Function):
    def __init__(self, target: Any) -> None:
        if not dataclasses.is_dataclass(target):
            raise TypeError("it must be a @dataclass")
        self.state = Dataclass(target, ())
        for field in self.state.schema["struct"]["fields"]:
            if "default" not in field:
                with locate_errors(target, field["name"]):
                    raise TypeError(f"the field `{field['name']}` needs a default")
        self._thaw_states: Callable[[Sequence[Any]], list[Any]] = eval(
            f"lambda cells: [{Handler.format_thaw(self.state)} for cell in cells]",
            {"make": self.state.constructor, "thaw": self.state.thaw},
        )
        super().__init__(target)

    def read_states(self, table: bytes) -> list[Any]:
        return self._thaw_states(self.state.read_table(table))

    def write_states(self, cells: list[Any], rows: list[int]) -> tuple[bytes, list[int]]:
        """A state that does not fit fails its row, and is left out."""
        try:
            return self.state.write_table(cells), rows
        except Exception:

            def write(indexes: list[int]) -> bytes:
                return self.state.write_table([cells[index] for index in indexes])

            sound = self.scope.sink.sift(rows, write, "the state")
            return write(sound), [rows[index] for index in sound]


class Process(Stateful):
    def read_handlers(self) -> Codec:
        record = self.add_handler("record")[1]
        self.kinds, self.codecs, controls = ["record"], [record], []
        timer = Handler(self.target, "timer", self.needs) if hasattr(self.target, "timer") else None
        if self.needs.timers and not timer:
            raise TypeError("it sets timers, so it needs a `timer` method")
        for clock in Clock:
            self.kinds.append(clock.name)
            self.codecs.append(_timer_codec(clock))
            self.handlers |= {clock.name: (timer, self.codecs[-1])} if timer else {}
        for name, method in inspect.getmembers(self.target, inspect.isfunction):
            is_input = method in _marks.named_inputs
            if name == "control" or method in _marks.controls or is_input:
                is_broadcast = _marks.controls.get(method, False)
                handler, codec = self.add_handler(name, emits=not is_broadcast)
                if is_broadcast and handler.takes_state:
                    raise TypeError(f"`{name}` has no key, so it must be a @staticmethod")
                if is_broadcast and handler.has_collections:
                    raise TypeError(f"`{name}` has no key, so it cannot take per-entry state")
                self.kinds.append(name)
                self.codecs.append(codec)
                controls.append({"name": name, "port": port_of(codec), "broadcast": is_broadcast, "input": is_input})
        # The bindings of componentize-py convert a `list<u32>` item by item.
        self.manifest = {"state": port_of(self.state), "controls": controls, "packed_indices": True}
        self.manifest["collections"] = [declaration.describe() for declaration in self.needs.collections.values()]
        return record

    def run(self, batch: Batch, kinds: bytes, slots: Sequence[int], table: bytes) -> tuple[bytes, list[int]]:
        """Returns the reported states, and their rows."""
        calls: list[Any] = [self.calls.get(name) for name in self.kinds]
        cells, states, freeze = self.read(batch, self.codecs, kinds), self.read_states(table), self.state.freeze
        reports, rows = [], []
        for row, kind, slot, cell in zip(count(), kinds, slots, cells, strict=False):
            try:
                state = states[slot]
                if kind < REPORT:
                    calls[kind](state, cell, row)
                else:
                    calls[kind - REPORT](state, cell, row)
                    reports.append(freeze(state))
                    rows.append(row)
            except BaseException as error:
                self.scope.sink.fail(row, error)
        return self.write_states(reports, rows)

    def take_timers(self) -> list[tuple[int, int, int, bool]]:
        changes = []
        for row, timers in self.scope.timers:
            try:
                changes += [(row, t.clock.value, TIMESTAMP.freeze(t.at), cancels) for t, cancels in timers.changes]
            except Exception as error:
                self.scope.sink.fail(row, error)
        self.scope.timers.clear()
        return changes

    def set_shared(self, table: bytes) -> None:
        assert self.needs.shared
        self.scope.shared = self.needs.shared.read_one(table)

    def broadcast(self, handler: int, shared: bytes, batch: Batch) -> bytes:
        assert self.needs.shared
        kind, current = FIRST_CONTROL + handler, self.scope.shared
        self.set_shared(shared)
        self.each(self.calls[self.kinds[kind]], self.read(batch, [self.codecs[kind]]), repeat(None))
        changed, self.scope.shared = self.scope.shared, current
        return b"" if self.scope.sink.failures else self.needs.shared.write_one(changed)


def _timer_codec(clock: Clock) -> Codec:
    return Number("timestamp", "q", thaw=lambda micros: Timer(clock, TIMESTAMP.thaw(micros)))


class Lookup(Stateful):
    def read_handlers(self) -> Codec:
        record = self.add_handler("request")[1]
        hint = _hints.resolve(self.add_handler("reply", given=2)[0].given[1])
        self.is_whole = get_origin(hint) is Reply
        hint, self.takes_missing = _hints.without(get_args(hint)[0] if self.is_whole else hint, NoneType)
        self.reply = codec_of(hint)
        handles = [name for name in ("timeout", "failure") if hasattr(self.target, name)]
        for name in handles:
            self.add_handler(name, given=1 + (name == "failure"))
        if any(codec and codec.schema != record.schema for _, codec in self.handlers.values()):
            raise TypeError("all its handlers must take the same type of record")
        self.manifest = {"reply": port_of(self.reply), "handles": handles}
        return record

    def run(self, batch: Batch, replies: Sequence[Any] | None) -> list[tuple[int, Request, bytes]]:
        """Returns each request, with its row and its memo."""
        asked, sink = [], self.scope.sink
        for row, cell in enumerate(self.read(batch, [self.input])):
            try:
                if replies is None:
                    memo = self.target()
                    self.calls["request"](memo, cell, row)
                else:
                    memo = self.state.read_one(replies[row].memo)
                    name, more = self._hear(replies[row])
                    self.calls[name](memo, cell, row, more)
                if request := sink.requests.pop(row, None):
                    asked.append((row, request, self.state.write_one(memo)))
            except BaseException as error:
                sink.requests.clear()
                sink.fail(row, error)
        return asked

    def _hear(self, reply: Any) -> tuple[str, Any]:
        """The handler for a reply, and its second argument."""
        outcome = reply.outcome.name
        if outcome == "TIMED_OUT":
            return "timeout", None
        if outcome == "FAILED":
            return "failure", reply.body.decode(errors="replace")
        if outcome == "MISSING" and not self.takes_missing:
            raise LookupError("the service has no answer for this record")
        body = self.reply.read_one(reply.body) if outcome == "FOUND" else None
        return "reply", Reply(reply.status, dict(reply.headers), body) if self.is_whole else body


class Aggregate(Stateful):
    def read_handlers(self) -> Codec:
        self.handlers["merge"] = Handler(self.target, "merge", self.needs, emits=False), self.state
        self.handlers["finish"] = Handler(self.target, "finish", self.needs, given=0), None
        self.manifest = {"state": port_of(self.state)}
        return self.add_handler("add", emits=False)[1]

    def add(self, batch: Batch, slots: Sequence[int], table: bytes) -> bytes:
        states = self.read_states(table)
        self.each(self.calls["add"], self.read(batch, [self.input]), map(states.__getitem__, slots))
        return self._fold(states, dict(zip(slots, count())))

    def merge(self, earlier: bytes, later: bytes) -> bytes:
        states = self.read_states(earlier)
        self.each(self.calls["merge"], self.state.read_table(later), states)
        return self._fold(states, {slot: slot for slot in range(len(states))})

    def finish(self, batch: Batch) -> None:
        self.each(self.calls["finish"], repeat(None), map(self.state.thaw, self.read(batch, [self.state])))

    def _fold(self, states: list[Any], last_rows: dict[int, int]) -> bytes:
        rows = [last_rows.get(slot, 0) for slot in range(len(states))]
        return b"" if self.scope.sink.failures else self.write_states(list(map(self.state.freeze, states)), rows)[0]


_ROLES = {role.__name__.lower(): role for role in (Convert, Trigger, Process, Lookup, Aggregate)}


def read_functions() -> list[Function]:
    """All that have been marked. An error in one names its source location."""
    functions: list[Function] = []
    for target, role in _marks.roles.items():
        try:
            with locate_errors(target):
                functions.append(_ROLES[role](target))
        except (TypeError, NameError, AttributeError) as error:
            raise TypeError(f"@{role} {target.__name__}: {error}") from None
    return functions
