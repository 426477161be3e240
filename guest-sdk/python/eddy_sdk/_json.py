"""JSON in which a number keeps its value, even if a `float` cannot represent it."""

import json
from typing import Any, ClassVar

#: A `float` represents any decimal with this many significant digits, within its range.
_EXACT_DIGIT_COUNT = 15


class _PreciseFloat(float):
    """The nearest `float` to a JSON number, which is written as the original literal. Arithmetic gives a `float`."""

    __slots__ = ("literal",)
    literal: str
    #: While there are no instances, the faster C encoder is safe.
    instance_count: ClassVar[int] = 0

    def __new__(cls, value: Any) -> Any:
        """`statistics` converts a result to the type of its inputs, and that result has no literal."""
        return float(value)

    @staticmethod
    def from_literal(literal: str) -> float:
        number = float.__new__(_PreciseFloat, literal)
        number.literal = literal
        _PreciseFloat.instance_count += 1
        return number

    def __del__(self) -> None:
        type(self).instance_count -= 1

    def __reduce__(self) -> tuple[Any, ...]:
        return _PreciseFloat.from_literal, (self.literal,)

    def __repr__(self) -> str:
        return self.literal


def _get_significant_digits(literal: str) -> str:
    return literal.lower().partition("e")[0].replace(".", "").strip("-0")


def _parse_float(literal: str) -> float:
    number = float(literal)
    if len(literal) <= _EXACT_DIGIT_COUNT and 1e-300 < abs(number) < 1e300:
        return number
    shortest = repr(number)
    if shortest == literal or _get_significant_digits(shortest) == _get_significant_digits(literal):
        return number
    return _PreciseFloat.from_literal(literal)


decode_json = json.JSONDecoder(parse_float=_parse_float).decode
_encode_standard = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def encode_json(value: Any) -> str:
    return _encode_precise(value) if _PreciseFloat.instance_count else _encode_standard(value)


def _encode_precise(value: Any) -> str:
    """The standard encoder has no hook for subclasses of `float`."""
    if isinstance(value, _PreciseFloat):
        return value.literal
    if isinstance(value, dict):
        return f"{{{','.join([f'{_encode_key(key)}:{_encode_precise(item)}' for key, item in value.items()])}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join([_encode_precise(item) for item in value])}]"
    return _encode_standard(value)


def _encode_key(key: Any) -> str:
    return _encode_standard(key) if isinstance(key, str) else _encode_standard({key: 0})[1 : -len(":0}")]
