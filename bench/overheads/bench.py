"""Overheads of the feedback job.

The job with default settings alternates with a plain loop, and with itself under other settings. The plain loop is one
thread of Rust with no Wasm and no checkpoints, on jiter and zmij.
"""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median

from common import (
    FEEDBACK_JOB,
    RELEASE,
    Bench,
    Process,
    Row,
    Run,
    check_regulator_output,
    compute_ratio,
    format_rate,
    list_rates,
    prepare_readings,
    run_timed,
)


def measure_serial_share(bench: Bench, source: Path) -> Row:
    """The reader and the writer are one thread each, however many workers there are."""
    threads: dict[Path, tuple[str, int]] = {}

    def sample_threads(process: Process) -> None:
        while tasks := list(Path(f"/proc/{process.pid}/task").glob("*")):
            for task in tasks:
                with suppress(OSError):
                    threads[task] = (
                        (task / "comm").read_text().strip(),
                        int((task / "schedstat").read_text().split()[0]),
                    )
            time.sleep(0.02)

    bench.run_eddy(FEEDBACK_JOB, INPUT=source, while_running=sample_threads)
    nanos = Counter[str]()
    for name, thread_nanos in threads.values():
        nanos[name] += thread_nanos
    reader, writer = (nanos[name] / nanos.total() for name in ("source", "sink"))
    max_rate = bench.records * 1e9 / max(nanos["source"], nanos["sink"])
    return Row(
        "The serial share of its CPU",
        f"reading {reader:.1%}, writing {writer:.1%}: at most {format_rate(max_rate)} on any cores",
    )


def run(bench: Bench) -> Iterator[Row]:
    source = prepare_readings(bench.records)

    def run_job(*arguments: str) -> Run:
        return bench.run_eddy(FEEDBACK_JOB, *arguments, INPUT=source)

    def run_plain_loop() -> Run:
        result = run_timed(
            [RELEASE / "examples" / "plain_loop", source, bench.reset_run_directory() / bench.output.name]
        )
        check_regulator_output(source, bench.output)
        return result

    def list_cpu_nanos(runs: list[Run]) -> list[float]:
        return [run.cpu_seconds * 1e9 / bench.records for run in runs]

    eddy_nanos, plain_nanos = map(list_cpu_nanos, bench.measure_pairs(run_job, run_plain_loop))
    summary = f"{median(eddy_nanos):.0f} ns, {compute_ratio(eddy_nanos, plain_nanos).format()} the plain loop's"
    yield Row("CPU for each record", summary, f"Plain loop: {median(plain_nanos):.0f} ns")
    default_rates, rates = map(list_rates, bench.measure_pairs(run_job, partial(run_job, "--workers=1")))
    speedup = compute_ratio(default_rates, rates).format()
    yield Row("One worker", f"{format_rate(median(rates))}; two are {speedup} as fast")
    default_nanos, nanos = map(list_cpu_nanos, bench.measure_pairs(run_job, partial(run_job, "--workers=32")))
    yield Row("32 workers and shards, on these cores", f"{compute_ratio(nanos, default_nanos).format()} the CPU")
    yield measure_serial_share(bench, source)
    run_with_final_checkpoint = partial(run_job, "--set=checkpoint.interval=1h")
    default_rates, rates = map(list_rates, bench.measure_pairs(run_job, run_with_final_checkpoint))
    yield Row(
        "Checkpoints each second",
        f"{compute_ratio(default_rates, rates).format_percent()} of the rate with one at the end",
    )
