"""A cluster.

The job is examples/cluster, the feedback job from Kafka to Kafka. One broker and MinIO share the machine. Its rate on
twelve partitions runs from the first record read to the last one committed. It alternates with the same job without
`[cluster]`, and the two outputs must have the same keys and values. A handover runs from the signal until a standby
process has restored the partition and opened its sink; after a kill that includes the 10 s session timeout.
"""

import itertools
import os
import re
import signal
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from common import (
    EDDY,
    REPO,
    Bench,
    Row,
    check,
    compute_ratio,
    format_rate,
    prepare_input,
    prepare_readings,
    run_timed,
    select_median,
)
from kafka.bench import JAVA, LIBS, run_broker
from services import find_free_port
from state.bench import generate_high_readings

DIRECTORY = Path(__file__).parent
JOB = REPO / "examples" / "cluster" / "job.toml"
SECRET = "bench-secret"


def fetch_text(url: str) -> str | None:
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
            return str(response.read().decode())
    except OSError:
        return None


@contextmanager
def run_minio(directory: Path) -> Iterator[dict[str, str]]:
    """Runs MinIO, and yields the environment variables for `s3://state`."""
    run_timed([REPO / "tests" / "tools" / "s3"])
    (directory / "s3" / "state").mkdir(parents=True)
    address = f"127.0.0.1:{find_free_port()}"
    command = [LIBS.parents[1] / "s3" / "bin" / "minio", "server", "s3", "--quiet", "--address", address]
    settings = {"ROOT_USER": "eddy", "ROOT_PASSWORD": SECRET, "UPDATE": "off", "BROWSER": "off", "CI_CD": "on"}
    variables = os.environ | {f"MINIO_{name}": value for name, value in settings.items()}
    with subprocess.Popen(list(map(str, command)), cwd=directory, env=variables, stdout=subprocess.DEVNULL) as server:
        try:
            while fetch_text(f"http://{address}/minio/health/cluster") is None:
                check(server.poll() is None, "MinIO did not start")
                time.sleep(0.1)
            yield {
                "AWS_ENDPOINT": f"http://{address}",
                "AWS_ALLOW_HTTP": "true",
                "AWS_ACCESS_KEY_ID": "eddy",
                "AWS_SECRET_ACCESS_KEY": SECRET,
            }
        finally:
            server.kill()


@dataclass
class Member:
    process: "subprocess.Popen[bytes]"
    port: int
    log: Path

    def get_metric(self, name: str, node: str = "") -> float:
        metrics = fetch_text(f"http://127.0.0.1:{self.port}/metrics") or ""
        result = re.search(rf'^eddy_{name}\{{.*{node}"\}} (\S+)$', metrics, re.MULTILINE)
        return float(result[1]) if result else 0

    def wait_until(self, condition: Callable[[], object]) -> float:
        """Returns the time at which `condition` became true."""
        while not condition():
            check(self.process.poll() is None, self.log.read_text())
            time.sleep(0.02)
        return time.perf_counter()

    def wait_for_log(self, text: str, times: int = 1) -> float:
        return self.wait_until(lambda: self.log.read_text().count(text) >= times)

    def get_usage(self) -> dict[str, float]:
        directory = Path(f"/proc/{self.process.pid}")
        stat = (directory / "stat").read_text().split()
        return {
            "cpu": (int(stat[13]) + int(stat[14])) / os.sysconf("SC_CLK_TCK"),
            "threads": int(stat[19]),
            "bytes": int(stat[23]) * os.sysconf("SC_PAGESIZE"),
            "files": len(list((directory / "fd").iterdir())),
        }


class Fixture:
    def __init__(self, bench: Bench, brokers: str, variables: dict[str, str]) -> None:
        self.bench, self.brokers, self.names = bench, brokers, (f"name-{number}" for number in itertools.count())
        self.variables = os.environ | variables | {"BROKERS": brokers, "REGULATOR": str(REPO / "plugins" / "regulator")}

    def create_topic(self, partitions: int, source: Path | None = None) -> str:
        name = next(self.names)
        run_timed([*JAVA, DIRECTORY / "CreateTopic.java", self.brokers, name, str(partitions)])
        if source:
            load = DIRECTORY.parent / "kafka" / "load.toml"
            self.bench.run_eddy(load, f"--set=sinks.out.topic={name}", BROKERS=self.brokers, INPUT=source)
        return name

    @contextmanager
    def start_member(self, source: str, output: str, job: Path = JOB) -> Iterator[Member]:
        """Starts a process. Processes with the same `output` topic form one cluster."""
        port = find_free_port()
        settings = [f"name={output}", f"sources.readings.topics=['{source}']", f"sinks.out.topic={output}"]
        command = [str(EDDY), "run", str(job), f"--metrics={port}", f"--state-dir=s3://state/{output}"]
        command += [f"--set={setting}" for setting in settings]
        with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, env=self.variables, stderr=log) as process:
            try:
                yield Member(process, port, Path(log.name))
            finally:
                process.terminate()


