from dataclasses import dataclass

from eddy_sdk import convert, process, trigger


@dataclass
class Reading:
    id: str
    value: float


@dataclass
class Adjusted:
    id: str
    value: float
    factor: float


# The host keeps one for each key.
@process
@dataclass
class Adjust:
    """Scales a reading by its sensor's factor. A control sets the factor."""

    factor: float = 1.0

    def record(self, reading: Reading) -> Adjusted:
        return Adjusted(reading.id, reading.value * self.factor, self.factor)

    def control(self, factor: float) -> None:
        self.factor = factor


@trigger
def too_high(adjusted: Adjusted, *, limit: float) -> bool:
    return adjusted.value > limit


@convert
def to_control(adjusted: Adjusted) -> float:
    return adjusted.factor / 2
