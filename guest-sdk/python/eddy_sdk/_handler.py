"""Reads a handler's signature, and generates the code that calls it for one row."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import NoneType
from typing import Any, get_args, get_type_hints

from . import _hints
from ._codecs import BYTE, TIMESTAMP, Codec, Dataclass, InputKeys, Option, codec_of, same
from ._diagnostics import locate_errors
from ._entries import Declaration, Transaction, is_collection
from ._sink import HEADERS, Outputs, Sink, each_of
from ._types import Mark, Timers, Tombstone, Window

_TIME = Option(TIMESTAMP)
EXTRA: dict[str, Codec] = {"key": InputKeys("string"), "time": _TIME, "now": _TIME, "headers": HEADERS}
EXTRA |= {"tombstone": Option(BYTE), "window": codec_of(Window | None)}

#: Takes the state, the record's cell, the row, and a reply or a cause.
Call = Callable[..., Any]

#: The body of a `Call` whose handler takes a collection.
_TRANSACTION = """transaction.row = row
    try:
        {body}
        if transaction.tracking_stores:
            transaction.write_modified_values()
    finally:
        if transaction.tracking_stores:
            transaction.release_values()"""


@dataclass
class Needs:
    """What a function's handlers ask of the host, all told."""

    outputs: Outputs = field(default_factory=Outputs)
    config: dict[str, Codec] = field(default_factory=dict)
    defaults: dict[str, Any] = field(default_factory=dict)
    reads: set[str] = field(default_factory=set)
    shared: Codec | None = None
    timers: bool = False
    collections: dict[str, Declaration] = field(default_factory=dict)


@dataclass
class Scope:
    """What the handlers of one opened function see."""

    config: dict[str, Any]
    sink: Sink
    extra: dict[str, Sequence[Any]] = field(default_factory=dict)
    shared: Any = None
    timers: list[tuple[int, Timers]] = field(default_factory=list)
    collections: dict[str, Any] = field(default_factory=dict)
    transaction: Transaction = field(default_factory=Transaction)

    def get(self, name: str, row: int, is_optional: bool) -> Any:
        value = EXTRA[name].thaw(self.extra[name][row])
        if value is None and not is_optional:
            raise ValueError(f"the record has no {name}")
        return value

    def get_key(self, row: int) -> str:
        key: str | None = self.extra["key"][row]
        if key is None:
            raise ValueError("the key is not text: it is invalid UTF-8")
        return key

    def timers_of(self, row: int) -> Timers:
        self.timers.append((row, Timers()))
        return self.timers[-1][1]


