"""The types that authors use in hints and return values."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, IntEnum
from typing import Annotated, Any, Generic, TypeAlias, TypeVar

_T = TypeVar("_T")
_Value_co = TypeVar("_Value_co", covariant=True)


class Mark(Enum):
    """What an `Annotated` hint stands for. Those of parameters name their extra column."""

    U64 = "u64"
    JSON = "json"
    KEY = "key"
    TIME = "time"
    NOW = "now"
    HEADERS = "headers"
    SHARED = "shared"


#: A whole number from 0 to 2**64 - 1. A plain `int` has 64 bits with a sign.
U64: TypeAlias = Annotated[int, Mark.U64]
#: Any JSON value, as `json.loads` gives it. A number that is passed on unchanged keeps all its digits.
Json: TypeAlias = Annotated[Any, Mark.JSON]
#: A parameter that gets the record's key.
Key: TypeAlias = Annotated[str, Mark.KEY]
#: A parameter that gets the record's event time. Write `Time | None` if it may have none.
Time: TypeAlias = Annotated[datetime, Mark.TIME]
#: A parameter of a process handler that gets the wall clock.
Now: TypeAlias = Annotated[datetime, Mark.NOW]
#: A parameter that gets the record's headers.
Headers: TypeAlias = Annotated[dict[str, bytes], Mark.HEADERS]
#: A parameter of a process handler that gets the state that all keys read.
Shared: TypeAlias = Annotated[_T, Mark.SHARED]


@dataclass(frozen=True)
class Named:
    """A field's name in records, if Python cannot spell it: `sender: Annotated[str, Named("from")]`."""

    name: str


@dataclass(frozen=True)
class Precision:
    """The type of a decimal, as in `Annotated[Decimal, Precision(12, 2)]`. A plain `Decimal` is `Precision(18, 3)`."""

    digits: int
    scale: int = 0


@dataclass(frozen=True)
class Window:
    """A window's bounds. A count window has none, so write `Window | None` to serve those too."""

    start: datetime
    end: datetime


class Clock(IntEnum):
    EVENT = 1
    WALL = 2


@dataclass(frozen=True)
class Timer:
    """A timer that has fired."""

    clock: Clock
    at: datetime


@dataclass
class Timers:
    """The timers of the record's key. A key has at most one for each clock and time."""

    #: Each timer, and whether it was cancelled.
    changes: list[tuple[Timer, bool]] = field(default_factory=list)

    def set(self, clock: Clock, at: datetime) -> None:
        self.changes.append((Timer(clock, at), False))

    def cancel(self, clock: Clock, at: datetime) -> None:
        self.changes.append((Timer(clock, at), True))


@dataclass(frozen=True)
class Tombstone:
    """A record with no value, as in `Order | Tombstone`."""


@dataclass(frozen=True)
class Keyed(Generic[_Value_co]):
    """An output with a new key."""

    key: str
    value: _Value_co


@dataclass(frozen=True)
class Timed(Generic[_Value_co]):
    """An output with a new event time."""

    time: datetime
    value: _Value_co


@dataclass(frozen=True)
class WithHeaders(Generic[_Value_co]):
    """An output with these headers in place of its input's."""

    headers: dict[str, bytes]
    value: _Value_co


@dataclass(frozen=True)
class Port(Generic[_Value_co]):
    """A named output. `class TooCold(Port[Reading])` is wired as `NODE.too_cold`."""

    value: _Value_co
