"""Gathers what the handlers of one call give."""

import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from types import NoneType
from typing import Any, get_args, get_origin

from . import _hints
from ._codecs import BYTE, BYTES, STRING, TIMESTAMP, Codec, Map, Option, codec_of
from ._request import Request
from ._types import Keyed, Port, Timed, Tombstone, WithHeaders

#: The directory of the author's files, as tracebacks name it.
root = ""

HEADERS = Option(Map(BYTES))
_WRAPPERS = {Keyed: "key", Timed: "time", WithHeaders: "headers"}
_EXTRA = {"key": Option(STRING), "time": Option(TIMESTAMP), "headers": HEADERS}
_EXTRA |= {"port": Option(BYTE), "tombstone": Option(BYTE)}
_MANY = (list, Iterable, Iterator, Generator, Sequence)


def explain(error: BaseException) -> str:
    """An exception, with the last place in the author's files that it passed."""
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    own = [f"{file.removeprefix(root)}:{line}: " for file, line in places if root and file.startswith(root)]
    return f"{own[-1] if own else ''}{type(error).__name__}: {error}".encode(errors="replace").decode()


class Outputs:
    """A function's output ports, as its handlers' hints declare them."""

    def __init__(self) -> None:
        self.ports: dict[str, Codec] = {}
        self.writes: set[str] = set()
        self.port_names: dict[type, str] = {}

    def declare(self, hint: Any, port: str = "") -> None:
        for member in _hints.members(hint):
            kind = get_origin(member) or member
            if kind in _WRAPPERS:
                self.writes.add(_WRAPPERS[kind])
                self.declare(get_args(member)[0], port)
            elif kind is Tombstone:
                self.writes.add("tombstone")
            elif isinstance(kind, type) and issubclass(kind, Port):
                self.port_names[kind] = _hints.snake_case(kind.__name__)
                self.declare(get_args(vars(kind)["__orig_bases__"][0])[0], self.port_names[kind])
            elif kind not in (NoneType, Request):
                codec = codec_of(member)
                if self.ports.setdefault(port, codec).schema != codec.schema:
                    raise TypeError("two types go to one output; give one of them a Port")
        self.ports = dict(sorted(self.ports.items(), key=lambda port: port[0] != ""))


def each_of(hint: Any) -> tuple[Any, bool]:
    """The hint of one output, and whether a handler gives many."""
    for member in _hints.members(hint):
        if get_origin(member) in _MANY:
            return get_args(member)[0], True
    return hint, False


class Sink:
    """It lasts from call to call, since handlers hold on to its lists."""

    def __init__(self, outputs: Outputs) -> None:
        self.codecs = list(outputs.ports.values())
        self.indexes = {kind: list(outputs.ports).index(name) for kind, name in outputs.port_names.items()}
        self.writes = outputs.writes
        self.rows: list[int] = []
        self.cells: list[Any] = []
        #: The extra cells of the outputs that have any, by the output's index.
        self.extras: dict[int, dict[str, Any]] = {}
        self.failures: dict[int, str] = {}
        self.requests: dict[int, Request] = {}

    def fail(self, row: int, error: BaseException) -> None:
        self.failures.setdefault(row, explain(error))

    def emit(self, value: Any, row: int, skips_none: bool) -> None:
        extra: dict[str, Any] = {}
        while True:
            if name := _WRAPPERS.get(type(value)):
                if name not in self.writes:
                    raise TypeError(f"{type(value).__name__} is missing from the return type")
                extra[name] = _EXTRA[name].freeze(getattr(value, name))
            elif isinstance(value, Port):
                extra["port"] = self.indexes[type(value)]
            else:
                break
            value = value.value
        if value is None and skips_none:
            return
        if isinstance(value, Request):
            self.requests[row] = value
            return
        if isinstance(value, Tombstone) and "tombstone" in self.writes:
            extra["tombstone"], cell = 1, None
        else:
            cell = self.codecs[extra.get("port", 0)].freeze(value)
        if extra:
            self.extras[len(self.rows)] = extra
        self.cells.append(cell)
        self.rows.append(row)

    def sift(self, rows: Sequence[int], write: Callable[[list[int]], object], what: str) -> list[int]:
        """After a batch could not be written: fails the rows that are to blame, and returns the others' indexes."""
        sound = []
        for index, row in enumerate(rows):
            try:
                write([index])
                sound.append(index)
            except Exception as error:
                self.failures.setdefault(row, f"{what} does not fit its type: {error}")
        return sound

    def take_failures(self) -> list[tuple[int, str]]:
        failures = sorted(self.failures.items())
        self.failures.clear()
        return failures

    def take_outputs(self) -> tuple[list[int], list[bytes], dict[str, bytes]]:
        """Each output's row, a table for each port, and the extra tables."""
        rows = self.rows.copy()
        try:
            is_plain = len(self.codecs) == 1 and not self.extras
            tables = ([self.codecs[0].write_table(self.cells)], {}) if is_plain else self._write(range(len(rows)))
        except Exception:
            sound = self.sift(rows, self._write, "an output")
            rows, tables = [rows[index] for index in sound], self._write(sound)
        self.clear_outputs()
        return rows, *tables

    def clear_outputs(self) -> None:
        self.rows.clear()
        self.cells.clear()
        self.extras.clear()

    def _write(self, indexes: Sequence[int]) -> tuple[list[bytes], dict[str, bytes]]:
        extras = [self.extras.get(index, {}) for index in indexes]
        by_port: list[list[Any]] = [[] for _ in self.codecs]
        for index, extra in zip(indexes, extras, strict=True):
            if "tombstone" not in extra:
                by_port[extra.get("port", 0)].append(self.cells[index])
        names = {name for extra in extras for name in extra}
        tables = [codec.write_table(cells) for codec, cells in zip(self.codecs, by_port, strict=True)]
        return tables, {name: _EXTRA[name].write_table([extra.get(name) for extra in extras]) for name in names}
