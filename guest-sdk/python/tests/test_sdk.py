import copy
import json
import random
import statistics
import struct
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, Literal

import pytest
from eddy_sdk import U64, Key, Keyed, Request
from eddy_sdk._codecs import codec_of
from eddy_sdk._json import decode_json, encode_json
from eddy_sdk._roles import Convert, Process


def table(hint: Any, values: list[Any]) -> bytes:
    codec = codec_of(hint)
    return codec.write_table(list(map(codec.freeze, values)))


def values_of(hint: Any, table: bytes) -> list[Any]:
    codec = codec_of(hint)
    return list(map(codec.thaw, codec.read_table(table)))


@dataclass
class Nothing:
    pass


@dataclass(kw_only=True)
class Nested:
    whole: U64
    text: str | None
    blobs: dict[str, list[bytes]]
    at: datetime
    color: Literal["red", "green"]
    nothings: list[Nothing]


def nested(dice: random.Random) -> Nested:
    def text() -> str:
        return "".join(dice.choices("\0\x0101\ufeff😀", k=dice.randrange(5)))

    return Nested(
        whole=dice.choice([0, 2**64 - 1]),
        text=dice.choice([None, text()]),
        blobs={text(): [dice.randbytes(dice.randrange(3))] * dice.randrange(3) for _ in range(dice.randrange(3))},
        at=datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=dice.randint(-(10**16), 10**17)),
        color="red" if dice.random() < 0.5 else "green",
        nothings=[Nothing()] * dice.randrange(3),
    )


def test_values_come_back_from_a_table_as_they_went() -> None:
    for seed in range(200):
        dice = random.Random(seed)
        values = [nested(dice) for _ in range(dice.randrange(5))]
        assert values_of(Nested, table(Nested, values)) == values, f"seed {seed}"


@dataclass
class Positive:
    n: int

    def __post_init__(self) -> None:
        if self.n < 1:
            raise ValueError("too small")


def test_a_bad_input_or_output_fails_only_its_row() -> None:
    def square(number: Positive) -> Keyed[Positive]:
        return Keyed(str(number.n), Positive(number.n**2))

    opened = Convert(square).open(b"")
    assert isinstance(opened, Convert)
    opened.run(([table(int, [2, 0, 2**32, 3])], []))
    rows, [outputs], extra = opened.scope.sink.take_outputs()
    assert (rows, values_of(int, outputs), values_of(str | None, extra["key"])) == ([0, 3], [4, 9], ["2", "3"])
    assert opened.scope.sink.take_failures() == [
        (1, "ValueError: too small"),
        (2, f"an output does not fit its type: `n`: {2**64} does not fit i64"),
    ]


@dataclass
class Seen:
    all: list[int] = field(default_factory=list)

    def record(self, n: int) -> "Seen":
        self.all.append(n)
        return self


def test_a_later_row_cannot_change_an_earlier_output_or_report() -> None:
    opened = Process(Seen).open(b"")
    assert isinstance(opened, Process)
    states, _ = opened.run(([table(int, [1, 2])], []), b"\x80\x80", [0, 0], table(Seen, [Seen()]))
    _, [outputs], _ = opened.scope.sink.take_outputs()
    assert values_of(Seen, outputs) == values_of(Seen, states) == [Seen([1]), Seen([1, 2])]


def test_signature_errors_suggest_a_fix() -> None:
    def forgets_the_star(n: int, limit: int) -> int:
        return n + limit

    def has_two_outputs(n: int) -> int | str:
        return n

    def takes_anything(n: object) -> int:
        return 0

    for function, advice in [(forgets_the_star, r"put `\*,`"), (has_two_outputs, "a Port"), (takes_anything, "Json")]:
        with pytest.raises(TypeError, match=advice):
            Convert(function)


def test_text_stays_text_in_a_url() -> None:
    assert Request.get("/items/", "a/b?é", query={"x y": "1&z=2"}).path == "/items/a%2Fb%3F%C3%A9?x%20y=1%26z%3D2"


def test_json_numbers_keep_their_values() -> None:
    generator = random.Random(0)
    for _ in range(2000):
        digits = "".join(generator.choices("0123456789", k=generator.randint(1, 25)))
        exponent = generator.choice(["", f"E{generator.randint(-420, 420)}"])
        literal = f"{generator.choice(['', '-'])}{generator.randrange(100)}.{digits}{exponent}"
        record = copy.deepcopy(decode_json(f'{{"a":[{literal}]}}'))
        assert record["a"][0] == float(literal)
        output = json.loads(encode_json(record | {1: "é"}), parse_float=Decimal)
        assert output == {"a": [Decimal(literal)], "1": "é"}, literal


def test_arithmetic_on_a_long_json_number_gives_a_plain_float() -> None:
    number = decode_json("0.33333333333333333333")
    assert encode_json([number * 3, statistics.mean([number])]) == "[1.0,0.3333333333333333]"
    assert Decimal(str(number)) == Decimal("0.33333333333333333333")


def test_key_that_is_not_utf8_fails_only_its_row() -> None:
    def get_key(_: int, key: Key) -> str:
        return key

    opened = Convert(get_key).open(b"")
    assert isinstance(opened, Convert)
    keys = table(str, ["", "\ufffd", "\ufffd"]) + struct.pack("<QII", 4, 1, 0)
    opened.run(([table(int, [0, 0, 0])], [("key", keys)]))
    assert opened.scope.sink.take_outputs()[:2] == ([0, 2], [table(str, ["", "\ufffd"])])
    assert opened.scope.sink.take_failures() == [(1, "ValueError: the key is not text: it is invalid UTF-8")]
