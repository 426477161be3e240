"""State larger than memory.

A `deduplicate` step reads twice the usual number of records, in which nine ids in ten are new. Ids are in random order,
and a duplicate repeats any earlier id. Eddy has `memory = "256MiB"` and 1 s checkpoints. Flink's DataStream job has
RocksDB with 256 MiB and Bloom filters, and incremental checkpoints every 10 s. It reads only a fifth of the records,
which favours it. The ratio is the median over alternating pairs, with its range.
"""

import subprocess
from collections.abc import Iterator
from pathlib import Path

from common import Bench, Row, Run, check, compare_rates, count_lines, format_rate, list_rates, load_into_page_cache

JOB = Path(__file__).with_name("job.toml")
FLINK = Path(__file__).with_name("DeduplicateJob.java")
SMALL_BUDGET = "--set=state.memory=256MiB"


def count_distinct_ids(record_count: int) -> int:
    return record_count - record_count // 10


def generate_input(bench: Bench, record_count: int) -> Path:
    generator, path = bench.scratch / "generate_ids", bench.scratch / f"ids-{record_count}.jsonl"
    subprocess.run(["rustc", "-O", "--edition=2024", JOB.with_name("generate_ids.rs"), "-o", generator], check=True)
    with path.open("w") as file:
        subprocess.run([generator, str(record_count)], stdout=file, check=True)
    return path


def run_eddy(bench: Bench, source: Path, *arguments: str) -> Run:
    load_into_page_cache([source])
    result = bench.run_eddy(JOB, *arguments, INPUT=source)
    check(count_lines(bench.output) == count_distinct_ids(result.report["records"]), "Eddy kept other rows")
    return result


def describe_restore(bench: Bench, source: Path, record_count: int) -> Row:
    restored = bench.run_eddy(JOB, SMALL_BUDGET, resume=True, INPUT=source)
    check(restored.get_node("first")["state_keys"] == count_distinct_ids(record_count), "keys were not restored")
    restore_seconds = restored.report["checkpoints"]["restore_seconds"]
    return Row("Restoring in 256 MiB", f"{restore_seconds:.1f} s, {restored.peak_bytes / 1e6:.0f} MB at the peak")


def measure_flink(bench: Bench, source: Path, record_count: int) -> float:
    load_into_page_cache([source])
    metrics = bench.run_flink(FLINK, input=source, parallelism=2)
    check(metrics["rows"] == count_distinct_ids(record_count), "Flink kept other rows")
    return metrics["steady_rate"] * record_count / metrics["rows"]


def run(bench: Bench) -> Iterator[Row]:
    record_count = 2 * bench.records
    source, flink_source = generate_input(bench, record_count), generate_input(bench, record_count // 5)
    runs, flink_rates = bench.measure_pairs(
        lambda: run_eddy(bench, source, SMALL_BUDGET), lambda: measure_flink(bench, flink_source, record_count // 5)
    )
    yield compare_rates(f"Deduplicating {record_count:,} records in 256 MiB", list_rates(runs), "Flink", flink_rates)
    yield Row("Peak memory, the most of any run", f"{max(result.peak_bytes for result in runs) / 1e6:.0f} MB")
    pause_ms = max(result.report["checkpoints"]["longest_pause_ms"] for result in runs)
    yield Row("The longest checkpoint pause", f"{pause_ms:.0f} ms")
    yield describe_restore(bench, source, record_count)
    in_memory = run_eddy(bench, source)
    yield Row(
        "With all state in memory, one run",
        f"{format_rate(in_memory.rate)}, {in_memory.peak_bytes / 1e6:.0f} MB at the peak",
    )
