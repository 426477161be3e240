"""Runs a feedback loop row by row, between a process function and a trigger and a convert function of the same plugin.

Unchained, each value is encoded and decoded between two functions. Here a cell is tested instead, and only one that
encoding would change or reject, such as an `int` in a `float` field, goes through a table. The loop is generated for
its functions and works on columns, because a call or an allocation costs about as much as a small handler does.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from textwrap import indent
from typing import Any

from ._codecs import Codec, Dataclass, split_table
from ._handler import Handler
from ._purity import find_read_fields, only_stores_fields
from ._roles import FIRST_CONTROL, REPORT, Batch, Function, Process

#: The state is tested after every row, which costs too much above this mean size.
_MAX_STATE_BYTES = 1024

_LOOP = """
def run_rows(kinds, slots, inputs, states, max_controls):
    control_count, output_rows, report_rows = 0, [], []
    outputs = {output_columns}
    reports = {state_columns}
{create_record}
    for row, kind, slot, {input_variables} in zip(count(), kinds, slots, *inputs):
        state = states[slot]
{handle_row}
{check_state}
        if controls:
            # This also visits the controls that it appends.
            for cell in controls:
                if len(controls) >= max_controls:
                    return None
                if not ({is_control_canonical}):
                    cell = normalize_control(cell)
                state = states[slot] = {decoded_state}
{handle_control}
{check_control_state}
            control_count += len(controls)
            controls.clear()
        if kind >= {report}:
{append_state}
            report_rows.append(row)
    return outputs, output_rows, reports, report_rows, control_count
"""


@dataclass
class ChainResult:
    outputs: bytes
    output_rows: list[int]
    states: bytes
    state_rows: list[int]
    control_count: int


class _Variables:
    """The local variables for a value: one for each field of a dataclass of scalars, or else one for its cell."""

    def __init__(self, prefix: str, codec: Codec) -> None:
        self.prefix, self.codec = prefix, codec
        #: Set if there is a variable for each field.
        self.flat = codec if isinstance(codec, Dataclass) and codec.constructor and codec.parts else None
        self.codecs = list(self.flat.parts.values()) if self.flat else [codec]
        self.names = [f"{prefix}{index}" for index in range(len(self.codecs))]
        #: An expression for the cell, which is also an assignment target.
        self.cell = f"({', '.join(self.names)},)" if self.flat else self.names[0]

    def get_globals(self) -> dict[str, Any]:
        methods = {"freeze": self.codec.freeze, "thaw": self.codec.thaw, "normalize": self.codec.normalize}
        methods["make"] = self.flat.cls if self.flat else self.codec.thaw
        return {f"{verb}_{self.prefix}": method for verb, method in methods.items()}

    def format_load(self, value: str) -> str:
        if not self.flat:
            return f"{self.cell} = {Handler.format_freeze(self.codec, f'freeze_{self.prefix}', value)}"
        return "\n".join(f"{name} = {value}.{field}" for field, name in self.get_fields().items())

    def format_make(self) -> str:
        return f"make_{self.prefix}({', '.join(self.names)})"

    def format_test(self, fields: set[str] | None = None, checks_range: bool = True) -> str:
        """An expression that is true only if `fields`, by default all, are canonical."""
        names = self.names if fields is None else [self.get_fields()[field] for field in fields]
        pairs = zip(self.names, self.codecs, strict=True)
        return " and ".join(codec.format_test(name, checks_range) for name, codec in pairs if name in names) or "True"

    def format_columns(self) -> str:
        return f"{''.join(f'{name}_column, ' for name in self.names)} = {'[], ' * len(self.names)}"

    def format_append(self) -> str:
        return "\n".join(f"{name}_column.append({name})" for name in self.names)

    def get_fields(self) -> dict[str, str]:
        """Each field's variable."""
        return dict(zip(self.flat.attributes, self.names, strict=True)) if self.flat else {}

    def find_read_fields(self, handler: Handler, codec: Codec | None) -> set[str] | None:
        """The fields that `handler` reads, if it cannot tell an existing object from a new one that `codec` decoded."""
        is_same_class = self.flat and isinstance(codec, Dataclass) and codec.cls is self.flat.cls
        if not (self.flat and is_same_class and only_stores_fields(self.flat)):
            return None
        return find_read_fields(handler.function, int(handler.takes_state), self.flat.attributes)

    def read_columns(self, table: bytes) -> Sequence[Sequence[Any]]:
        return self.flat.read_columns(*split_table(table)) if self.flat else [self.codec.read_table(table)]

    def write_columns(self, columns: Sequence[Sequence[Any]]) -> bytes:
        return self.flat.write_column_table(columns) if self.flat else self.codec.write_table(columns[0])


