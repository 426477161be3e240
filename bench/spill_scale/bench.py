"""State larger than memory, at ten times the size.

One run of the job and budget of `bench/run spill`, on ten times its records, and one restore. It needs about 25 GB
of disk.
"""

from collections.abc import Iterator

from common import Bench, Row, format_rate
from spill.bench import SMALL_BUDGET, describe_restore, generate_input, run_eddy


def run(bench: Bench) -> Iterator[Row]:
    record_count = 20 * bench.records
    source = generate_input(bench, record_count)
    result = run_eddy(bench, source, SMALL_BUDGET)
    summary = f"{format_rate(result.rate)}, {result.peak_bytes / 1e6:.0f} MB at the peak"
    yield Row(f"Deduplicating {record_count:,} records in 256 MiB", summary)
    yield Row("The longest checkpoint pause", f"{result.report['checkpoints']['longest_pause_ms']:.0f} ms")
    yield describe_restore(bench, source, record_count)
