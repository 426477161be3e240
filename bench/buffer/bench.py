"""Buffered writes.

Each reading becomes a row of three fields. The HTTP receiver, the BigQuery fake and PostgreSQL share the machine's
cores with the job. Over HTTP, 1,000 rows make a POST and one is in flight. Eddy is exactly once unless a row says
otherwise, and so syncs each row to a checkpoint before it sends it; Flink is at least once. The fake only counts
rows, so its figure is the sink's own limit and says nothing of the real service. PostgreSQL has its default settings.
"""

import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from common import (
    RELEASE,
    Bench,
    Row,
    check,
    compare_rates,
    format_rate,
    list_rates,
    list_steady_rates,
    prepare_readings,
)
from services import run_postgres

DIRECTORY = Path(__file__).parent
JOB = DIRECTORY / "job.toml"
COLUMNS = {"sensor": "STRING", "at": "INT64", "kpa": "FLOAT64"}
KEYS = 10_000


@contextmanager
def counting(*command: str | Path) -> Iterator[tuple[str, Callable[[], int]]]:
    """Runs a server that counts rows. Gives its URL, and a function that asks for the count."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        questions, answers = server.stdin, server.stdout
        assert questions and answers

        def count() -> int:
            print(file=questions, flush=True)
            return int(answers.readline())

        yield answers.readline().strip(), count


def sink(**settings: object) -> str:
    fields = ", ".join(f"{name} = {json.dumps(value)}" for name, value in {"inputs": ["rows"], **settings}.items())
    return f"--set=sinks.out={{ {fields} }}"


def measure_http(bench: Bench) -> Iterator[Row]:
    source, each = prepare_readings(bench.records, KEYS), bench.records * bench.repeat
    receiver = bench.scratch / "receiver"
    subprocess.run(["rustc", "-O", "--edition=2024", DIRECTORY / "receiver.rs", "-o", receiver], check=True)
    with counting(receiver) as (url, count):
        for workload, guarantee in (("HTTP", "exactly-once"), ("HTTP, at least once", "at-least-once")):
            initial_count = count()
            eddy, flink = bench.measure_pairs(
                partial(bench.run_eddy, JOB, f"--set=sinks.out.guarantee={guarantee}", INPUT=source, URL=url),
                partial(bench.run_flink, DIRECTORY / "BufferJob.java", input=source, port=url.rpartition(":")[2]),
            )
            check(count() - initial_count == 2 * each, "the receiver lacks rows")
            yield compare_rates(workload, list_rates(eddy), "Flink", list_steady_rates(flink))


def measure_bigquery(bench: Bench) -> Iterator[Row]:
    source, each = prepare_readings(bench.records, KEYS), bench.records * bench.repeat
    schema = json.dumps([{"name": name, "type": kind} for name, kind in COLUMNS.items()])
    with counting(RELEASE / "examples" / "bigquery_fake", schema) as (url, count):
        bigquery = bench.run_eddy_median(
            JOB, sink(type="bigquery", table="project.dataset.table", endpoint=url), INPUT=source
        )
        check(count() == each, "the fake lacks rows")
    yield Row("BigQuery's fake", format_rate(bigquery.rate))


def measure_postgres(bench: Bench) -> Iterator[Row]:
    source = prepare_readings(bench.records, KEYS)
    with run_postgres() as (url, sql):
        sql("CREATE TABLE history (sensor text, at bigint, kpa float8)")
        sql("CREATE TABLE latest (LIKE history, PRIMARY KEY (sensor))")
        inserts = bench.run_eddy(JOB, sink(type="postgres", url=url, table="history"), INPUT=source)
        check(sql("SELECT count(*) FROM history") == str(bench.records), "the table lacks rows")
        upserts = bench.run_eddy(JOB, sink(type="postgres", url=url, table="latest", upsert=["sensor"]), INPUT=source)
        stale = "SELECT sensor, max(at) FROM history GROUP BY sensor EXCEPT SELECT sensor, at FROM latest"
        check(not sql(stale), "an upsert was lost")
    yield Row("PostgreSQL, inserts", format_rate(inserts.rate))
    yield Row(f"PostgreSQL, upserts on {KEYS:,} keys", format_rate(upserts.rate))


def run(bench: Bench) -> Iterator[Row]:
    workloads = {"http": measure_http, "bigquery": measure_bigquery, "postgres": measure_postgres}
    check(set(bench.job_names) <= set(workloads), f"--jobs must be among {', '.join(workloads)}")
    for name in bench.job_names or workloads:
        yield from workloads[name](bench)
