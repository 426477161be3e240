"""Lookups.

Each reading asks for its sensor's zone, unordered. The services run on the same cores: a small HTTP server in C, Redis
and PostgreSQL. With a delay, the most that any client can do is its capacity ÷ the delay, and a rate is given as a
share of that. At capacity 1,000 with one key in a request, the cores are the limit: the server and the kernel's TCP
take over half of them. Flink uses `AsyncDataStream` on Netty with native epoll, and has neither a cache nor batches.
"""

import resource
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from common import (
    Bench,
    Row,
    Run,
    check,
    compare_rates,
    compute_ratio,
    format_rate_and_cpu,
    list_rates,
    prepare_readings,
    read_json_lines,
    run_timed,
    select_median,
)
from services import run_postgres, run_redis

DIRECTORY = Path(__file__).parent
SENSORS = [f"sensor-{number:05}" for number in range(10_000)]
DELAY_SECONDS = 0.01
BATCH_SETTINGS = ("batch.match=GET /lookup/{key}", "batch.request=POST /lookup")


@contextmanager
def run_http_service(bench: Bench, delay: float) -> Iterator[int]:
    program = bench.scratch / "service"
    run_timed(["cc", "-O2", "-o", program, DIRECTORY / "service.c"])
    with subprocess.Popen([program, str(round(delay * 1e6))], stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            yield int(server.stdout.readline())
        finally:
            server.terminate()


def run_eddy(bench: Bench, records: int, capacity: int, *settings: str, function: str = "profile") -> Run:
    flags = [f"--set=steps.profile.{setting}" for setting in settings]
    result = bench.run_eddy(
        DIRECTORY / "job.toml", *flags, INPUT=prepare_readings(records), CAPACITY=str(capacity), FUNCTION=function
    )
    answered = sorted(row["seq"] for row in read_json_lines(bench.output) if row["zone"] == "z-17")
    check(answered == list(range(records)), "some readings have no zone, or two")
    return result


def run_eddy_median(bench: Bench, records: int, capacity: int, *settings: str, function: str = "profile") -> Run:
    return bench.measure_median(
        lambda: run_eddy(bench, records, capacity, *settings, function=function), lambda run: run.seconds
    )


def measure_flink(bench: Bench, records: int, capacity: int, port: int) -> float:
    options = {"input": prepare_readings(records), "capacity": capacity, "port": port}
    metrics = bench.run_flink(DIRECTORY / "LookupJob.java", (), **options)
    check(metrics["rows"] == records, "Flink lost readings")
    return metrics["steady_rate"]


def format_url_setting(port: int) -> str:
    return f"http.url=http://127.0.0.1:{port}"


def count_records(bench: Bench) -> tuple[int, int]:
    """Returns the input size for one request per record, and for the faster workloads."""
    return max(bench.records // 10, 200_000), max(bench.records // 4, 200_000)


def measure_delayed_service(bench: Bench) -> Iterator[Row]:
    record_count, _ = count_records(bench)
    with run_http_service(bench, DELAY_SECONDS) as port:
        for records, capacity in ((record_count // 10, 100), (record_count, 1000)):
            runs, flink_rates = bench.measure_pairs(
                partial(run_eddy, bench, records, capacity, format_url_setting(port)),
                partial(measure_flink, bench, records, capacity, port),
            )
            rates, max_rate = list_rates(runs), capacity / DELAY_SECONDS
            yield Row(
                f"HTTP, 10 ms service, capacity {capacity:,}",
                f"{median(rates) / max_rate:.1%}",
                f"Flink: {median(flink_rates) / max_rate:.1%}",
                compute_ratio(rates, flink_rates),
            )
        batched = run_eddy_median(bench, record_count, 1000, format_url_setting(port), *BATCH_SETTINGS)
        yield Row("The same with 100 keys in a request", f"{batched.rate * DELAY_SECONDS / 1000:.1%}")


def measure_immediate_service(bench: Bench) -> Iterator[Row]:
    """Each round runs Flink once, at capacity 256, and then each of Eddy's variants."""
    small_count, large_count = count_records(bench)
    variants: list[tuple[str, str, int, int, tuple[str, ...]]] = [
        ("HTTP, no delay, capacity 256", "Flink", small_count, 256, ()),
        ("The same with a cache, 10,000 keys", "Flink, with none", large_count, 256, ("cache.ttl=1m",)),
        ("No cache, 100 keys in a request, capacity 1,000", "Flink, with one key", large_count, 1000, BATCH_SETTINGS),
    ]
    with run_http_service(bench, 0) as port:
        url = format_url_setting(port)
        rounds, flink_rates = bench.measure_pairs(
            lambda: [
                run_eddy(bench, records, capacity, url, *settings) for *_, records, capacity, settings in variants
            ],
            partial(measure_flink, bench, small_count, 256, port),
        )
    for (workload, peer_name, *_), runs in zip(variants, zip(*rounds, strict=True), strict=True):
        row = compare_rates(workload, list_rates(runs), peer_name, flink_rates)
        row.eddy = format_rate_and_cpu(select_median(list(runs), lambda run: run.seconds))
        yield row


def measure_databases(bench: Bench) -> Iterator[Row]:
    small_count, large_count = count_records(bench)
    with run_redis((f"zone:{sensor}" for sensor in SENSORS), "z-17") as url:
        result = run_eddy_median(bench, large_count, 1000, f"redis.url={url}", function="from_redis")
        yield Row("Redis, capacity 1,000", format_rate_and_cpu(result))
    with run_postgres() as (url, sql):
        rows = ", ".join(f"('{sensor}', 'z-17')" for sensor in SENSORS)
        sql(f"create table zones (id text primary key, zone text); insert into zones values {rows}; analyze")
        service = (f"postgres.url={url}", "postgres.query=select zone from zones where id = $1")
        result = run_eddy_median(bench, small_count, 1000, *service, function="from_table")
        yield Row("PostgreSQL, capacity 1,000", format_rate_and_cpu(result))


def run(bench: Bench) -> Iterator[Row]:
    max_file_count = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_file_count, max_file_count))
    # These are generators, so only the selected ones run.
    workloads = {
        "delay": measure_delayed_service(bench),
        "immediate": measure_immediate_service(bench),
        "databases": measure_databases(bench),
    }
    check(set(bench.job_names) <= set(workloads), f"--jobs must be among {', '.join(workloads)}")
    for name in bench.job_names or workloads:
        yield from workloads[name]
