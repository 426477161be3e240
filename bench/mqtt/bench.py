"""MQTT.

Readings of about 100 bytes at QoS 1, through Mosquitto on the same cores, with `set_tcp_nodelay` and no persistence.
The sink publishes a file to a topic for each sensor. The source then reads them from its session's queue, and syncs its
log before each acknowledgement. `tests/tools/mosquitto` installs the broker.
"""

import os
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

from common import (
    BENCH_DIRECTORY,
    Bench,
    Process,
    Row,
    Run,
    check,
    format_rate_and_cpu,
    prepare_readings,
    select_median,
)
from services import run_mosquitto, wait_until

RECORD_DIVISOR = 50


def measure_sink_and_source(bench: Bench, source: Path) -> tuple[Run, Run]:
    def stop_when_complete(process: Process) -> None:
        size = source.stat().st_size
        wait_until("all rows are read", lambda: bench.output.exists() and bench.output.stat().st_size >= size, 0.005)
        os.kill(process.pid, signal.SIGTERM)

    with run_mosquitto(bench.scratch / "mosquitto.conf") as port:
        # This creates the session that the source resumes.
        subscription = ["-c", "-i", "bench", "-q", "1", "-t", "readings/#", "-E"]
        subprocess.check_call(["mosquitto_sub", "-h", "127.0.0.1", "-p", str(port), *subscription])
        url = f"mqtt://127.0.0.1:{port}"
        sink_run = bench.run_eddy(BENCH_DIRECTORY / "mqtt" / "sink.toml", INPUT=source, BROKER=url)
        source_run = bench.run_eddy(
            BENCH_DIRECTORY / "mqtt" / "source.toml", while_running=stop_when_complete, BROKER=url
        )
    check(bench.output.read_bytes() == source.read_bytes(), "the source's output differs from the sink's input")
    return sink_run, source_run


def run(bench: Bench) -> Iterator[Row]:
    source = prepare_readings(bench.records // RECORD_DIVISOR)
    pairs = [measure_sink_and_source(bench, source) for _ in range(bench.repeat)]
    for index, workload in enumerate(["A file to MQTT", "MQTT to a file"]):
        yield Row(
            workload, format_rate_and_cpu(select_median([pair[index] for pair in pairs], lambda result: result.seconds))
        )
