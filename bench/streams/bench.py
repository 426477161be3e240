"""Live inputs and stdout.

The feedback job reads a quarter as many readings as the main input from each source that is not a finished file or
Kafka. All but the followed file are logged for recovery. The senders are in Python, on the same cores. A source that
has no end is stopped by SIGTERM once the last row has been written.
"""

import http.client
import os
import shutil
import signal
import socket
from collections.abc import Callable, Iterator
from pathlib import Path

from common import (
    FEEDBACK_JOB,
    Bench,
    Process,
    Row,
    check,
    check_regulator_output,
    format_rate_and_cpu,
    prepare_readings,
)
from services import find_free_port, is_listening, wait_until

POST_BYTES = 1 << 20


def pipe(source: Path, process: Process) -> None:
    with source.open("rb") as file, os.fdopen(os.dup(process.stdin), "wb") as stdin:
        shutil.copyfileobj(file, stdin, 1 << 20)


def serve(source: Path, server: socket.socket) -> None:
    with server.accept()[0] as connection, source.open("rb") as file:
        connection.sendfile(file)


def post(source: Path, port: int) -> None:
    """One request at a time, since the loop's output depends on the order."""
    wait_until("the source listens", lambda: is_listening(port), poll_interval=0.002)
    client = http.client.HTTPConnection("127.0.0.1", port)

    def is_accepted(body: bytes) -> bool:
        client.request("POST", "/", body)
        (reply := client.getresponse()).read()
        check(reply.status in (200, 429), f"the source returned {reply.status}")
        return reply.status == 200

    with source.open("rb") as file:
        while body := file.read(POST_BYTES) + file.readline():
            wait_until("the source accepts the request", lambda: is_accepted(body), poll_interval=0.001)


def run(bench: Bench) -> Iterator[Row]:
    source = prepare_readings(bench.records // 4)
    bench.run_eddy(FEEDBACK_JOB, INPUT=source)
    output_bytes = bench.output.stat().st_size

    def measure(workload: str, table: str, send: Callable[[Process], object], ends: bool = True) -> Row:
        def send_input(process: Process) -> None:
            send(process)
            if not ends:
                wait_until(
                    "all is written",
                    lambda: bench.output.exists() and bench.output.stat().st_size == output_bytes,
                    0.002,
                )
                os.kill(process.pid, signal.SIGTERM)

        setting = f'--set=sources.readings={{ key = "id", format = "jsonl", {table} }}'
        result = bench.measure_median(
            lambda: bench.run_eddy(FEEDBACK_JOB, setting, while_running=send_input), lambda run: run.seconds
        )
        check_regulator_output(source, bench.output, compared_rows=50_000)
        return Row(workload, format_rate_and_cpu(result))

    yield measure("From stdin", 'type = "stdin"', lambda process: pipe(source, process))
    with socket.create_server(("127.0.0.1", 0)) as server:
        table = f'type = "socket", connect = "127.0.0.1:{server.getsockname()[1]}", reconnect = false'
        yield measure("From a socket", table, lambda _: serve(source, server))
    port = find_free_port()
    yield measure("From POSTs of 1 MiB", f'type = "http", listen = {port}', lambda _: post(source, port), ends=False)
    log = bench.output.with_name("growing.jsonl")
    table = f'type = "file", path = "{log}", follow = true'
    yield measure("From a file as it grows", table, lambda _: shutil.copyfile(source, log), ends=False)

    printing = '--set=sinks.out={ type = "stdout", inputs = ["adjust"] }'
    printed = bench.run_eddy_median(FEEDBACK_JOB, printing, INPUT=source)
    bench.output.write_text(printed.stdout)
    check_regulator_output(source, bench.output, compared_rows=50_000)
    yield Row("From a file to stdout", format_rate_and_cpu(printed))
