"""Values to and from the tables that `wit/README.md` defines.

A value passes through a *cell*: an immutable form made of numbers, strings and tuples. `freeze` and `thaw` run for
each row, so a change that a later row makes cannot reach an earlier output, and an exception costs one row. `read` and
`write` run for each batch, and leave their loops to C.
"""

import base64
import dataclasses
import json
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from itertools import accumulate, chain, pairwise
from operator import attrgetter
from types import NoneType
from typing import Annotated, Any, Literal, cast, get_args, get_origin, get_type_hints

from . import _hints
from ._decimal_format import DecimalFormat
from ._diagnostics import locate_errors
from ._json import decode_json, encode_json
from ._types import Mark, Named, Precision

Buffers = Iterator[memoryview]
Convert = Callable[[Any], Any]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EPOCH_ORDINAL = _EPOCH.toordinal()
_MICROSECOND = timedelta(microseconds=1)
_WORD = struct.Struct("Q").pack
_PADDING = [bytes(-length % 8) for length in range(8)]


def same(value: Any) -> Any:
    return value


def split_table(table: bytes) -> tuple[Buffers, int]:
    """Returns the buffers and the count of values of a table that is not empty."""
    view = memoryview(table)
    words, buffers, offset = view.cast("Q").__getitem__, [], 8
    while offset < len(table):
        length = words(offset >> 3)
        buffers.append(view[offset + 8 : offset + 8 + length])
        offset += 15 + length & ~7
    return iter(buffers), words(0)


def _build_table(write: Callable[[Any, list[bytes]], None], content: Any, count: int) -> bytes:
    if not count:
        return b""
    buffers: list[bytes] = []
    write(content, buffers)
    parts = [_WORD(count)]
    for buffer in buffers:
        parts += _WORD(len(buffer)), buffer, _PADDING[len(buffer) & 7]
    return b"".join(parts)


class Codec:
    def __init__(self, schema: Any, freeze: Convert = same, thaw: Convert = same) -> None:
        self.schema, self.freeze, self.thaw = schema, freeze, thaw
        #: Whether a value can be modified in place.
        self.is_mutable = schema == "json"

    def read(self, buffers: Buffers, count: int) -> Sequence[Any]:
        raise NotImplementedError

    def write(self, cells: Sequence[Any], buffers: list[bytes]) -> None:
        raise NotImplementedError

    def format_test(self, cell: str, checks_range: bool = True) -> str:
        """An expression that is true only if the expression `cell` is canonical: `normalize` would not change it.

        With `checks_range`, it is also false, or raises, for a value of the right type that `write` rejects.
        """
        raise NotImplementedError

    def normalize(self, cell: Any) -> Any:
        """Returns `cell` as another function would read it from the host."""
        return self.read_table(self.write_table([cell]))[0]

    def plain(self, cell: Any) -> Any:
        """A cell as JSON, for a default."""
        if self.schema in ("timestamp", "date"):
            return self.thaw(cell).isoformat()
        if self.schema == "json":
            return json.loads(cell)
        return self.schema["enum"]["variants"][cell]["name"] if isinstance(self.schema, dict) else cell

    def read_table(self, table: bytes) -> Sequence[Any]:
        return self.read(*split_table(table)) if table else ()

    def write_table(self, cells: Sequence[Any]) -> bytes:
        return _build_table(self.write, cells, len(cells))

    def read_one(self, table: bytes) -> Any:
        return self.thaw(self.read_table(table)[0])

    def write_one(self, value: Any) -> bytes:
        return self.write_table([self.freeze(value)])


class Number(Codec):
    def __init__(self, schema: Any, code: Any, freeze: Convert = same, thaw: Convert = same) -> None:
        super().__init__(schema, freeze, thaw)
        self.code = code

    def read(self, buffers: Buffers, count: int) -> Sequence[Any]:
        return next(buffers).cast(self.code).tolist()

    def write(self, cells: Sequence[Any], buffers: list[bytes]) -> None:
        try:
            buffers.append(struct.pack(f"{len(cells)}{self.code}", *cells))
        except struct.error:
            raise TypeError(f"{cells[0]!r:.100} does not fit {self.schema}") from None

    def format_test(self, cell: str, checks_range: bool = True) -> str:
        if self.code in "d?":
            return f"type({cell}) is {'float' if self.code == 'd' else 'bool'}"
        value_count = 256 ** struct.calcsize(self.code)
        minimum = -value_count // 2 if self.code.islower() else 0
        return f"type({cell}) is int" + f" and {minimum} <= {cell} < {minimum + value_count}" * checks_range


