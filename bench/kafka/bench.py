"""Kafka to Kafka, exactly once.

Each reading becomes a row of three fields, with the same key and timestamp. Both topics have four partitions, on one
broker. In the first row the broker has one core and the job has the other, as if on separate machines. In the second
they share both cores, and Flink runs at the better of parallelism 1 and 2. The two runs that choose it, and two runs of
Eddy, warm up the broker's JVM and are not counted. Kafka's Java consumer reads back every output, and all must have the
same keys and values. Avro and Protobuf take a fifth of the records.
"""

import itertools
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from os import environ, sched_getaffinity, sched_setaffinity
from pathlib import Path

from common import (
    REPO,
    Bench,
    Metrics,
    Row,
    Run,
    check,
    compare_rates,
    count_lines,
    fetch_maven_jars,
    format_rate_and_cpu,
    list_rates,
    list_steady_rates,
    prepare_readings,
    run_timed,
    select_median,
)
from kafka.registry import run_registry
from services import find_free_port, is_listening, wait_until

DIRECTORY = Path(__file__).parent
LIBS = Path(environ.get("EDDY_TEST_TOOLS", Path.home() / ".cache" / "eddy-tests")) / "kafka" / "libs"
JAVA = ["java", "-Xmx512m", "-XX:+UseParallelGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", f"{LIBS}/*"]


@contextmanager
def run_broker(directory: Path) -> Iterator[tuple[str, int]]:
    """Yields the broker's address and process id."""
    run_timed([REPO / "tests" / "tools" / "kafka"])
    port, controller = find_free_port(), find_free_port()
    settings = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@127.0.0.1:{controller}",
        "controller.listener.names": "CONTROLLER",
        "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}",
        "log.dirs": directory / "kafka",
        "log.segment.delete.delay.ms": 500,
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "transaction.state.log.num.partitions": 1,
    }
    file = directory / "server.properties"
    file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    run_timed([*JAVA, "kafka.tools.StorageTool", "format", "--config", file, "--cluster-id", "eddy" + "0" * 18])
    with subprocess.Popen([*JAVA, "kafka.Kafka", str(file)]) as process:
        try:
            wait_until("the broker listens", lambda: is_listening(port))
            yield f"127.0.0.1:{port}", process.pid
        finally:
            process.kill()


@contextmanager
def pin_to_separate_cores(broker_pid: int) -> Iterator[None]:
    """Pins the broker to one core, and the processes started in the block to another."""

    def pin(own: list[int], brokers: list[int]) -> None:
        run_timed(["taskset", "--all-tasks", "--cpu-list", "--pid", ",".join(map(str, brokers)), str(broker_pid)])
        sched_setaffinity(0, own)

    cores = sorted(sched_getaffinity(0))
    pin(cores[:1], cores[-1:])
    yield
    pin(cores, cores)


def measure_registry_formats(bench: Bench, brokers: str) -> Iterator[Row]:
    records = bench.records // 5
    with run_registry() as url:
        flags = ["--set=sinks.out.topic=avro", f"--set=sinks.out.registry.url={url}"]
        written = bench.run_eddy(DIRECTORY / "load.toml", *flags, BROKERS=brokers, INPUT=prepare_readings(records))
        yield Row("A file to Avro", format_rate_and_cpu(written))
        run_timed([*JAVA, DIRECTORY / "ProtobufReadings.java", brokers, "protobuf", str(records)])
        for name in ("Avro", "Protobuf"):
            flags = [f"--set=sources.readings.topics=['{name.lower()}']", f"--set=sources.readings.registry.url={url}"]
            flags.append(f"--set=sinks.out={{ type = 'file', inputs = ['rows'], path = '{bench.output}' }}")
            read = bench.run_eddy_median(DIRECTORY / "job.toml", *flags, BROKERS=brokers)
            check(count_lines(bench.output) == records, f"{name} rows were lost")
            yield Row(f"{name} to a file", format_rate_and_cpu(read))


def run(bench: Bench) -> Iterator[Row]:
    jars, numbers, outputs = fetch_maven_jars(DIRECTORY / "pom.xml", "flink-kafka"), itertools.count(), set[str]()
    with run_broker(bench.scratch) as (brokers, broker_pid):

        def run_topics_tool(action: str, name: str) -> str:
            return run_timed([*JAVA, DIRECTORY / "Topics.java", brokers, action, name]).stdout.strip()

        @contextmanager
        def create_output_topic() -> Iterator[str]:
            topic = f"rows-{next(numbers)}"
            run_topics_tool("create", topic)
            yield topic
            outputs.add(summary := run_topics_tool("drain", topic))
            check(summary.startswith(f"{bench.records} ") and len(outputs) == 1, f"counts and digests: {outputs}")

        def run_eddy() -> Run:
            with create_output_topic() as topic:
                return bench.run_eddy(DIRECTORY / "job.toml", BROKERS=brokers, TOPIC=topic)

        def run_flink(parallelism: int) -> Metrics:
            with create_output_topic() as topic:
                options = {"brokers": brokers, "topic": topic, "parallelism": parallelism}
                return bench.run_flink(DIRECTORY / "KafkaJob.java", jars, **options)

        run_topics_tool("create", "readings")
        bench.run_eddy(DIRECTORY / "load.toml", BROKERS=brokers, INPUT=prepare_readings(bench.records))
        best = max((1, 2), key=lambda parallelism: run_flink(parallelism)["steady_rate"])
        for _ in range(2):
            run_eddy()
        eddy_runs, flink_runs = bench.measure_pairs(run_eddy, lambda: run_flink(best))
        with pin_to_separate_cores(broker_pid):
            eddy_pinned, flink_pinned = bench.measure_pairs(run_eddy, lambda: run_flink(1))
        run_topics_tool("create", "avro")
        run_topics_tool("create", "protobuf")
        encoded = list(measure_registry_formats(bench, brokers))
    yield compare_rates(
        "Kafka to Kafka, the broker on its own core", list_rates(eddy_pinned), "Flink", list_steady_rates(flink_pinned)
    )
    yield compare_rates(
        "Kafka to Kafka, the broker on the same two cores",
        list_rates(eddy_runs),
        "Flink",
        list_steady_rates(flink_runs),
    )
    eddy = select_median(eddy_runs, lambda run: run.seconds)
    yield Row("CPU time for each record, on two cores", f"{eddy.cpu_seconds / bench.records * 1e6:.2f} µs")
    yield Row("Peak memory, on two cores", f"{eddy.peak_bytes / 1e6:.0f} MB")
    yield from encoded
