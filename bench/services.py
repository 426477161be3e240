"""Servers that several benchmarks use. Each listens on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from common import check


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(description: str, condition: Callable[[], bool], poll_interval: float = 0.05) -> None:
    deadline = time.monotonic() + 300
    while not condition():
        check(time.monotonic() < deadline, f"timed out waiting until {description}")
        time.sleep(poll_interval)


@contextmanager
def run_postgres(wal_level: str = "replica") -> Iterator[tuple[str, Callable[[str], str]]]:
    """Runs a new server from Debian's package. Yields its URL, and a function that runs SQL."""
    programs, port = max(Path("/usr/lib/postgresql").glob("*/bin")), find_free_port()
    # PostgreSQL does not run as root.
    account = "nobody" if os.geteuid() == 0 else None
    url = f"postgres://eddy@127.0.0.1:{port}/postgres"

    def run_sql(script: str) -> str:
        client = [str(programs / "psql"), url, "-qAt", "-vON_ERROR_STOP=1"]
        return subprocess.check_output(client, input=script, text=True).strip()

    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory:
        if account:
            shutil.chown(directory, account)
        subprocess.check_output(
            [programs / "initdb", "-D.", "-Ueddy", "-Atrust", "-EUTF8"], cwd=directory, user=account
        )
        command = [str(programs / "postgres"), "-D.", "-h127.0.0.1", f"-p{port}", "-k", "", f"-cwal_level={wal_level}"]
        with subprocess.Popen(command, cwd=directory, user=account, stderr=subprocess.DEVNULL) as server:
            try:
                wait_until("PostgreSQL starts", lambda: subprocess.call([programs / "pg_isready", "-qd", url]) == 0)
                yield url, run_sql
            finally:
                server.send_signal(signal.SIGINT)


@contextmanager
def run_mosquitto(config_path: Path) -> Iterator[int]:
    """Runs a new broker from Debian's package, whose sessions drop no message. Yields its port."""
    port = find_free_port()
    settings = ["allow_anonymous true", "set_tcp_nodelay true", "max_queued_messages 100000000"]
    config_path.write_text("\n".join([f"listener {port} 127.0.0.1", *settings, ""]))
    with subprocess.Popen(["/usr/sbin/mosquitto", "-c", config_path], stderr=subprocess.DEVNULL) as server:
        try:
            wait_until("Mosquitto starts", lambda: is_listening(port))
            yield port
        finally:
            server.terminate()


@contextmanager
def run_redis(keys: Iterable[str], value: str) -> Iterator[str]:
    """Runs a new server in which all the keys have the value. Yields its URL."""
    port = find_free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until("Redis starts", lambda: is_listening(port))
            script = "".join(f"SET {key} {value}\r\n" for key in keys)
            subprocess.check_output(["redis-cli", "-p", str(port), "--pipe"], input=script, text=True)
            yield f"redis://127.0.0.1:{port}"
        finally:
            server.terminate()