class FixedPoint(Codec):
    """A `Decimal`. Its cell is the unscaled integer, which `freeze` has checked."""

    def __init__(self, precision: Precision) -> None:
        decimal_format = DecimalFormat(precision)
        schema = {"decimal": {"precision": precision.digits, "scale": precision.scale}}
        super().__init__(schema, decimal_format.to_unscaled, decimal_format.from_unscaled)

    def read(self, buffers: Buffers, count: int) -> Sequence[Any]:
        return [high << 64 | low for low, high in struct.iter_unpack("<Qq", next(buffers))]

    def write(self, cells: Sequence[Any], buffers: list[bytes]) -> None:
        buffers.append(b"".join([cell.to_bytes(16, "little", signed=True) for cell in cells]))

    def format_test(self, cell: str, checks_range: bool = True) -> str:
        return "True"

    def plain(self, cell: Any) -> Any:
        return f"{self.thaw(cell):f}"


class Text(Codec):
    def read(self, buffers: Buffers, count: int) -> Sequence[Any]:
        text = str(next(buffers), "utf-8")
        cells = text.split("\0")
        cells.pop()
        return [cell.replace("\x010", "\0").replace("\x011", "\1") for cell in cells] if "\1" in text else cells

    def write(self, cells: Sequence[Any], buffers: list[bytes]) -> None:
        try:
            bare = "".join(cells)
        except TypeError:
            raise TypeError(f"{cells[0]!r:.100} is not a string") from None
        if "\0" in bare or "\1" in bare:
            cells = [cell.replace("\1", "\x011").replace("\0", "\x010") for cell in cells]
        buffers.append("\0".join((*cells, "")).encode())

    def format_test(self, cell: str, checks_range: bool = True) -> str:
        # `encode` raises for a lone surrogate.
        return f"type({cell}) is str" + f" and ({cell}.isascii() or {cell}.encode())" * checks_range


class InputKeys(Text):
    """A key that is not UTF-8 is `None`."""

    def read(self, buffers: Buffers, count: int) -> Sequence[Any]:
        keys = cast("list[Any]", super().read(buffers, count))
        for invalid_rows in buffers:
            for row in invalid_rows.cast("I"):
                keys[row] = None
        return keys


FLAG = Number("bool", "?")
BYTE = Number("u8", "B")
COUNT = Number("u32", "I")
STRING = Text("string")


def _spans(counts: Sequence[int]) -> Iterator[tuple[int, int]]:
    return pairwise(accumulate(counts, initial=0))


class Bytes(Codec):
    def __init__(self) -> None:
        super().__init__("bytes", freeze=lambda value: memoryview(value).tobytes())

    def read(self, buffers: Buffers, count: int) -> Sequence[Any]:
        lengths, data = COUNT.read(buffers, count), next(buffers)
        return [data[start:end].tobytes() for start, end in _spans(lengths)]

    def write(self, cells: Sequence[Any], buffers: list[bytes]) -> None:
        COUNT.write(list(map(len, cells)), buffers)
        buffers.append(b"".join(cells))

    def format_test(self, cell: str, checks_range: bool = True) -> str:
        return f"type({cell}) is bytes"

    def plain(self, cell: Any) -> Any:
        return base64.b64encode(cell).decode()


class Option(Codec):
    def __init__(self, inner: Codec) -> None:
        def optional(convert: Convert) -> Convert:
            return same if convert is same else lambda value: None if value is None else convert(value)

        super().__init__({"option": inner.schema}, optional(inner.freeze), optional(inner.thaw))
        self.inner, self.is_mutable = inner, inner.is_mutable

    def read(self, buffers: Buffers, count: int) -> Sequence[Any]:
        flags = FLAG.read(buffers, count)
        present = iter(self.inner.read(buffers, sum(flags)))
        return [next(present) if flag else None for flag in flags]

    def write(self, cells: Sequence[Any], buffers: list[bytes]) -> None:
        FLAG.write([cell is not None for cell in cells], buffers)
        self.inner.write([cell for cell in cells if cell is not None], buffers)

    def format_test(self, cell: str, checks_range: bool = True) -> str:
        return f"({cell} is None or {self.inner.format_test(cell, checks_range)})"

    def plain(self, cell: Any) -> Any:
        return None if cell is None else self.inner.plain(cell)


