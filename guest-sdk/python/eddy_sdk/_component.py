"""The component's exports. Only a build imports this, since only there do the bindings exist."""

# `strptime` would otherwise import this in each new instance.
import _strptime  # type: ignore[import-not-found]  # noqa: F401
import json
import struct
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from componentize_py_types import Err
from wit_world.exports import aggregate, chain, lookup, process, trigger
from wit_world.imports.types import Column, Failure, NamedColumn, Outputs, Records

from . import _chain, _sink
from ._roles import Batch, Function
from ._snapshot import reseed_generators

__all__ = ["Aggregate", "Chain", "Convert", "Functions", "Lookup", "Process", "Trigger"]

functions_by_name: dict[str, Function] = {}
_opened: list[Any] = []
#: By the handles of a loop's functions, and the index of its control handler.
_chains: dict[tuple[int | None, ...], _chain.Chain] = {}


def _batch(records: Records) -> Batch:
    data, ends = records.values.data, records.values.ends
    tables = [data] if len(ends) == 1 else [data[a:b] for a, b in zip([0, *ends], ends, strict=False)]
    return tables, [(column.name, column.cells.data) for column in records.extra] if records.extra else ()


def _column(table: bytes) -> Column:
    return Column(table, [len(table)])


def _read_events(events: process.Events) -> tuple[Batch, Sequence[int], bool]:
    """Returns the batch, each row's slot, and whether the host has packed the slots into the last extra column."""
    records = events.records
    if events.slots or not records.extra:
        return _batch(records), events.slots, False
    slots = memoryview(records.extra.pop().cells.data).cast("I").tolist()
    return _batch(records), slots, True


def _pack_rows(changes: process.Changes) -> process.Changes:
    records = changes.outputs.records
    records.extra = records.extra or []
    for name, rows in ("rows", changes.outputs.rows), ("state-rows", changes.state_rows):
        records.extra.append(NamedColumn(name, _column(struct.pack(f"{len(rows)}I", *rows))))
    changes.outputs.rows = changes.state_rows = []
    return changes


def _failures(function: Function) -> list[Failure]:
    sink = function.scope.sink
    return [Failure(*failure) for failure in sink.take_failures()] if sink.failures else []


def _outputs(function: Function) -> Outputs:
    rows, tables, extra = function.scope.sink.take_outputs()
    values = Column(b"".join(tables), list(accumulate(map(len, tables))))
    columns = [NamedColumn(name, _column(table)) for name, table in extra.items()] if extra else None
    return Outputs(Records(values, columns), rows, _failures(function))


class Functions:
    def describe(self) -> str:
        return json.dumps({"functions": [function.describe() for function in functions_by_name.values()]})

    def open(self, name: str, config: bytes) -> int:
        reseed_generators()
        try:
            _opened.append(functions_by_name[name].open(config))
        except Exception as error:
            raise Err(_sink.explain(error)) from None
        return len(_opened) - 1


class Convert:
    def run(self, handle: int, records: Records) -> Outputs:
        _opened[handle].run(_batch(records))
        return _outputs(_opened[handle])


class Trigger:
    def test(self, handle: int, records: Records) -> trigger.Verdicts:
        return trigger.Verdicts(_opened[handle].test(_batch(records)), _failures(_opened[handle]))


class Process:
    def run(self, handle: int, events: process.Events) -> process.Changes:
        function = _opened[handle]
        batch, slots, is_packed = _read_events(events)
        states, rows = function.run(batch, events.kinds, slots, events.states.data)
        timers = [process.Timer(*change) for change in function.take_timers()] if function.scope.timers else []
        changes = process.Changes(_outputs(function), _column(states), rows, timers)
        return _pack_rows(changes) if is_packed else changes

    def broadcast(self, handle: int, handler: int, shared: bytes, controls: Records) -> process.SharedChange:
        function = _opened[handle]
        return process.SharedChange(function.broadcast(handler, shared, _batch(controls)), _failures(function))

    def set_shared(self, handle: int, shared: bytes) -> None:
        _opened[handle].set_shared(shared)


class Chain:
    def run(self, functions: chain.FeedbackLoop, events: process.Events) -> chain.ChainedChanges | None:
        function = _opened[functions.process]
        key = functions.process, functions.trigger, functions.convert, functions.handler
        if key not in _chains:
            when, convert = (None if handle is None else _opened[handle] for handle in key[1:3])
            _chains[key] = _chain.Chain(function, when, convert, functions.handler)
        batch, slots, is_packed = _read_events(events)
        result = _chains[key].run(batch, events.kinds, slots, events.states.data, functions.max_controls)
        if result is None:
            return None
        outputs = Outputs(Records(_column(result.outputs), None), result.output_rows, [])
        changes = process.Changes(outputs, _column(result.states), result.state_rows, [])
        return chain.ChainedChanges(_pack_rows(changes) if is_packed else changes, result.control_count)


class Lookup:
    def start(self, handle: int, records: Records) -> lookup.Actions:
        return self.resume(handle, records, None)

    def resume(self, handle: int, records: Records, replies: list[lookup.Reply] | None) -> lookup.Actions:
        asked = _opened[handle].run(_batch(records), replies)
        requests = [
            lookup.Request(row, r.method, r.path, r.headers, r.body, r.arguments, memo) for row, r, memo in asked
        ]
        return lookup.Actions(_outputs(_opened[handle]), requests)


class Aggregate:
    def add(self, handle: int, records: Records, slots: list[int], accumulators: Column) -> aggregate.Folded:
        table = _opened[handle].add(_batch(records), slots, accumulators.data)
        return aggregate.Folded(_column(table), _failures(_opened[handle]))

    def merge(self, handle: int, earlier: Column, later: Column) -> aggregate.Folded:
        table = _opened[handle].merge(earlier.data, later.data)
        return aggregate.Folded(_column(table), _failures(_opened[handle]))

    def finish(self, handle: int, accumulators: Records) -> Outputs:
        _opened[handle].finish(_batch(accumulators))
        return _outputs(_opened[handle])
