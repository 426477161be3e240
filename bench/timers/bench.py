"""Pending timers.

Each record sets a timer a day ahead for a key of its own, in a Rust plugin. So all timers are pending when the input
ends, and then each fires and emits a row. The figures are for the whole process: the median, with its range.
"""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

from common import Bench, Row, Run, check, count_lines, prepare_input

JOB = Path(__file__).with_name("job.toml")


def measure_run(bench: Bench) -> Run:
    def generate_lines() -> Iterator[str]:
        return (f'{{"id":"key-{n}","n":86400000,"ts":{1_700_000_000_000 + n}}}\n' for n in range(bench.records))

    result = bench.run_eddy(JOB, INPUT=prepare_input(f"timers-{bench.records}.jsonl", generate_lines))
    check(count_lines(bench.output) == bench.records, "timers were lost")
    return result


def format_spread(values: list[float], unit: str) -> str:
    return f"{median(values):.1f} {unit} ({min(values):.1f} to {max(values):.1f})"


def run(bench: Bench) -> Iterator[Row]:
    runs = [measure_run(bench) for _ in range(bench.repeat)]
    yield Row(f"Setting and firing {bench.records:,} timers", format_spread([run.seconds for run in runs], "s"))
    yield Row("Peak memory for each", format_spread([run.peak_bytes / bench.records for run in runs], "bytes"))