class List(Codec):
    def __init__(self, item: Codec, kind: Any = list) -> None:
        def freeze(value: Any) -> tuple[Any, ...]:
            if isinstance(value, str):
                raise TypeError(f"{value!r:.100} is not a {kind.__name__}")
            # A set's order would differ from one run to the next.
            return tuple((sorted if kind in (set, frozenset) else same)(map(item.freeze, value)))

        super().__init__({"list": item.schema}, freeze, lambda cell: kind(map(item.thaw, cell)))
        self.item, self.is_mutable = item, item.is_mutable or kind not in (tuple, frozenset)

    def read(self, buffers: Buffers, count: int) -> Sequence[Any]:
        counts = COUNT.read(buffers, count)
        items = self.item.read(buffers, sum(counts))
        return [items[start:end] for start, end in _spans(counts)]

    def write(self, cells: Sequence[Any], buffers: list[bytes]) -> None:
        COUNT.write(list(map(len, cells)), buffers)
        self.item.write(list(chain.from_iterable(cells)), buffers)

    def format_test(self, cell: str, checks_range: bool = True) -> str:
        return f"all([{self.item.format_test('item', checks_range)} for item in {cell}])"

    def plain(self, cell: Any) -> Any:
        return list(map(self.item.plain, cell))


class Tuple(Codec):
    """Named parts, side by side."""

    def __init__(self, parts: dict[str, Codec]) -> None:
        super().__init__(None)
        self.parts, self.is_mutable = parts, any(part.is_mutable for part in parts.values())
        freezes, thaws = [part.freeze for part in parts.values()], [part.thaw for part in parts.values()]
        if any(convert is not same for convert in freezes + thaws):
            self.freeze = lambda values: tuple([freeze(value) for freeze, value in zip(freezes, values, strict=True)])
            self.thaw = lambda cells: tuple([thaw(cell) for thaw, cell in zip(thaws, cells, strict=True)])

    def read(self, buffers: Buffers, count: int) -> Sequence[Any]:
        return list(zip(*self.read_columns(buffers, count), strict=True)) if self.parts else [()] * count

    def read_columns(self, buffers: Buffers, count: int) -> list[Sequence[Any]]:
        return [part.read(buffers, count) for part in self.parts.values()]

    def write(self, cells: Sequence[Any], buffers: list[bytes]) -> None:
        self._write_columns(zip(*cells, strict=True), buffers)

    def write_column_table(self, columns: Sequence[Sequence[Any]]) -> bytes:
        return _build_table(self._write_columns, iter(columns), len(columns[0]))

    def _write_columns(self, columns: Iterator[Sequence[Any]], buffers: list[bytes]) -> None:
        for name, part in self.parts.items():
            try:
                part.write(next(columns, ()), buffers)
            except (TypeError, ValueError, OverflowError) as error:
                raise TypeError(f"`{name}`: {error}") from None

    def format_test(self, cell: str, checks_range: bool = True) -> str:
        tests = [part.format_test(f"{cell}[{index}]", checks_range) for index, part in enumerate(self.parts.values())]
        return " and ".join(tests) or "True"

    def plain(self, cell: Any) -> Any:
        return {name: part.plain(inner) for (name, part), inner in zip(self.parts.items(), cell, strict=True)}


class Map(List):
    def __init__(self, value: Codec) -> None:
        super().__init__(Tuple({"key": STRING, "value": value}), dict)
        freeze_items = self.freeze
        self.schema, self.freeze = {"map": value.schema}, lambda mapping: freeze_items(mapping.items())

    def plain(self, cell: Any) -> Any:
        return {entry["key"]: entry["value"] for entry in super().plain(cell)}


class Struct(Tuple):
    def __init__(self, name: str, fields: dict[str, Codec], defaults: dict[str, Any]) -> None:
        super().__init__(fields)
        described = [{"name": field, "type": codec.schema} for field, codec in fields.items()]
        for entry, (field, codec) in zip(described, fields.items(), strict=True):
            if field in defaults:
                entry["default"] = codec.plain(codec.freeze(defaults[field]))
        self.schema = {"struct": {"name": name, "fields": described}}


