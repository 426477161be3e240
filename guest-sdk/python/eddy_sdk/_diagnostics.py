"""Formats an error from loading a plugin: the author's file and line, the cause and a fix, with no traceback."""

import inspect
import linecache
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

#: The attribute of an exception that lists the definitions which were being read, innermost first.
_DEFINITIONS = "_eddy_definitions"
_DECORATOR_CALL_ERROR = re.compile(
    r"(convert|trigger|process|lookup|aggregate|control|broadcast)\(\) (missing 1 required|got an unexpected)"
)


@contextmanager
def locate_errors(definition: Any, field_name: str | None = None) -> Iterator[None]:
    """Attributes an exception to a function or a class, or to the class's field `field_name`."""
    try:
        yield
    except Exception as error:
        vars(error).setdefault(_DEFINITIONS, []).append((definition, field_name))
        raise


def format_load_error(error: BaseException, plugin_directory: str) -> str:
    summary = traceback.TracebackException.from_exception(error)
    # Unlike `str`, this has Python's suggestion for a misspelled name.
    lines = "".join(summary.format_exception_only()).splitlines()
    if isinstance(error, SyntaxError):
        lines = [line for line in lines if not line.startswith(" ")]
    message, details = "\n".join(lines), _suggest_fix(error)
    locations = (location for location in _list_locations(error) if location[0].startswith(plugin_directory))
    if location := next(locations, None):
        path, line_number = location
        message = f"{path.removeprefix(plugin_directory)}:{line_number}: {message}"
        details.insert(0, linecache.getline(path, line_number).strip()[:200])
    message = message.replace(f"({plugin_directory}", "(").replace(" (/1/eddy_sdk/__init__.py)", "")
    return "\n    ".join([message, *filter(None, details)]).encode(errors="replace").decode()


def _list_locations(error: BaseException) -> Iterator[tuple[str, int]]:
    """Yields paths and line numbers, from the most to the least specific."""
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        yield error.filename, error.lineno
    for frame, line_number in reversed(list(traceback.walk_tb(error.__traceback__))):
        yield frame.f_code.co_filename, line_number
    # The SDK raises a new exception to prefix a message with the name of the enclosing definition.
    if error.__context__:
        yield from _list_locations(error.__context__)
    for definition, field_name in getattr(error, _DEFINITIONS, ()):
        # A class that `make_dataclass` or `type` created has no source.
        with suppress(OSError, TypeError):
            yield _find_definition(definition, field_name)


def _find_definition(definition: Any, field_name: str | None) -> tuple[str, int]:
    """Returns the line of the field, or else the first line after the decorators."""
    definition = inspect.unwrap(definition)
    lines, first_line_number = inspect.getsourcelines(definition)
    pattern = rf"\s*{field_name}\s*:" if field_name else r"\s*(async|def|class)\s"
    offset = next((index for index, line in enumerate(lines) if re.match(pattern, line)), 0)
    return inspect.getfile(definition), first_line_number + offset


def _suggest_fix(error: BaseException) -> list[str]:
    if isinstance(error, TypeError) and (match := _DECORATOR_CALL_ERROR.match(str(error))):
        return [f"Write `@{match[1]}` with no parentheses. It takes no arguments."]
    if not isinstance(error, ModuleNotFoundError) or not error.name:
        return []
    package = error.name.partition(".")[0]
    if package in sys.stdlib_module_names:
        return [f"Eddy's Python runtime does not have `{error.name}`. See Runtime limits in docs/plugins/python.md."]
    if package in sys.modules:
        return []
    return [
        f"If `{package}` is a package, list it in a requirements.txt beside plugin.py. It needs a pure Python wheel.",
        "Only a plugin that is a directory can import its other files and its requirements.",
    ]
