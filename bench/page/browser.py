"""Headless Chromium with one page open. No driver is attached, since that would cost more CPU time than the page."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

from services import wait_until

FLAGS = (
    "--headless",
    "--no-sandbox",
    "--no-first-run",
    "--window-size=1440,900",
    "--remote-debugging-port=0",
    # With no GPU, Chromium would emulate one.
    "--disable-gpu",
    # The browser's own updates are not the page's cost.
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-extensions",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


def read_stat_fields(path: Path) -> list[str]:
    """Returns the fields of `/proc/PID/stat` after the command's name, or none if the process has exited."""
    with contextlib.suppress(OSError):
        return path.read_text().rpartition(")")[2].split()
    return []


class Browser:
    def __init__(self, process_group: int, debugging_url: str) -> None:
        self.process_group, self.debugging_url = process_group, debugging_url

    def get_cpu_seconds(self) -> float:
        """Of all its processes, including those that have exited."""
        processes = map(read_stat_fields, Path("/proc").glob("[0-9]*/stat"))
        own_processes = (fields for fields in processes if fields and int(fields[2]) == self.process_group)
        return sum(int(ticks) for fields in own_processes for ticks in fields[11:15]) / os.sysconf("SC_CLK_TCK")

    @contextlib.contextmanager
    def suspend(self) -> Iterator[None]:
        os.killpg(self.process_group, signal.SIGSTOP)
        yield
        os.killpg(self.process_group, signal.SIGCONT)


@contextlib.contextmanager
def open_browser(url: str, profile_directory: Path) -> Iterator[Browser]:
    command = ["chromium", *FLAGS, f"--user-data-dir={profile_directory}", url]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True) as process:
        try:
            port_file = profile_directory / "DevToolsActivePort"
            wait_until("Chromium has started", lambda: port_file.exists() and "\n" in port_file.read_text())
            yield Browser(process.pid, f"http://127.0.0.1:{port_file.read_text().split()[0]}")
        finally:
            os.killpg(process.pid, signal.SIGKILL)
