"""The feedback job.

A file of readings goes through the regulator's `next-record` loop into a file. Flink runs the same logic inlined in
one operator with no shuffle, which is its fastest exact form. Irregular records come in three layouts, with optional
and nested members, text that is not ASCII, and floats in full.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

from common import (
    FEEDBACK_JOB,
    Bench,
    Row,
    check,
    check_regulator_output,
    compare_rates,
    list_rates,
    list_steady_rates,
    prepare_irregular_readings,
    prepare_readings,
)
from feedback.peers import FLINK


def run(bench: Bench) -> Iterator[Row]:
    inputs: dict[str, Callable[[], Path]] = {
        "10,000 keys": lambda: prepare_readings(bench.records),
        "Zipf keys": lambda: prepare_readings(bench.records, zipf=True),
        "irregular records": lambda: prepare_irregular_readings(bench.records),
    }
    results = {}
    for name, prepare_source in inputs.items():
        source = prepare_source()
        eddy_runs, flink_runs = results[name] = bench.measure_pairs(
            partial(bench.run_eddy, FEEDBACK_JOB, INPUT=source), partial(bench.run_flink, FLINK, input=source)
        )
        check_regulator_output(source, bench.output)
        check(all(metrics["rows"] == bench.records for metrics in flink_runs), "Flink lost rows")
        yield compare_rates(f"Feedback, {name}", list_rates(eddy_runs), "Flink", list_steady_rates(flink_runs))

    eddy_runs, flink_runs = results["10,000 keys"]
    eddy_bytes = median(run.peak_bytes for run in eddy_runs)
    flink_bytes = median(metrics["peak_bytes"] for metrics in flink_runs)
    yield Row("Peak memory", f"{eddy_bytes / 1e6:.0f} MB", f"Flink: {flink_bytes / 1e6:.0f} MB")
    source = prepare_readings(3)
    eddy_seconds = bench.run_eddy_median(FEEDBACK_JOB, INPUT=source).seconds
    flink_seconds = bench.run_flink_median(FLINK, input=source)["seconds"]
    yield Row("Start to exit on three lines", f"{eddy_seconds * 1000:.0f} ms", f"Flink: {flink_seconds:.1f} s")
