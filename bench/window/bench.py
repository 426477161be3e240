"""Windows.

The count and the maximum for each sensor in 10-second windows. Flink uses an incremental aggregate, at the best of
several settings of parallelism and watermark interval. The sliding windows have 10 keys and slide by a second.
"""

from collections.abc import Iterator
from pathlib import Path

from common import (
    Bench,
    Row,
    check,
    compare_rates,
    count_lines,
    format_rate,
    list_rates,
    list_steady_rates,
    prepare_readings,
    read_json_lines,
)

JOB = Path(__file__).with_name("job.toml")
FLINK = Path(__file__).with_name("WindowJob.java")


def run(bench: Bench) -> Iterator[Row]:
    source = prepare_readings(bench.records)
    settings = [
        {"parallelism": 1, "watermark-ms": 5},
        {"parallelism": 1, "watermark-ms": 200},
        {"parallelism": 2, "watermark-ms": 5},
    ]
    best = max(settings, key=lambda chosen: bench.run_flink(FLINK, (), input=source, **chosen)["steady_rate"])
    eddy_runs, flink_runs = bench.measure_pairs(
        lambda: bench.run_eddy(JOB, INPUT=source), lambda: bench.run_flink(FLINK, (), input=source, **best)
    )
    check(
        sum(row["count"] for row in read_json_lines(bench.output)) == bench.records, "the windows' counts do not add up"
    )
    windows = count_lines(bench.output)
    check(all(metrics["rows"] == windows for metrics in flink_runs), "Flink found other windows")
    flink_rates = [window_rate * bench.records / windows for window_rate in list_steady_rates(flink_runs)]
    yield compare_rates("Tumbling windows", list_rates(eddy_runs), "Flink", flink_rates)

    for seconds in (10, 100, 1000):
        shape = f'sliding = {{ size = "{seconds}s", slide = "1s" }}'
        step = f'type = "window", inputs = ["readings"], function = "regulator.stats", {shape}'
        sliding = bench.run_eddy_median(
            JOB, f"--set=steps.stats={{ {step} }}", INPUT=prepare_readings(bench.records, keys=10)
        )
        check(
            sum(row["count"] for row in read_json_lines(bench.output)) == bench.records * seconds,
            "sliding counts are off",
        )
        yield Row(f"Sliding windows, size ÷ slide = {seconds:,}", format_rate(sliding.rate))
