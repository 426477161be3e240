"""Imports a plugin into the interpreter, whose memory Eddy then saves. Only a build imports this."""

import gc
import importlib.util
import io
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from typing import Any

from componentize_py_types import Err
from wit_world.imports import entries, host

from . import _component, _entries, _sink
from ._diagnostics import format_load_error, locate_errors
from ._roles import read_functions
from ._snapshot import use_build_environment

PLUGIN_DIRECTORY = "/0/"
PACKAGES_DIRECTORY = "/2/"


class _LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = sum(record.levelno >= bound for bound in (logging.INFO, logging.WARNING, logging.ERROR))
        host.log(host.Level(level), self.format(record).encode(errors="replace").decode())


class WitWorld:
    def load_plugin(self, source: str) -> list[tuple[str, bytes]]:
        """Imports the file named `source`, and returns the bytecode files that this compiled for packages."""
        _sink.root = PLUGIN_DIRECTORY
        sys.path.append(PACKAGES_DIRECTORY.rstrip("/"))
        # Those finders have listed the directories of the interpreter's own build.
        sys.path_importer_cache.clear()
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True, encoding="utf-8", errors="replace")
        # Collections skip frozen objects, so instances keep sharing the snapshot's pages.
        gc.freeze()
        try:
            with use_build_environment(), _collect_bytecode() as bytecode_files:
                _import_plugin(source)
            _register_functions(source)
        except BaseException as error:
            raise Err(format_load_error(error, PLUGIN_DIRECTORY)) from None
        _entries.host = entries
        logging.basicConfig(handlers=[_LogHandler()], level=logging.INFO, format="%(message)s", force=True)
        gc.collect()
        gc.freeze()
        gc.set_threshold(50_000)
        return bytecode_files


@contextmanager
def _collect_bytecode() -> Iterator[list[tuple[str, bytes]]]:
    """Collects the files that `import` would write to the packages' `__pycache__`, which is read-only."""
    files: list[tuple[str, bytes]] = []

    def collect_file(self: SourceFileLoader, path: str, data: bytes, **_: Any) -> None:
        if path.startswith(PACKAGES_DIRECTORY):
            files.append((path.removeprefix("/"), bytes(data)))

    original_set_data = SourceFileLoader.set_data
    SourceFileLoader.set_data = collect_file  # type: ignore[method-assign, assignment]
    sys.dont_write_bytecode = False
    try:
        yield files
    finally:
        SourceFileLoader.set_data = original_set_data  # type: ignore[method-assign]
        sys.dont_write_bytecode = True


def _import_plugin(file_name: str) -> None:
    spec = importlib.util.spec_from_file_location("plugin", PLUGIN_DIRECTORY + file_name)
    assert spec and spec.loader
    sys.modules["plugin"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["plugin"])


def _register_functions(file_name: str) -> None:
    for function in read_functions():
        with locate_errors(function.target):
            if _component.functions_by_name.setdefault(function.name, function) is not function:
                raise TypeError(f"two functions are named `{function.name}`; rename one")
    if not _component.functions_by_name:
        raise TypeError(f"{file_name} marks no function; use a decorator such as @convert")
