"""Decimals, dates, named inputs and kept fields."""

from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any

import pytest
from eddy_sdk import Precision, keep_fields, named_input
from eddy_sdk._codecs import codec_of
from eddy_sdk._postcard import create_cell_decoder, create_cell_encoder
from eddy_sdk._roles import Process

Money = Annotated[Decimal, Precision(6, 2)]
Wide = Annotated[Decimal, Precision(38, 10)]
LARGEST = "9" * 28 + "." + "9" * 10


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (Money, Decimal("-0.05")),
        (Wide, Decimal(LARGEST)),
        (Wide, Decimal(f"-{LARGEST}")),
        (Decimal, Decimal("0.001")),
        (Annotated[Decimal | None, Precision(6, 4)], Decimal("0.0001")),
        (list[Money | None], [None, Decimal(0)]),
        (dict[str, date], {"first": date.min, "last": date.max}),
    ],
)
def test_value_round_trips_through_a_table_and_postcard(hint: Any, value: Any) -> None:
    codec = codec_of(hint)
    assert codec.read_one(codec.write_one(value)) == value
    encoded = create_cell_encoder(codec.schema)(codec.freeze(value))
    assert codec.thaw(create_cell_decoder(codec.schema)(encoded)) == value


@pytest.mark.parametrize("value", [Decimal("1.005"), Decimal(10_000), Decimal("NaN"), Decimal("1e999999"), 0.5, "1"])
def test_inexact_decimal_is_rejected(value: Any) -> None:
    with pytest.raises(TypeError, match=r"decimal\(6,2\)"):
        codec_of(Money).freeze(value)


def test_datetime_is_rejected_as_a_date() -> None:
    with pytest.raises(TypeError, match="is not a date"):
        codec_of(date).freeze(datetime.fromisoformat("2024-05-31T12:00:00Z"))


def test_wide_arithmetic_is_exact_once_a_decimal_is_declared() -> None:
    codec_of(Wide)
    assert str(Decimal(LARGEST) - Decimal("1e-10")) == LARGEST[:-1] + "8"


@keep_fields
@dataclass
class Account:
    balance: Money = Decimal("1.5")

    def record(self, amount: Money) -> "Account":
        self.balance += amount
        return self

    @named_input
    def closing(self, day: date) -> None:
        self.balance = Decimal(0)


def test_manifest_declares_named_inputs_and_kept_fields() -> None:
    manifest = Process(Account).describe()
    port = {"encoding": "postcard", "schema": "date"}
    assert manifest["keep_fields"]
    assert manifest["controls"] == [{"name": "closing", "port": port, "broadcast": False, "input": True}]
    assert manifest["state"]["schema"]["struct"]["fields"][0]["default"] == "1.50"