class Chain:
    def __init__(self, process: Process, trigger: Function | None, convert: Function | None, handler: int) -> None:
        self.process, self.trigger, self.convert = process, trigger, convert
        self.readers = [function for function in (trigger, convert) if function]
        self.control_kind = FIRST_CONTROL + handler
        self.controls: list[Any] = convert.scope.sink.cells if convert else []
        self.record = _Variables("record", process.input)
        self.output = _Variables("output", process.scope.sink.codecs[0])
        self.state = _Variables("state", process.state)
        #: The globals of the generated code.
        self.names: dict[str, Any] = {
            "count": count,
            "scope": process.scope,
            "extra": process.scope.extra,
            "calls": [process.calls.get(name) for name in process.kinds],
            "emitted": process.scope.sink.cells,
            "controls": self.controls,
            "normalize_control": process.codecs[self.control_kind].normalize,
        }
        for variables in (self.record, self.output, self.state):
            self.names |= variables.get_globals()
        #: By whether all rows are records.
        self.loops: dict[bool, Callable[..., Any]] = {}

    def run(
        self, batch: Batch, kinds: bytes, slots: Sequence[int], table: bytes, max_controls: int
    ) -> ChainResult | None:
        """Returns `None` at the first failure, or if the result might differ from that of separate calls."""
        process = self.process
        # The generated code has only the scope of the process function.
        if any(reader.needs.shared or reader.needs.timers for reader in self.readers):
            return None
        tables, extra = batch
        has_only_records = not any(tables[1:])
        if has_only_records not in self.loops:
            self.loops[has_only_records] = self._generate_loop(has_only_records)
        try:
            states = process.read_states(table)
            if len(table) > _MAX_STATE_BYTES * len(states):
                return None
            if has_only_records:
                process.read_extra(extra)
                inputs: Sequence[Any] = self.record.read_columns(tables[0])
            else:
                inputs = [process.read(batch, process.codecs, kinds)]
            for reader in self.readers:
                reader.scope.extra.update(process.scope.extra)
            if result := self.loops[has_only_records](kinds, slots, inputs, states, max_controls):
                outputs, output_rows, reports, report_rows, control_count = result
                output_table, state_table = self.output.write_columns(outputs), self.state.write_columns(reports)
                return ChainResult(output_table, output_rows, state_table, report_rows, control_count)
        except BaseException:
            pass  # The host runs the rows again unchained, which reports the exception.
        finally:
            self.controls.clear()
            for function in (process, *self.readers):
                function.scope.sink.clear_outputs()
        return None

    def _generate_loop(self, has_only_records: bool) -> Callable[..., Any]:
        record, state = self.record, self.state
        create_record, fields = "", record.find_read_fields(*self.process.handlers["record"])
        if not has_only_records:
            handle_row = self._format_dispatch(f"kind & ~{REPORT}")
        elif fields is None or not record.codec.is_mutable:
            handle_row = self._format_handler(0, record.cell, record.format_make())
        else:
            # The handler can neither keep nor modify its argument, so one object serves all rows.
            create_record = f"record = make_record({'None, ' * len(record.names)})"
            assignments = [f"record.{field} = {record.get_fields()[field]}" for field in sorted(fields)]
            handle_row = "\n".join([*assignments, self._format_handler(0, record.cell, "record")])
        check_state = f"{state.format_load('state')}\nif not ({state.format_test()}):\n    return None"
        source = _LOOP.format(
            report=REPORT,
            output_columns=self.output.format_columns(),
            state_columns=state.format_columns(),
            create_record=indent(create_record, " " * 4),
            input_variables=", ".join(record.names) if has_only_records else "cell",
            handle_row=indent(handle_row, " " * 8),
            check_state=indent(check_state, " " * 8),
            is_control_canonical=self.process.codecs[self.control_kind].format_test("cell"),
            # Unchained, a control is in a later call, so its handler sees a decoded state.
            decoded_state=state.format_make(),
            handle_control=indent(self._format_handler(self.control_kind, "cell"), " " * 16),
            check_control_state=indent(check_state, " " * 16),
            append_state=indent(state.format_append(), " " * 12),
        )
        exec(source, self.names)
        loop: Callable[..., Any] = self.names["run_rows"]
        return loop

    def _format_call(self, function: Function, name: str, prefix: str, cell: str, value: str | None = None) -> str:
        """A call of the handler `name` on the expression `value` or, with none, on a new object made from `cell`."""
        handler, codec = function.handlers[name]
        self.names |= handler.get_globals(function.scope, codec, prefix)
        return handler.format_call(value or Handler.format_thaw(codec, prefix, cell), prefix)

    def _format_handler(self, kind: int, cell: str, value: str | None = None) -> str:
        """Statements that call the process function's handler for `kind`, and feed back its outputs."""
        name = self.process.kinds[kind]
        handler = self.process.handlers[name][0]
        if handler.has_collections or not (handler.returns_nothing() or handler.returns_one_record()):
            return self._format_dispatch(str(kind), cell)
        call = self._format_call(self.process, name, f"handler{kind}_", cell, value)
        if handler.returns_nothing():
            return call
        return "\n".join([f"value = {call}", self.output.format_load("value"), self._format_feedback(has_value=True)])

    def _format_dispatch(self, kind: str, cell: str = "cell") -> str:
        """As `_format_handler`, for any handler. `kind` is an expression."""
        feedback = indent(self._format_feedback(has_value=False), " " * 4)
        loop = f"for {self.output.cell} in emitted:\n{feedback}"
        return "\n".join([f"calls[{kind}](state, {cell}, row)", loop, "emitted.clear()"])

    def _format_feedback(self, has_value: bool) -> str:
        """Statements that append the loaded output and queue its controls. With `has_value`, `value` is its object."""
        output = self.output
        read_fields = {
            reader: output.find_read_fields(*reader.handlers[""]) if has_value else None for reader in self.readers
        }

        def format_reader(reader: Function, prefix: str) -> str:
            return self._format_call(reader, "", prefix, "output", None if read_fields[reader] is None else "value")

        shared = [fields for fields in read_fields.values() if fields is not None]
        # A field that no function reads, or that is out of range, is checked when the outputs are written.
        tested_fields = set().union(*shared) if self.convert and len(shared) == len(self.readers) else None
        statements = [output.format_append(), "output_rows.append(row)"]
        statements.append(f"if not ({output.format_test(tested_fields, checks_range=False)}):")
        statements.append(f"    {output.cell} = normalize_output({output.cell})")
        if shared:
            statements.append(f"    value = {output.format_make()}")
        if len(shared) < len(self.readers):
            statements.append(f"output = {output.cell}")
        add_controls = f"controls.append({output.cell})"
        if self.convert and self.convert.handlers[""][0].returns_one_record():
            codec = self.convert.scope.sink.codecs[0]
            self.names["freeze_control"] = codec.freeze
            control = Handler.format_freeze(codec, "freeze_control", format_reader(self.convert, "convert_"))
            add_controls = f"controls.append({control})"
        elif self.convert:
            self.names["call_convert"] = self.convert.calls[""]
            add_controls = f"call_convert(None, {output.cell}, row)"
        condition = f"if {format_reader(self.trigger, 'trigger_')}: " if self.trigger else ""
        return "\n".join([*statements, condition + add_controls])