class Dataclass(Struct):
    def __init__(self, cls: Any, within: tuple[Any, ...]) -> None:
        hints, fields = get_type_hints(cls, include_extras=True), dataclasses.fields(cls)
        codecs, defaults = {}, {}
        for field in fields:
            hint = hints[field.name]
            name = next((note.name for note in _hints.annotations(hint) if isinstance(note, Named)), field.name)
            try:
                with locate_errors(cls, field.name):
                    if not field.init:
                        raise TypeError("a field with init=False cannot be read back")
                    codecs[name] = codec_of(hint, (*within, cls))
            except TypeError as error:
                raise TypeError(f"{cls.__name__}.{field.name}: {error}") from None
            if field.default is not dataclasses.MISSING:
                defaults[name] = field.default
            elif field.default_factory is not dataclasses.MISSING:
                defaults[name] = field.default_factory()
        super().__init__(cls.__name__, codecs, defaults)

        names, freeze_parts, thaw_parts = [field.name for field in fields], self.freeze, self.thaw
        is_positional = not any(field.kw_only for field in fields)
        self.cls, self.attributes = cls, names
        self.is_mutable |= not cls.__dataclass_params__.frozen
        #: Takes a cell's items as its arguments, if they need no conversion.
        self.constructor = cls if thaw_parts is same and is_positional else None
        values = attrgetter(*names) if len(names) > 1 else eval(f"lambda v: ({''.join(f'v.{n},' for n in names)})")
        self.freeze = values if freeze_parts is same else lambda value: freeze_parts(values(value))
        if self.constructor:
            self.thaw = lambda cell: cls(*cell)
        else:
            self.thaw = lambda cell: cls(**dict(zip(names, thaw_parts(cell), strict=True)))


def _micros(time: datetime) -> int:
    return ((time if time.tzinfo else time.replace(tzinfo=UTC)) - _EPOCH) // _MICROSECOND


def _to_unix_days(value: date) -> int:
    if isinstance(value, datetime) or not isinstance(value, date):
        raise TypeError(f"{value!r:.100} is not a date")
    return value.toordinal() - _EPOCH_ORDINAL


def _choice(name: str, values: Sequence[Any], spellings: Sequence[Any]) -> Codec:
    if not all(isinstance(spelling, str) for spelling in spellings):
        raise TypeError(f"the choices of {name} must be strings")

    def freeze(value: Any) -> int:
        if value not in values:
            raise TypeError(f"{value!r:.100} is not one of {', '.join(map(repr, values))}")
        return values.index(value)

    variants = [{"name": spelling} for spelling in spellings]
    return Number({"enum": {"name": name, "variants": variants}}, "I", freeze, values.__getitem__)


TIMESTAMP = Number("timestamp", "q", _micros, lambda micros: _EPOCH + micros * _MICROSECOND)
BYTES = Bytes()
JSON = Text("json", encode_json, decode_json)
_SIMPLE: dict[Any, Codec] = {
    bool: FLAG,
    int: Number("i64", "q"),
    float: Number("f64", "d"),
    str: STRING,
    bytes: BYTES,
    datetime: TIMESTAMP,
    date: Number("date", "i", _to_unix_days, lambda unix_days: date.fromordinal(unix_days + _EPOCH_ORDINAL)),
    re.Pattern: Text("string", attrgetter("pattern"), re.compile),
    Any: JSON,
    Mark.JSON: JSON,
    Mark.U64: Number("u64", "Q"),
}


def codec_of(hint: Any, within: tuple[Any, ...] = ()) -> Codec:
    hint, is_optional = _hints.without(hint, NoneType)
    if is_optional:
        return Option(codec_of(hint, within))
    kind, arguments = get_origin(hint) or hint, get_args(hint)
    if simple := _SIMPLE.get(_hints.mark(hint) or kind):
        return simple
    if kind is Decimal:
        return FixedPoint(Precision(18, 3))
    if precision := next((note for note in _hints.annotations(hint) if isinstance(note, Precision)), None):
        inner, is_optional = _hints.without(arguments[0], NoneType)
        if inner is not Decimal:
            raise TypeError(f"Precision annotates a Decimal, and not {inner}")
        return Option(FixedPoint(precision)) if is_optional else FixedPoint(precision)
    if kind is Annotated:
        return codec_of(arguments[0], within)
    if kind in (list, set, frozenset) or (kind is tuple and arguments[1:] == (...,)):
        return List(codec_of(arguments[0] if arguments else Any, within), kind)
    if kind is dict and arguments[:1] in ((), (str,)):
        return Map(codec_of(arguments[1] if arguments else Any, within))
    if kind is Literal:
        return _choice("Choice", arguments, arguments)
    if isinstance(kind, type) and issubclass(kind, Enum):
        spellings = [member.value if isinstance(member.value, str) else member.name for member in kind]
        return _choice(kind.__name__, list(kind), spellings)
    if kind in within:
        raise TypeError(f"{kind.__name__} contains itself; use Json")
    if dataclasses.is_dataclass(kind):
        return Dataclass(kind, within)
    raise TypeError(f"{hint} cannot be in a record; use a dataclass, or Json")


def port_of(codec: Codec) -> dict[str, Any]:
    """A port in the manifest."""
    if codec.schema in ("string", "bytes", "json"):
        return {"encoding": "text" if codec.schema == "string" else codec.schema}
    return {"encoding": "postcard", "schema": codec.schema}
