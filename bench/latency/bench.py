"""Control latency.

The feedback job with `delivery = "eventual"`. Eddy's latency runs from the trigger to the end of the batch that
applies the control, rounded up by at most an eighth. Paced input comes through stdin, whose log is on. Flink's loop is
a static queue, with the better of two network flush times, and without its first 30% of controls.
"""

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

from common import (
    FEEDBACK_JOB,
    Bench,
    Metrics,
    Process,
    Row,
    Run,
    check,
    compute_ratio,
    count_lines,
    format_rate,
    prepare_readings,
    select_median,
)
from feedback.peers import FLINK

EVENTUAL = "--set=feedback.band.delivery=eventual"
STDIN = '--set=sources.readings={ type = "stdin", key = "id" }'


def create_paced_writer(source: Path, per_second: float) -> Callable[[Process], None]:
    """Returns a function that writes `source` to stdin at `per_second` records a second."""
    text = source.read_bytes()
    bytes_per_second = per_second * len(text) / count_lines(source)

    def write_input(process: Process) -> None:
        time.sleep(0.2)
        started_at, sent = time.perf_counter(), 0
        while sent < len(text):
            due = text.find(b"\n", int((time.perf_counter() - started_at) * bytes_per_second)) + 1 or len(text)
            sent += os.write(process.stdin, memoryview(text)[sent:due]) if due > sent else 0
            time.sleep(0.00005)

    return write_input


def get_latency_ms(run: Run) -> Metrics:
    check(run.get_node("adjust")["controls"] == run.get_node("band")["out"] > 0, "controls were lost")
    percentiles: Metrics = run.get_node("band")["latency_ms"]
    return percentiles


def format_median_latency(runs: list[Run]) -> str:
    percentiles = select_median([get_latency_ms(run) for run in runs], lambda latency: latency["p99"])
    return f"p50 {percentiles['p50']:.2f} ms, p99 {percentiles['p99']:.2f} ms"


def run_paced(bench: Bench, source: Path, per_second: float) -> Run:
    return bench.run_eddy(FEEDBACK_JOB, EVENTUAL, STDIN, while_running=create_paced_writer(source, per_second))


def measure_flink_p99_ms(bench: Bench, source: Path, **options: object) -> float:
    options |= {"input": source, "loop": count_lines(source)}
    return min(bench.run_flink(FLINK, (), **options, **{"flush-ms": flush})["p99_ms"] for flush in (0, 1))


def compare_latencies(workload: str, runs: list[Run], flink_p99_ms: list[float]) -> Row:
    ratio = compute_ratio(flink_p99_ms, [get_latency_ms(run)["p99"] for run in runs])
    return Row(workload, format_median_latency(runs), f"Flink: p99 {median(flink_p99_ms):.1f} ms", ratio)


def run(bench: Bench) -> Iterator[Row]:
    large, medium, small = (prepare_readings(count) for count in (bench.records, bench.records // 5, 50_000))
    runs, flink_p99_ms = bench.measure_pairs(
        lambda: bench.run_eddy(FEEDBACK_JOB, EVENTUAL, INPUT=large), lambda: measure_flink_p99_ms(bench, medium)
    )
    max_rate = median(run.rate for run in runs)
    yield compare_latencies(f"Full load, {format_rate(max_rate)}", runs, flink_p99_ms)
    for load, source in ((0.9, large), (0.5, large), (0.1, medium)):
        runs = [run_paced(bench, source, max_rate * load) for _ in range(bench.repeat)]
        yield Row(f"{load:.0%} of that", format_median_latency(runs))
    runs, flink_p99_ms = bench.measure_pairs(
        lambda: run_paced(bench, small, 10_000), lambda: measure_flink_p99_ms(bench, small, rate=10_000)
    )
    yield compare_latencies("10k/s", runs, flink_p99_ms)
