"""Checks of the Python runtime. Each row names one, and gains a field if it passes."""

import importlib
import os
import sys
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, available_timezones

from eddy_sdk import Json, convert

BUILD_TIME_ZONE = ZoneInfo("Asia/Tokyo")

#: docs/plugins/python.md lists these, apart from those for other operating systems and those that only print.
UNAVAILABLE_MODULES = {
    *("antigravity", "this", "idlelib", "turtle", "turtledemo", "tkinter", "curses", "readline", "ensurepip", "venv"),
    *("bz2", "lzma", "ssl", "ctypes", "mmap", "pydoc_data"),
    *("fcntl", "grp", "pty", "pwd", "resource", "syslog", "termios", "tty"),
    *("msvcrt", "nt", "winreg", "winsound"),
}


def check_imports() -> None:
    failures = []
    for name in sorted(sys.stdlib_module_names - UNAVAILABLE_MODULES):
        try:
            if not name.startswith("_"):
                importlib.import_module(name)
        except ImportError as error:
            failures.append(f"{name}: {error}")
    assert not failures, failures


def check_codecs() -> None:
    assert "水".encode("shift_jis") == b"\x90\x85"
    assert b"\xd6".decode("koi8_r") == "ж"
    assert "é".encode("idna") == b"xn--9ca"
    assert "a".encode("utf-32-be") == b"\0\0\0a"


def check_time_zones() -> None:
    zones = [BUILD_TIME_ZONE, ZoneInfo("America/New_York"), ZoneInfo("Europe/Berlin")]
    for year in 2024, 2050:
        assert [datetime(year, 6, 1, 2, tzinfo=UTC).astimezone(zone).hour for zone in zones] == [11, 22, 4]
    assert {"America/Argentina/Salta", "UTC"} < available_timezones()


def check_file_system() -> None:
    assert sorted(os.listdir("/")) == sorted(os.listdir("/usr/../..")) == ["0", "python", "usr"]
    assert os.listdir("/0") == ["plugin.py"]
    for path, mode in ("/etc/passwd", "r"), ("/../etc/passwd", "r"), ("/0/plugin.py", "a"), ("/new", "w"):
        try:
            open(path, mode).close()
        except OSError:
            continue
        raise AssertionError(f"opened {path} with mode {mode}")


@convert
def step(row: Json) -> Json:
    globals()[f"check_{row['check']}"]()
    return row | {"passed": 1}
