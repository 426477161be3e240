"""Auction queries, beside Flink SQL.

Nine jobs after the Nexmark benchmark, with no plugin, on half as many events as `--records`. Both sides read and write
JSON Lines files, checkpoint every second, and must give the same rows. Inputs are in the page cache. Flink has object
reuse, heap state, two-phase aggregation and an event-time temporal join. Trial runs warm up its JVM and choose its
parallelism and whether it uses mini-batches. At parallelism 2 it reads the bids from two files. Its time excludes
planning and the time of a job with almost no input, while Eddy's is the whole process. A ratio is the median over
alternating pairs, with its range.
"""

import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from auctions.dataset import PARTITIONED_BIDS, TABLES, compute_digest, load_dataset, prepare_dataset
from common import Bench, Ratio, Row, check, compare_rates, create_java_command, list_flink_jars

JOBS = Path(__file__).with_name("jobs")
RUNNER = Path(__file__).with_name("SqlRunner.java")
SQL_LIBRARIES = ("cep", "json", "table-api-java-uber", "table-planner-loader", "table-runtime")
#: The warm-up runs read this fraction of the events.
TRIAL_DIVISOR = 8
BASELINE_EVENT_COUNT = 1000


@dataclass(frozen=True)
class FlinkSettings:
    parallelism: int
    uses_mini_batch: bool

    def __str__(self) -> str:
        return f"parallelism {self.parallelism}{', mini-batch' if self.uses_mini_batch else ''}"


PLAIN = [FlinkSettings(2, False), FlinkSettings(1, False)]
WITH_MINI_BATCH = [*PLAIN, FlinkSettings(2, True)]
#: The settings to try for each job. With mini-batches, deduplication emits updates, which a file cannot take.
CANDIDATES = {
    "filter": PLAIN[:1],
    "project": PLAIN[:1],
    "regex": PLAIN[:1],
    "hot-items": WITH_MINI_BATCH,
    "sessions": PLAIN,
    "distinct": WITH_MINI_BATCH,
    "deduplicate": PLAIN,
    "interval-join": PLAIN,
    "temporal-join": PLAIN,
}


@dataclass
class FlinkSession:
    """A JVM that runs one job any number of times."""

    bench: Bench
    query: Path
    process: subprocess.Popen[str]

    @property
    def output_directory(self) -> Path:
        return self.bench.output.parent / "flink"

    def measure_seconds(
        self, dataset: Path, settings: FlinkSettings, sink_options: Mapping[str, object] | None = None
    ) -> float:
        options: dict[str, object] = {table: dataset / f"{table}.jsonl" for table in TABLES}
        if settings.parallelism > 1:
            options["bids"] = dataset / PARTITIONED_BIDS
        options |= {
            "query": self.query,
            "checkpoints": self.bench.reset_run_directory() / "checkpoints",
            "output": self.output_directory,
            "parallelism": settings.parallelism,
            "mini-batch": settings.uses_mini_batch,
            **(sink_options or {}),
        }
        load_dataset(dataset, is_partitioned=settings.parallelism > 1)
        assert self.process.stdin and self.process.stdout
        print(*(f"--{name}\t{value}" for name, value in options.items()), sep="\t", file=self.process.stdin, flush=True)
        reply = self.process.stdout.readline()
        check(bool(reply), f"Flink failed on {self.query}:\n{(self.bench.scratch / 'flink.log').read_text()[:4000]}")
        return int(reply) / 1000


@contextmanager
def start_flink(bench: Bench, query: Path, extra_jars: Sequence[Path] = ()) -> Iterator[FlinkSession]:
    command = create_java_command(RUNNER, [*list_flink_jars(*SQL_LIBRARIES), *extra_jars], "6g", bench.scratch)
    with (
        (bench.scratch / "flink.log").open("w") as log,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        yield FlinkSession(bench, query, process)


def compare_job(bench: Bench, job_name: str, event_count: int) -> Row:
    dataset, trial_dataset = prepare_dataset(event_count), prepare_dataset(event_count // TRIAL_DIVISOR)
    eddy_rates, flink_rates = [], []
    with start_flink(bench, JOBS / f"{job_name}.sql") as flink:
        settings, *other_candidates = CANDIDATES[job_name]
        for candidate in CANDIDATES[job_name]:
            flink.measure_seconds(trial_dataset, candidate)
        if other_candidates:
            # On a smaller input, start-up would favour the lower parallelism.
            settings = min(CANDIDATES[job_name], key=lambda candidate: flink.measure_seconds(dataset, candidate))
        baseline_seconds = flink.measure_seconds(prepare_dataset(BASELINE_EVENT_COUNT), settings)
        for pair_index in range(bench.repeat):
            seconds = flink.measure_seconds(dataset, settings)
            # On a small input, the baseline's variance would exceed the work.
            flink_rates.append(event_count / max(seconds - baseline_seconds, seconds / 2))
            expected = compute_digest(list(flink.output_directory.glob("part-*"))) if pair_index == 0 else None
            load_dataset(dataset)
            eddy_rates.append(event_count / bench.run_eddy(JOBS / f"{job_name}.toml", DATA=dataset).seconds)
            if expected:
                actual = compute_digest([bench.output])
                check(actual == expected, f"{job_name}: row count and hash are {actual}, and Flink's are {expected}")
    return compare_rates(f"`{job_name}`", eddy_rates, "Flink SQL", flink_rates, str(settings))


def run(bench: Bench) -> Iterator[Row]:
    job_names = bench.job_names or list(CANDIDATES)
    check(set(job_names) <= set(CANDIDATES), f"--jobs must be among {', '.join(CANDIDATES)}")
    ratios = []
    for job_name in job_names:
        row = compare_job(bench, job_name, bench.records // 2)
        print(f"{job_name}: {row.eddy} vs. {row.peer}", flush=True)
        ratios.append(row.ratio.median if row.ratio else 0)
        yield row
    yield Row(f"Geometric mean of {len(ratios)} jobs", "", ratio=Ratio(geometric_mean(ratios)))
