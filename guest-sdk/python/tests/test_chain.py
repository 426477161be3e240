"""A chained loop is compared with separate calls, which pass tables as the host does."""

import functools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pytest
from eddy_sdk import Json, Key
from eddy_sdk._chain import Chain
from eddy_sdk._codecs import STRING, Dataclass
from eddy_sdk._purity import find_read_fields, only_stores_fields
from eddy_sdk._roles import FIRST_CONTROL, REPORT, Convert, Process, Trigger

#: The outputs, the last state and the count of controls.
Result = tuple[bytes, bytes, int]


def create_keys(row_count: int) -> list[tuple[str, bytes]]:
    return [("key", STRING.write_table(["k"] * row_count))]


class Loop:
    def __init__(self, process: Any, trigger: Any = None, convert: Any = None) -> None:
        opened = Process(process).open(b"")
        assert isinstance(opened, Process)
        self.process = opened
        self.trigger: Any = trigger and Trigger(trigger).open(b"")
        self.convert: Any = convert and Convert(convert).open(b"")
        self.chain = Chain(self.process, self.trigger, self.convert, 0)
        self.initial_state = self.process.state.write_one(process())

    def run_chained(self, values: list[Any], max_controls: int = 100) -> Result | None:
        batch = [self.process.input.write_table(values)], create_keys(len(values))
        kinds = bytes([0] * (len(values) - 1) + [REPORT])
        result = self.chain.run(batch, kinds, [0] * len(values), self.initial_state, max_controls)
        assert self.process.scope.sink.take_outputs() == ([], [b""], {})
        return (result.outputs, result.states, result.control_count) if result else None

    def run_unchained(self, values: list[Any]) -> Result | None:
        """Returns `None` if a row fails."""
        state, outputs, control_count = self.initial_state, [], 0
        sink, keys = self.process.scope.sink, create_keys(1)
        functions = [function for function in (self.process, self.trigger, self.convert) if function]
        for value in values:
            events = deque([(0, self.process.input.write_table([value]))])
            while events:
                kind, table = events.popleft()
                tables = [table if index == kind else b"" for index in range(FIRST_CONTROL + 1)]
                state, _ = self.process.run((tables, keys), bytes([kind | REPORT]), [0], state)
                for cell in sink.codecs[0].read_table(sink.take_outputs()[1][0]):
                    outputs.append(cell)
                    controls = self._get_controls(sink.codecs[0].write_table([cell]))
                    events.extend((FIRST_CONTROL, control) for control in controls)
                    control_count += len(controls)
                if [failure for function in functions for failure in function.scope.sink.take_failures()]:
                    return None
        return sink.codecs[0].write_table(outputs), state, control_count

    def _get_controls(self, output: bytes) -> list[bytes]:
        if self.trigger and not self.trigger.test(([output], create_keys(1))):
            return []
        if not self.convert:
            return [output]
        self.convert.run(([output], create_keys(1)))
        sink = self.convert.scope.sink
        return [sink.codecs[0].write_table([cell]) for cell in sink.codecs[0].read_table(sink.take_outputs()[1][0])]

    def assert_matches_unchained(self, values: list[Any]) -> None:
        expected = self.run_unchained(values)
        assert expected is not None and expected[2] > 0
        assert self.run_chained(values) == expected


@dataclass
class Level:
    value: float


@dataclass
class Gauge:
    """Emits an `int` in a `float` field for an even record, and logs the `repr` of each control."""

    log: str = ""

    def record(self, n: int) -> Level:
        return Level(n / 2 if n % 2 else n)

    def control(self, level: Level) -> None:
        self.log += repr(level)


def is_float(level: Level) -> bool:
    return isinstance(level.value, float)


def round_level(level: Level) -> Level:
    return Level(round(level.value))


def reset_level(level: Level) -> bool:
    level.value = 0.0
    return True


@dataclass
class Doubled:
    """Has the fields of `Level`."""

    value: float

    def __post_init__(self) -> None:
        self.value *= 2


def is_large(doubled: Doubled) -> bool:
    return doubled.value > 2


def repeat_level(level: Level, key: Key) -> Iterator[Level]:
    for _ in range(len(key) + 1):
        level.value += 1
        yield level


@pytest.mark.parametrize("trigger", [None, is_float, reset_level, is_large])
@pytest.mark.parametrize("convert", [None, round_level, repeat_level])
def test_each_function_gets_a_decoded_value(trigger: Any, convert: Any) -> None:
    Loop(Gauge, trigger, convert).assert_matches_unchained([1, 2, 3, 4])


@dataclass
class History:
    values: list[float] = field(default_factory=list)

    def record(self, n: int) -> "History":
        self.values.append(float(n))
        return self

    def control(self, history: "History") -> "History | None":
        self.values = history.values
        self.values.append(0.5)
        return self if len(self.values) < 4 else None


def test_output_may_alias_the_state_and_state_may_keep_a_control() -> None:
    def pop_value(history: History) -> bool:
        return history.values.pop() > 0

    Loop(History, pop_value).assert_matches_unchained([1, 0, 2])


@dataclass
class Counter:
    total: int = 0

    def record(self, n: int) -> int:
        self.total += n
        return n * 2

    def control(self, n: int) -> None:
        self.total += n % 2