def measure_throughput(fixture: Fixture) -> Iterator[Row]:
    records, outputs = fixture.bench.records, set[str]()
    source, standalone_job = (
        fixture.create_topic(12, prepare_readings(records)),
        fixture.bench.scratch / "standalone.toml",
    )
    standalone_job.write_text(JOB.read_text().replace("[cluster]", ""))

    def measure(job: Path) -> dict[str, float]:
        output = fixture.create_topic(4)
        with fixture.start_member(source, output, job) as member:
            started_at = member.wait_until(lambda: member.get_metric("records_in_total", "readings"))
            seconds = member.wait_until(lambda: member.get_metric("records_out_total", "out") >= records) - started_at
            result = member.get_usage() | {
                "rate": records / seconds,
                "checkpoint_rate": member.get_metric("checkpoints_total") / seconds,
            }
        outputs.add(
            summary := run_timed(
                [*JAVA, DIRECTORY.parent / "kafka" / "Topics.java", fixture.brokers, "drain", output]
            ).stdout
        )
        check(summary.startswith(f"{records} ") and len(outputs) == 1, f"counts and digests: {outputs}")
        return result

    cluster_runs, standalone_runs = fixture.bench.measure_pairs(lambda: measure(JOB), lambda: measure(standalone_job))
    cluster_rates, standalone_rates = ([run["rate"] for run in runs] for runs in (cluster_runs, standalone_runs))
    yield Row(
        "One process with twelve partitions",
        f"{format_rate(median(cluster_rates))}, {compute_ratio(cluster_rates, standalone_rates).format_percent()}",
        f"No cluster: {format_rate(median(standalone_rates))}",
    )
    result = select_median(cluster_runs, lambda run: run["rate"])
    yield Row("Its CPU time for each record", f"{result['cpu'] / records * 1e6:.2f} µs")
    yield Row(
        "A busy partition",
        f"{result['bytes'] / 12e6:.0f} MB, {result['checkpoint_rate'] / 12:.1f} checkpoints a second",
    )


def measure_idle_cost(fixture: Fixture) -> Row:
    def measure(partitions: int) -> dict[str, float]:
        with fixture.start_member(fixture.create_topic(partitions), fixture.create_topic(1)) as member:
            member.wait_for_log("running, after", partitions)
            time.sleep(3)
            before = member.get_usage()["cpu"]
            time.sleep(5)
            return (after := member.get_usage()) | {"cpu": (after["cpu"] - before) / 5}

    few, many = measure(1), measure(41)
    each = {name: (many[name] - few[name]) / 40 for name in few}
    resources = f"{each['bytes'] / 1e6:.1f} MB, {each['threads']:.0f} threads, {each['files']:.0f} descriptors"
    return Row("An idle partition", f"{resources}, {each['cpu']:.2%} of a core")


def measure_handovers(fixture: Fixture) -> Iterator[Row]:
    keys = min(fixture.bench.records, 1_000_000)
    source = fixture.create_topic(
        1, prepare_input(f"every-key-{keys}.jsonl", lambda: generate_high_readings(range(keys)))
    )
    output = fixture.create_topic(1)
    with ExitStack() as members:
        owner = members.enter_context(fixture.start_member(source, output))
        owner.wait_until(lambda: owner.get_metric("records_out_total", "out") >= keys)

        def hand_over(end: signal.Signals) -> float:
            nonlocal owner
            successor = members.enter_context(fixture.start_member(source, output))
            successor.wait_for_log("holding the partitions []")
            started_at = time.perf_counter()
            owner.process.send_signal(end)
            seconds, owner = successor.wait_for_log("running, after") - started_at, successor
            successor.wait_until(lambda: successor.get_metric("state_keys", "adjust"))
            check(successor.get_metric("state_keys", "adjust") == keys, "some keys have lost their state")
            return seconds

        stopped = fixture.bench.measure_median(lambda: hand_over(signal.SIGTERM), float)
        killed = fixture.bench.measure_median(lambda: hand_over(signal.SIGKILL), float)
    yield Row(f"Handing over a partition with {keys:,} keys, after a stop", f"{stopped:.2f} s")
    yield Row("The same, after a kill", f"{killed:.2f} s")


def run(bench: Bench) -> Iterator[Row]:
    with run_broker(bench.scratch) as (brokers, _), run_minio(bench.scratch) as variables:
        fixture = Fixture(bench, brokers, variables)
        yield from measure_throughput(fixture)
        yield measure_idle_cost(fixture)
        yield from measure_handovers(fixture)
