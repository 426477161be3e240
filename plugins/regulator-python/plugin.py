"""Keeps each sensor's readings in a band, by feeding back a factor that scales the next one."""

from dataclasses import dataclass
from typing import Self

from eddy_sdk import U64, Key, Window, aggregate, convert, process, trigger


@dataclass
class Reading:
    id: str
    seq: U64
    value: float


@dataclass
class Adjusted:
    id: str
    seq: U64
    value: float
    factor: float


@process
@dataclass
class Adjust:
    """Scales a reading by its sensor's factor. A control sets the factor."""

    factor: float = 1.0

    def record(self, reading: Reading) -> Adjusted:
        return Adjusted(reading.id, reading.seq, reading.value * self.factor, self.factor)

    def control(self, factor: float) -> None:
        self.factor = factor


@trigger
def out_of_band(adjusted: Adjusted, *, low: float, high: float) -> bool:
    """Fires above the band, or below it while the sensor is being held back."""
    return adjusted.value > high or (adjusted.value < low and adjusted.factor < 1.0)


@convert
def to_control(adjusted: Adjusted, *, high: float) -> float:
    """Gives the next factor: a tenth lower above the band, and otherwise a tenth higher, up to 1."""
    return adjusted.factor * 0.9 if adjusted.value > high else min(adjusted.factor * 1.1, 1.0)


@dataclass
class TimedReading:
    id: str
    ts: int
    value: float


@dataclass
class Row:
    sensor: str
    at: int
    kpa: float


@convert
def to_row(reading: TimedReading) -> Row:
    """Gives a reading the column names of a table."""
    return Row(sensor=reading.id, at=reading.ts, kpa=reading.value)


@dataclass
class Level:
    value: float


@dataclass
class Summary:
    id: str
    #: Unix milliseconds.
    start: int
    count: U64
    max: float


@aggregate
@dataclass
class Stats:
    """Counts a sensor's readings in a window, and finds the highest."""

    count: U64 = 0
    max: float = 0.0

    def add(self, level: Level) -> None:
        self._take(1, level.value)

    def merge(self, later: Self) -> None:
        self._take(later.count, later.max)

    def finish(self, key: Key, window: Window) -> Summary:
        return Summary(key, round(window.start.timestamp() * 1000), self.count, self.max)

    def _take(self, count: int, highest: float) -> None:
        if count > 0 and (self.count == 0 or highest > self.max):
            self.max = highest
        self.count += count
