"""Conservative checks that let a chained loop skip a copy. Each rejects anything that it does not recognize."""

import dis
import inspect
from collections.abc import Collection
from itertools import pairwise
from types import MemberDescriptorType
from typing import Any

from ._codecs import Dataclass

#: With these, a function can reach its argument without naming it.
_REFLECTION_NAMES = frozenset({"locals", "vars", "eval", "exec", "f_locals"})


def only_stores_fields(codec: Dataclass) -> bool:
    """Whether the fields are immutable scalars, which the class stores and returns with no code of the author's."""
    cls: Any = codec.cls
    has_descriptor = any(
        hasattr(attribute, "__get__") and not isinstance(attribute, MemberDescriptorType)
        for attribute in (inspect.getattr_static(cls, name, None) for name in codec.attributes)
    )
    return (
        codec.constructor is not None
        and _is_generated(cls.__init__)
        and (cls.__setattr__ is object.__setattr__ or _is_generated(cls.__setattr__))
        and cls.__new__ is object.__new__
        and cls.__getattribute__ is object.__getattribute__
        and type(cls) is type
        and not hasattr(cls, "__post_init__")
        and not hasattr(cls, "__del__")
        and not has_descriptor
    )


def _is_generated(method: Any) -> bool:
    """Whether `@dataclass` wrote `method`."""
    return inspect.isfunction(method) and method.__code__.co_filename == "<string>"


def find_read_fields(function: Any, parameter_index: int, fields: Collection[str]) -> set[str] | None:
    """The `fields` that `function` reads from a parameter, or `None` if it has any other use of that parameter."""
    if not inspect.isfunction(function) or function.__code__.co_argcount <= parameter_index:
        return None
    code = function.__code__
    parameter, read_fields = code.co_varnames[parameter_index], set()
    if parameter in code.co_cellvars or code.co_flags & inspect.CO_GENERATOR or _REFLECTION_NAMES & set(code.co_names):
        return None
    for instruction, following in pairwise(dis.get_instructions(code)):
        # One instruction may load two variables, of which the second is then on top of the stack.
        variables = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
        if "FAST" in instruction.opname and parameter in variables:
            is_on_top = "LOAD_FAST" in instruction.opname and variables.index(parameter) == len(variables) - 1
            if not (is_on_top and following.opname == "LOAD_ATTR" and following.argval in fields):
                return None
            read_fields.add(following.argval)
    return read_fields
