"""Compiles the standard library of componentize-py's interpreter to bytecode, in `stdlib/` beside this file.

It runs inside that interpreter, which is the only place where those sources are available.
"""

import py_compile
import shutil
import sys
from pathlib import Path

#: These need a display, a terminal, subprocesses or native libraries.
EXCLUDED_PACKAGES = {"ctypes", "curses", "ensurepip", "idlelib", "pydoc_data", "tkinter", "turtledemo", "venv"}


def export_stdlib(source_directory: Path, output_directory: Path) -> None:
    for source in source_directory.rglob("*"):
        relative_path = source.relative_to(source_directory)
        if relative_path.parts[0] in EXCLUDED_PACKAGES or source.suffix not in (".py", ".json"):
            continue
        output = output_directory / relative_path
        output.parent.mkdir(parents=True, exist_ok=True)
        if source.suffix == ".py":
            mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
            py_compile.compile(str(source), str(output.with_suffix(".pyc")), doraise=True, invalidation_mode=mode)
        else:
            shutil.copyfile(source, output)


export_stdlib(Path(sys.prefix), Path(__file__).with_name("stdlib"))
