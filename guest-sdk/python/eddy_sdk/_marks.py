"""The decorators. Hints are read later, once the whole plugin has been imported."""

from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Class = TypeVar("_Class", bound=type)

#: Each function or class, with its role.
roles: dict[Any, str] = {}
#: Each control handler, and whether it is a broadcast.
controls: dict[Any, bool] = {}


def convert(function: _Function) -> _Function:
    """A record gives zero or more records."""
    roles[function] = "convert"
    return function


def trigger(function: _Function) -> _Function:
    """A record gives yes or no."""
    roles[function] = "trigger"
    return function


def process(state: _Class) -> _Class:
    """A dataclass that is one key's state, with `record` and any of `timer` and control handlers."""
    roles[state] = "process"
    return state


def lookup(memo: _Class) -> _Class:
    """A dataclass that travels with a request, with `request`, `reply` and any of `timeout` and `failure`."""
    roles[memo] = "lookup"
    return memo


def aggregate(accumulator: _Class) -> _Class:
    """A dataclass that is one window's accumulator, with `add`, `merge` and `finish`."""
    roles[accumulator] = "aggregate"
    return accumulator


def control(method: _Function) -> _Function:
    """A control handler of a process. One that is named `control` needs no mark."""
    controls[method] = False
    return method


def broadcast(method: _Function) -> _Function:
    """A control handler that updates the `Shared` state. Put `@staticmethod` above it."""
    controls[method] = True
    return method


named_inputs: set[Any] = set()
#: The functions and classes that are marked with `keep_fields`.
field_keeping_targets: set[Any] = set()


def named_input(method: _Function) -> _Function:
    """A handler of a process for a further input, which has its own type of record."""
    named_inputs.add(method)
    return method


def keep_fields(target: _Function) -> _Function:
    """The host merges each output of this convert, process or lookup into its input record."""
    field_keeping_targets.add(target)
    return target
