"""Takes type hints apart."""

import re
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from ._types import Mark


def resolve(hint: Any) -> Any:
    """Looks through the alias that a `type` statement makes."""
    return resolve(hint.__value__) if type(hint).__name__ == "TypeAliasType" else hint


def members(hint: Any) -> list[Any]:
    """The alternatives of a union, or else the hint alone."""
    hint = resolve(hint)
    if get_origin(hint) in (Union, UnionType):
        return [inner for member in get_args(hint) for inner in members(member)]
    return [NoneType if hint is None else hint]


def without(hint: Any, unwanted: type) -> tuple[Any, bool]:
    """Of `T | unwanted` or `T`: `T`, and whether the other was there."""
    everything = members(hint)
    rest = [member for member in everything if member is not unwanted]
    if len(rest) != 1:
        raise TypeError(f"{hint} is not one type; use a dataclass with optional fields, or Json")
    return rest[0], len(everything) > 1


def annotations(hint: Any) -> tuple[Any, ...]:
    return get_args(hint)[1:] if get_origin(hint) is Annotated else ()


def mark(hint: Any) -> Mark | None:
    return next((note for note in annotations(hint) if isinstance(note, Mark)), None)


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
