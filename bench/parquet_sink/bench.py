"""JSON to Parquet, beside Flink's file sink and DuckDB.

The auction bids, from as many events as `--records`, go to one directory for each of four channels, with Snappy. Eddy
and Flink SQL checkpoint every second. Flink reads two files at parallelism 2, with object reuse. Trial runs warm up its
JVM and choose whether it uses dictionaries. Its time excludes planning and the time of a job with almost no input,
while Eddy's is the whole process. DuckDB's `COPY` runs in a warm process on all cores, with no checkpoints. All three
outputs must have the same rows. A ratio is the median over alternating runs, with its range.
"""

import time
from collections.abc import Iterator
from pathlib import Path

from auctions.bench import BASELINE_EVENT_COUNT, TRIAL_DIVISOR, FlinkSession, FlinkSettings, start_flink
from auctions.dataset import connect_duckdb, load_dataset, prepare_dataset
from common import Bench, Row, Run, check, compare_rates, fetch_maven_jars, format_rate_and_cpu

DIRECTORY = Path(__file__).parent
COLUMNS = {
    "seq": "BIGINT",
    "auction": "BIGINT",
    "bidder": "BIGINT",
    "price": "BIGINT",
    "channel": "VARCHAR",
    "url": "VARCHAR",
    "ts": "BIGINT",
    "extra": "VARCHAR",
}
PARTITION_COUNT = 10_000
#: `seq` alone would miss some remainders, since 4 of every 50 events are not bids.
PARTITION_EXPRESSION = f"(seq + seq // 50) % {PARTITION_COUNT}"


def compute_digest(files: list[Path]) -> tuple[int, int]:
    """The row count of some Parquet files, and a hash of their values that ignores the order of the rows."""
    query = f"SELECT count(*), sum(hash({', '.join(COLUMNS)})) FROM read_parquet(?, hive_partitioning = true)"
    with connect_duckdb() as database:
        row_count, hash_sum = database.execute(query, [[str(file) for file in files]]).fetchone()
    return row_count, hash_sum


def describe_files(files: list[Path]) -> str:
    return f"{len(files):,} files of {sum(file.stat().st_size for file in files) / 1e6:.0f} MB in all"


def run_eddy(bench: Bench, dataset: Path, *arguments: str) -> tuple[Run, list[Path]]:
    output_directory = bench.output.parent / "lake"
    load_dataset(dataset)
    result = bench.run_eddy(DIRECTORY / "job.toml", *arguments, DATA=dataset, LAKE=output_directory)
    return result, list(output_directory.glob("*/*.parquet"))


def measure_flink(flink: FlinkSession, dataset: Path, uses_dictionary: bool) -> float:
    options = {"format": "parquet", "partition-by": "channel", "sink.parquet.enable.dictionary": uses_dictionary}
    return flink.measure_seconds(dataset, FlinkSettings(2, False), options | {"sink.parquet.compression": "SNAPPY"})


def measure_duckdb(bench: Bench, dataset: Path) -> tuple[float, list[Path]]:
    output_directory = bench.reset_run_directory() / "duckdb"
    source = f"read_json('{dataset / 'bids.jsonl'}', format = 'newline_delimited', columns = {COLUMNS})"
    with connect_duckdb() as database:
        started_at = time.perf_counter()
        database.execute(f"COPY (FROM {source}) TO '{output_directory}' (FORMAT parquet, PARTITION_BY channel)")
        return time.perf_counter() - started_at, list(output_directory.glob("*/*.parquet"))


def run(bench: Bench) -> Iterator[Row]:
    dataset, trial_dataset = prepare_dataset(bench.records), prepare_dataset(bench.records // TRIAL_DIVISOR)
    seconds: dict[str, list[float]] = {"Eddy": [], "Flink SQL": [], "DuckDB": []}
    digests, descriptions = {}, {}

    def record_run(name: str, duration: float, files: list[Path]) -> None:
        seconds[name].append(duration)
        if name not in digests:
            digests[name], descriptions[name] = compute_digest(files), describe_files(files)

    with start_flink(bench, DIRECTORY / "query.sql", fetch_maven_jars(DIRECTORY / "pom.xml", "flink-parquet")) as flink:
        for uses_dictionary in (True, False):
            measure_flink(flink, trial_dataset, uses_dictionary)
        uses_dictionary = min((True, False), key=lambda candidate: measure_flink(flink, trial_dataset, candidate))
        baseline_seconds = measure_flink(flink, prepare_dataset(BASELINE_EVENT_COUNT), uses_dictionary)
        for _ in range(bench.repeat):
            duration = measure_flink(flink, dataset, uses_dictionary)
            # On a small input, the baseline's variance would exceed the work.
            duration = max(duration - baseline_seconds, duration / 2)
            record_run("Flink SQL", duration, list(flink.output_directory.glob("*/part-*")))
            result, files = run_eddy(bench, dataset)
            record_run("Eddy", result.seconds, files)
            record_run("DuckDB", *measure_duckdb(bench, dataset))
    check(len(set(digests.values())) == 1, f"the row counts and hashes differ: {digests}")
    row_count = digests["Eddy"][0]
    rates = {name: [row_count / duration for duration in durations] for name, durations in seconds.items()}
    for peer in ("Flink SQL", "DuckDB"):
        yield compare_rates("JSON to Parquet", rates["Eddy"], peer, rates[peer], descriptions[peer])

    for workload, arguments in (
        ("Four partitions", []),
        ("With zstd", ["--set=sinks.out.compression=zstd"]),
        (f"{PARTITION_COUNT:,} partitions", [f"--set=sinks.out.partition_by={PARTITION_EXPRESSION} as bucket"]),
    ):
        result, files = run_eddy(bench, dataset, *arguments)
        check(compute_digest(files) == digests["Eddy"], f"{workload}: the rows differ")
        yield Row(
            workload,
            f"{format_rate_and_cpu(result)}; {result.peak_bytes / 1e6:.0f} MB of memory; {describe_files(files)}",
        )