class Handler:
    """A function or method whose first `given` parameters, after `self`, come from its role."""

    def __init__(self, owner: Any, name: str | None, needs: Needs, given: int = 1, emits: bool = True) -> None:
        if name and not hasattr(owner, name):
            raise TypeError(f"it needs a `{name}` method")
        if not name and isinstance(owner, type):
            raise TypeError("this decorator is for a function; for a class, use @process, @lookup or @aggregate")
        self.function = getattr(owner, name) if name else owner
        self.takes_state = name is not None and inspect.isfunction(inspect.getattr_static(owner, name))
        with locate_errors(self.function):
            self._read_signature(needs, given, emits)

    def _read_signature(self, needs: Needs, given: int, emits: bool) -> None:
        hints = get_type_hints(self.function, include_extras=True)
        parameters = list(inspect.signature(self.function).parameters.values())[self.takes_state :]
        unhinted = [parameter.name for parameter in parameters if parameter.name not in hints]
        if unhinted or (emits and "return" not in hints):
            raise TypeError(f"{self.function.__name__}: `{[*unhinted, 'return'][0]}` needs a type hint")
        if len(parameters) < given or inspect.iscoroutinefunction(self.function):
            raise TypeError(f"{self.function.__name__} must be a plain function that takes {given} or more arguments")
        self.given = [hints[parameter.name] for parameter in parameters[:given]]
        self.has_collections = False
        self.arguments = [f"{p.name}={self._argument(p, hints[p.name], needs)}" for p in parameters[given:]]
        self.returns = hints["return"] if emits else None
        if emits:
            needs.outputs.declare(each_of(self.returns)[0])

    def record(self, needs: Needs) -> Codec:
        """The codec of its first parameter."""
        with locate_errors(self.function):
            hint, takes_tombstones = _hints.without(self.given[0], Tombstone)
            if takes_tombstones:
                needs.reads.add("tombstone")
            return codec_of(hint)

    def _argument(self, parameter: inspect.Parameter, hint: Any, needs: Needs) -> str:
        """The expression that gives a parameter its value."""
        bare, is_optional = _hints.without(hint, NoneType)
        if is_collection(bare):
            declaration = Declaration(parameter.name, bare)
            if needs.collections.setdefault(parameter.name, declaration).hint != bare:
                raise TypeError(f"the collection `{parameter.name}` has two types")
            self.has_collections = True
            return f"collections[{parameter.name!r}]"
        mark = _hints.mark(bare)
        if bare is Timers:
            needs.timers = True
            return "scope.timers_of(row)"
        if bare is Window:
            return f"scope.get('window', row, {is_optional})"
        if mark is Mark.SHARED:
            needs.shared = codec_of(get_args(bare)[0])
            return "scope.shared"
        if mark and mark.value in EXTRA:
            # An aggregate's `finish` always gets the key.
            needs.reads.update([mark.value] if self.given or mark is not Mark.KEY else [])
            if mark is Mark.KEY:
                return "extra['key'][row] or scope.get_key(row)"
            is_headers = mark is Mark.HEADERS
            return f"scope.get({mark.value!r}, row, {is_optional or is_headers}){' or {}' * is_headers}"
        if parameter.kind is not parameter.KEYWORD_ONLY:
            raise TypeError(f"{self.function.__name__}: if `{parameter.name}` is a setting, put `*,` before it")
        codec = codec_of(hint)
        if needs.config.setdefault(parameter.name, codec).schema != codec.schema:
            raise TypeError(f"the setting `{parameter.name}` has two types")
        if parameter.default is not parameter.empty:
            needs.defaults[parameter.name] = parameter.default
        return f"config_{parameter.name}"

    def returns_nothing(self) -> bool:
        each, is_many = each_of(self.returns)
        return not is_many and _hints.members(each) == [NoneType]

    def returns_one_record(self) -> bool:
        """Whether it always returns exactly one record, for the main port and with no extra cells."""
        each, is_many = each_of(self.returns)
        alone = Outputs()
        alone.declare(each)
        return not is_many and list(alone.ports) == [""] and len(_hints.members(each)) == 1 and not alone.writes

    def get_globals(self, scope: Scope, record: Codec | None, prefix: str = "") -> dict[str, Any]:
        """The globals that `format_thaw` and `format_call` refer to, apart from `scope` and `extra`."""
        names = {f"config_{name}": setting for name, setting in scope.config.items()}
        names |= {"function": self.function, "thaw": record and record.thaw}
        names["make"] = record.constructor if isinstance(record, Dataclass) else None
        return {prefix + name: value for name, value in names.items()}

    @staticmethod
    def format_thaw(record: Codec | None, prefix: str = "", cell: str = "cell") -> str:
        """The expression that makes a value from the expression `cell`."""
        if isinstance(record, Dataclass) and record.constructor:
            # The interpreter specializes a call of a class only if it has no starred argument.
            return f"{prefix}make({', '.join(f'{cell}[{index}]' for index in range(len(record.parts)))})"
        return f"{prefix}thaw({cell})" if record and record.thaw is not same else cell

    @staticmethod
    def format_freeze(codec: Codec, freeze: str, value: str) -> str:
        """The expression that makes a cell from the expression `value`. `freeze` is the name of `codec.freeze`."""
        return value if codec.freeze is same else f"{freeze}({value})"

    def format_call(self, value: str, prefix: str = "") -> str:
        """The expression that calls it on the expression `value`."""
        given = ["state"] * self.takes_state + [value, "more"][: len(self.given)]
        arguments = [argument.replace("=config_", f"={prefix}config_") for argument in self.arguments]
        return f"{prefix}function({', '.join(given + arguments)})"

    def bind(self, scope: Scope, record: Codec | None, needs: Needs) -> Call:
        sink, value = scope.sink, self.format_thaw(record)
        if self.given and "tombstone" in needs.reads:
            is_accepted = Tombstone in _hints.members(self.given[0])
            value = f"{'Tombstone' if is_accepted else 'reject'}() if extra['tombstone'][row] else {value}"
        call = self.format_call(value)

        each, is_many = each_of(self.returns)
        skips_none, is_plain = NoneType in _hints.members(each), self.returns_one_record()
        if is_many:
            body = f"for value in {call} or (): emit(value, row, {skips_none})"
        elif is_plain:
            body = f"add_cell({self.format_freeze(sink.codecs[0], 'freeze', call)}); add_row(row)"
        elif self.returns_nothing():
            body = f"return {call}"
        else:
            body = f"emit({call}, row, {skips_none})"
        names: dict[str, Any] = self.get_globals(scope, record) | {"scope": scope, "extra": scope.extra}
        names |= {"emit": sink.emit, "add_cell": sink.cells.append, "add_row": sink.rows.append}
        names |= {"freeze": is_plain and sink.codecs[0].freeze, "Tombstone": Tombstone, "reject": _reject_tombstone}
        if self.has_collections:
            body = _TRANSACTION.format(body=body.removeprefix("return "))
            names |= {"collections": scope.collections, "transaction": scope.transaction}
        exec(f"def call(state, cell, row, more=None):\n    {body}", names)
        generated: Call = names["call"]
        return generated


def _reject_tombstone() -> None:
    raise ValueError("this handler takes no tombstones")