@pytest.mark.parametrize("control", [2**63, 1.0, "1", None])
def test_invalid_control_is_not_chained(control: Any) -> None:
    def get_control(n: int) -> int:
        return control if n == 4 else n

    loop = Loop(Counter, None, get_control)
    assert loop.run_unchained([1, 2]) is None and loop.run_chained([1, 2]) is None
    loop.assert_matches_unchained([1, 3])


@pytest.mark.parametrize("values", [[2**62], [2**62 - 1] * 3 + [-(2**62)]], ids=["output", "intermediate state"])
def test_integer_out_of_range_is_not_chained(values: list[Any]) -> None:
    def is_zero(n: int) -> bool:
        return n == 0

    loop = Loop(Counter, is_zero)
    assert loop.run_unchained(values) is None and loop.run_chained(values) is None


def test_state_that_encoding_would_change_is_not_chained() -> None:
    @dataclass
    class Factor:
        factor: float = 1.0

        def record(self, n: int) -> int:
            self.factor = n
            return n

        def control(self, n: int) -> None:
            pass

    assert Loop(Factor).run_chained([1]) is None


def test_control_handler_sees_a_decoded_state() -> None:
    @dataclass
    class Document:
        body: Json = None

        def record(self, n: int) -> int:
            self.body = {n: (n,)}
            return n

        def control(self, n: int) -> None:
            self.body = repr(self.body)

    Loop(Document).assert_matches_unchained([1])


def test_control_handler_sees_no_attribute_that_is_not_a_field() -> None:
    @dataclass
    class Probe:
        has_attribute: bool = False

        def record(self, n: int) -> int:
            self.undeclared = n
            return n

        def control(self, n: int) -> None:
            self.has_attribute = hasattr(self, "undeclared")

    Loop(Probe).assert_matches_unchained([1])


@dataclass
class Sample:
    label: str
    value: float


@dataclass(frozen=True, slots=True)
class FrozenSample:
    label: str
    value: float


@pytest.mark.parametrize("sample_class", [Sample, FrozenSample])
def test_handler_that_reads_fields_sees_each_record(sample_class: Any) -> None:
    @dataclass
    class Scaler:
        factor: float = 1.0

        def record(self, sample: sample_class) -> Sample:
            return Sample(sample.label, round(sample.value * self.factor))

        def control(self, factor: float) -> None:
            self.factor = factor

    def get_factor(sample: Sample) -> float:
        return len(repr(sample.value))

    Loop(Scaler, None, get_factor).assert_matches_unchained([("a", 1.0), ("b", 25.0), ("c", 3.0)])


def test_handler_that_keeps_its_record_gets_a_new_object() -> None:
    @dataclass
    class Recorder:
        samples: list[Sample] = field(default_factory=list)

        def record(self, sample: Sample) -> Sample:
            self.samples.append(sample)
            return sample

        def control(self, sample: Sample) -> None:
            pass

    def is_first(sample: Sample) -> bool:
        return sample.label == "a"

    Loop(Recorder, is_first).assert_matches_unchained([("a", 1.0), ("b", 2.0), ("c", 3.0)])


def test_invalid_field_that_no_function_reads_is_not_chained() -> None:
    @dataclass
    class Labeler:
        def record(self, label: int) -> Sample:
            return Sample(label or "zero", 1.0)  # type: ignore[arg-type]

        def control(self, value: float) -> None:
            pass

    def get_value(sample: Sample) -> float:
        return sample.value

    loop = Loop(Labeler, None, get_value)
    assert loop.run_unchained([0, 1]) is None and loop.run_chained([0, 1]) is None
    loop.assert_matches_unchained([0, 0])


def test_batch_with_a_control_row_is_chained() -> None:
    loop = Loop(Counter)
    tables = [loop.process.input.write_table(values) for values in ([2, 4], [], [], [3])]
    result = loop.chain.run((tables, []), bytes([0, FIRST_CONTROL, REPORT]), [0] * 3, loop.initial_state, 100)
    assert result and (result.output_rows, result.state_rows, result.control_count) == ([0, 2], [2], 2)
    assert loop.process.state.read_one(result.states) == Counter(7)


def test_row_that_reaches_max_controls_is_not_chained() -> None:
    loop = Loop(Gauge, None, repeat_level)
    assert loop.run_chained([1], max_controls=2) is None
    assert loop.run_chained([1], max_controls=3) == loop.run_unchained([1])


def test_only_field_reads_of_a_plain_dataclass_share_an_output() -> None:
    def compare_twice(level: Level, low: float) -> bool:
        return low < level.value or level.value > low

    assert [only_stores_fields(Dataclass(cls, ())) for cls in (Level, Doubled, History)] == [True, False, False]
    assert [find_read_fields(function, 0, ["value"]) for function in (is_float, compare_twice)] == [{"value"}] * 2
    escaping: list[Any] = [
        reset_level,
        functools.cache(is_float),
        lambda level: level,
        lambda level, other: max(level, other.value),
        lambda level: level.reset(),
        lambda level: lambda: level.value,
        lambda level: locals(),
        lambda *levels: levels[0].value,
    ]
    assert [function for function in escaping if find_read_fields(function, 0, ["value"]) is not None] == []
