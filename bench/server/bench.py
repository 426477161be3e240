"""The server.

Throughput is that of the feedback job from `eddy job submit --wait` to its return, beside the whole of `eddy run`, in
alternating runs. The same job is then updated again and again while it reads at full speed: the pause is how long it
took no input, by the server's clock. Idle jobs are copies of it that follow a file, and have each been through 100
readings, so that their plugins are instantiated.
"""

import json
import os
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from common import (
    EDDY,
    FEEDBACK_JOB,
    REPO,
    Bench,
    Row,
    check,
    check_regulator_output,
    compute_ratio,
    count_lines,
    format_rate,
    prepare_readings,
    read_cpu_seconds,
    run_timed,
)
from services import wait_until

IDLE_JOBS = 200
WARM_UP_SECONDS, IDLE_SECONDS = 15, 10


class Server:
    def __init__(self, process: subprocess.Popen[bytes], data: Path) -> None:
        self.process, self.data = process, data

    def run_command(self, *args: str | Path, **env: str | Path) -> float:
        """Runs a command against the server, and returns how long it took."""
        return run_timed([EDDY, *args], {"EDDY_DATA_DIR": self.data, "PLUGINS": REPO / "plugins", **env}).seconds

    def call_api(self, method: str, path: str) -> Any:
        url, token = ((self.data / name).read_text().strip() for name in ("url", "token"))
        request = urllib.request.Request(
            f"{url}/api/{path}", method=method, headers={"Authorization": f"Bearer {token}"}
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return json.load(reply)

    def get_cpu_seconds(self) -> float:
        return read_cpu_seconds(self.process.pid)

    def get_resident_bytes(self) -> int:
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@contextmanager
def serve(bench: Bench, inputs: Path) -> Iterator[Server]:
    """A new server that has the regulator compiled."""
    directory = bench.reset_run_directory()
    options: list[str | Path] = [
        "--listen",
        "0",
        "--data-dir",
        directory / "data",
        "--allow",
        directory,
        "--allow",
        inputs,
    ]
    with subprocess.Popen([EDDY, "serve", "--quiet", *options]) as process:
        try:
            wait_until("the server listens", (directory / "data" / "url").exists)
            server = Server(process, directory / "data")
            server.run_command("plugin", "upload", REPO / "plugins" / "regulator")
            yield server
        finally:
            process.terminate()


def measure_throughput(bench: Bench, source: Path) -> Row:
    def measure_server_rate() -> float:
        with serve(bench, source.parent) as server:
            seconds = server.run_command("job", "submit", FEEDBACK_JOB, "--wait", INPUT=source, OUTPUT=bench.output)
        check_regulator_output(source, bench.output)
        return bench.records / seconds

    server_rates, run_rates = bench.measure_pairs(
        measure_server_rate, lambda: bench.run_eddy(FEEDBACK_JOB, INPUT=source).rate
    )
    return Row(
        "Feedback through the server",
        f"{format_rate(statistics.median(server_rates))}, {compute_ratio(server_rates, run_rates).format_percent()}",
        f"`eddy run`: {format_rate(statistics.median(run_rates))}",
    )


def measure_update_pause(bench: Bench, source: Path) -> Row:
    pauses: list[float] = []
    for _ in range(bench.repeat):
        with serve(bench, source.parent) as server:
            server.run_command("job", "submit", FEEDBACK_JOB, INPUT=source, OUTPUT=bench.output)
            server.run_command(
                "job", "update", FEEDBACK_JOB, "--set=limits.plugin_time=4s", INPUT=source, OUTPUT=bench.output
            )
            while True:
                time.sleep(0.4)
                if server.call_api("GET", "jobs/feedback")["state"] == "finished":
                    break
                pauses.append(server.call_api("POST", "jobs/feedback/rollback")["pause_ms"] or 0)
        check_regulator_output(source, bench.output)
    # An update that came just as the job finished paused nothing.
    pauses = [pause for pause in pauses if pause]
    if not pauses:
        return Row("Pause of an update", "not measured: the input is too short")
    summary = f"median {statistics.median(pauses):.0f} ms, longest {max(pauses):.0f} ms of {len(pauses)}"
    return Row("Pause of an update at full load, 10,000 keys", summary)


def measure_idle_jobs(bench: Bench) -> Iterator[Row]:
    source = prepare_readings(100)
    with serve(bench, source.parent) as server:
        outputs = [bench.output.with_name(f"{number}.jsonl") for number in range(IDLE_JOBS)]
        before = server.get_resident_bytes()
        for output in outputs:
            settings = [f"--set=name=idle-{output.stem}", "--set=sources.readings.follow=true"]
            server.run_command("job", "submit", FEEDBACK_JOB, *settings, INPUT=source, OUTPUT=output)
        wait_until("all have written", lambda: all(count_lines(output) == 100 for output in outputs))
        time.sleep(WARM_UP_SECONDS)
        initial_cpu_seconds = server.get_cpu_seconds()
        time.sleep(IDLE_SECONDS)
        share, grown = (
            (server.get_cpu_seconds() - initial_cpu_seconds) / IDLE_SECONDS,
            server.get_resident_bytes() - before,
        )
        check(all(job["state"] == "running" for job in server.call_api("GET", "jobs")), "an idle job is not running")
    yield Row(f"{IDLE_JOBS} idle jobs: CPU in all", f"{share:.1%} of a core")
    yield Row(f"{IDLE_JOBS} idle jobs: memory of each", f"{grown / IDLE_JOBS / 1e6:.2f} MB")


def run(bench: Bench) -> Iterator[Row]:
    source = prepare_readings(bench.records)
    yield measure_throughput(bench, source)
    yield measure_update_pause(bench, source)
    yield from measure_idle_jobs(bench)
