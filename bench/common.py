"""Shared by all benchmarks: generated inputs, timed runs of Eddy and Flink, ratios and result rows."""

import itertools
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

BENCH_DIRECTORY = Path(__file__).resolve().parent
REPO = BENCH_DIRECTORY.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "eddy-bench"
RELEASE = Path(os.environ.get("CARGO_TARGET_DIR", REPO / "target")) / "release"
EDDY = RELEASE / "eddy"
FEEDBACK_JOB = BENCH_DIRECTORY / "feedback" / "job.toml"
FLINK_VERSION = "2.3.0"

T = TypeVar("T")
U = TypeVar("U")
Record = dict[str, Any]
Metrics = dict[str, float]


@dataclass(frozen=True)
class Ratio:
    median: float
    #: The minimum and maximum over the pairs of runs. `None` if there was only one pair.
    bounds: tuple[float, float] | None = None

    def format(self, spec: str = ".2f", unit: str = "×") -> str:
        suffix = f" ({self.bounds[0]:{spec}} to {self.bounds[1]:{spec}})" if self.bounds else ""
        return f"{self.median:{spec}}{unit}{suffix}"

    def format_percent(self) -> str:
        return self.format(".0%", unit="")


@dataclass
class Row:
    """One row of a results table."""

    workload: str
    eddy: str
    peer: str = ""
    #: Eddy's speedup over the peer. The chart plots it if the row compares rates.
    ratio: Ratio | None = None


@dataclass
class Run:
    """The measurements of a process that has exited."""

    seconds: float
    cpu_seconds: float
    peak_bytes: int
    stdout: str
    #: The output of `eddy run --report`.
    report: Record

    @property
    def rate(self) -> float:
        return float(self.report["records"]) / self.seconds

    def get_node(self, name: str) -> Record:
        nodes: list[Record] = self.report["nodes"]
        return next(node for node in nodes if node["name"] == name)


@dataclass
class Process:
    """A running process."""

    pid: int
    #: The write end of the pipe to its stdin.
    stdin: int


def format_rate(per_second: float) -> str:
    return f"{per_second / 1e6:.2f}M/s" if per_second >= 1e6 else f"{per_second / 1e3:.1f}k/s"


def format_rate_and_cpu(run: Run) -> str:
    nanos = run.cpu_seconds / run.report["records"] * 1e9
    return f"{format_rate(run.rate)}, {f'{nanos:.0f} ns' if nanos < 1000 else f'{nanos / 1000:.1f} µs'} of CPU each"


def compute_ratio(numerators: Iterable[float], denominators: Iterable[float]) -> Ratio:
    """Returns the median and range of the pairwise ratios. Values at one index must come from consecutive runs."""
    ratios = [numerator / denominator for numerator, denominator in zip(numerators, denominators, strict=True)]
    return Ratio(statistics.median(ratios), (min(ratios), max(ratios)) if len(ratios) > 1 else None)


def compare_rates(
    workload: str, eddy_rates: Sequence[float], peer_name: str, peer_rates: Sequence[float], peer_details: str = ""
) -> Row:
    """Returns a row with each side's median rate and the ratio over the pairs."""
    peer = f"{peer_name}: {format_rate(statistics.median(peer_rates))}{', ' if peer_details else ''}{peer_details}"
    return Row(workload, format_rate(statistics.median(eddy_rates)), peer, compute_ratio(eddy_rates, peer_rates))


def list_rates(runs: Iterable[Run]) -> list[float]:
    return [run.rate for run in runs]


def list_steady_rates(flink_runs: Iterable[Metrics]) -> list[float]:
    """Flink's `steady_rate` excludes start-up and warm-up."""
    return [metrics["steady_rate"] for metrics in flink_runs]


def check(condition: bool, message: str) -> None:
    if not condition:
        sys.exit(f"check failed: {message}")


def read_json_lines(path: Path) -> Iterator[Record]:
    with path.open() as lines:
        yield from map(json.loads, lines)


def load_into_page_cache(paths: Iterable[Path]) -> None:
    """Some virtual machines reclaim a file's cached pages within a minute, which would add disk time to a run."""
    for path in paths:
        with path.open("rb", buffering=0) as file:
            while file.read(1 << 20):
                pass


def count_lines(path: Path) -> int:
    with path.open("rb") as file:
        return sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 22), b""))


def prepare_input(name: str, generate_lines: Callable[[], Iterator[str]]) -> Path:
    """Returns the path of an input file, which is generated on first use."""
    path = CACHE / "inputs" / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
            file.writelines(generate_lines())
        Path(file.name).rename(path)
    load_into_page_cache([path])
    return path


def prepare_readings(count: int, keys: int = 10_000, zipf: bool = False) -> Path:
    """Sensor readings of about 100 bytes, a millisecond apart. About one in ten causes a control."""

    def generate_lines() -> Iterator[str]:
        generator = random.Random(count + keys)
        weights = list(itertools.accumulate(1 / rank if zipf else 1 for rank in range(1, keys + 1)))
        sites = ("north-plant", "south-pier", "east-yard", "west-field")
        for seq, sensor in enumerate(generator.choices(range(keys), cum_weights=weights, k=count)):
            head = f'"id":"sensor-{sensor:05}","seq":{seq},"ts":{1_700_000_000_000 + seq}'
            yield f'{{{head},"value":{generator.gauss(70, 20):.2f},"site":"{sites[sensor % 4]}","unit":"kPa"}}\n'

    return prepare_input(f"readings-{count}-{keys}{'-zipf' if zipf else ''}.jsonl", generate_lines)


def prepare_irregular_readings(count: int) -> Path:
    """Readings in three layouts, with optional and nested fields, variable-length ids, non-ASCII text and
    full-precision floats."""

    def generate_lines() -> Iterator[str]:
        generator = random.Random(count)
        names = [f"{generator.choice(('pump', 'kühler', 'north-pier/valve'))}-{n * n:x}" for n in range(10_000)]
        for seq, sensor in enumerate(generator.choices(range(len(names)), k=count)):
            value = generator.gauss(70, 20)
            row: Record = {"id": names[sensor], "seq": seq, "ts": 1_700_000_000_000 + seq, "value": round(value, 1)}
            if sensor % 3 == 1:
                row = {"firmware": [2, sensor % 12], **dict(reversed(row.items())), "value": value}
            if generator.random() < 0.2:
                row["note"] = {"by": generator.choice(("timer", 'a "poll"')), "ok": generator.random() < 0.9}
            yield json.dumps(row, ensure_ascii=False, separators=(",", ":") if sensor % 3 else None) + "\n"

    return prepare_input(f"irregular-{count}.jsonl", generate_lines)


def compute_regulator_output(source: Path) -> Iterator[Record]:
    """Yields the expected output of the feedback job."""
    factors: dict[str, float] = {}
    for reading in read_json_lines(source):
        factor = factors.get(reading["id"], 1.0)
        row = {"id": reading["id"], "seq": reading["seq"], "value": reading["value"] * factor, "factor": factor}
        if row["value"] > 100 or (row["value"] < 40 and factor < 1):
            factors[row["id"]] = factor * 0.9 if row["value"] > 100 else min(factor * 1.1, 1.0)
        yield row


def check_regulator_output(source: Path, output: Path, compared_rows: int = 200_000) -> None:
    """Checks the row count, and compares the first `compared_rows` rows with the expected output."""
    check(count_lines(output) == count_lines(source), f"{output} and {source} differ in row count")
    for expected, actual in itertools.islice(
        zip(compute_regulator_output(source), read_json_lines(output), strict=True), compared_rows
    ):
        check(expected == actual, f"expected {expected}, found {actual}")


def run_timed(
    command: Sequence[str | Path],
    env: Mapping[str, str | Path] | None = None,
    while_running: Callable[[Process], None] | None = None,
) -> Run:
    """Runs a command to completion. `while_running` is called once, after the process has started."""
    with (
        tempfile.TemporaryFile("w+") as stdout,
        tempfile.TemporaryFile("w+") as stderr,
        tempfile.NamedTemporaryFile("r") as usage,
    ):
        # A process forked from Python would count Python's memory as its own.
        measured = ["time", "--format=%U %S %M", f"--output={usage.name}", *map(str, command)]
        variables = os.environ | {name: str(value) for name, value in (env or {}).items()}
        started_at = time.perf_counter()
        with subprocess.Popen(measured, env=variables, stdin=subprocess.PIPE, stdout=stdout, stderr=stderr) as process:
            if while_running and process.stdin:
                children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
                while not (child := children.read_text()) and process.poll() is None:
                    time.sleep(0.001)
                while_running(Process(int(child), process.stdin.fileno()))
        seconds = time.perf_counter() - started_at
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode != 0:
            sys.exit(f"{command[0]} failed:\n{stderr.read()[-4000:]}")
        user, system, peak_kib = usage.read().split()
        return Run(seconds, float(user) + float(system), int(peak_kib) * 1024, stdout.read(), {})


def read_cpu_seconds(pid: int) -> float:
    """Returns the user and system time of a running process."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def select_median(results: Sequence[T], key: Callable[[T], float]) -> T:
    return sorted(results, key=key)[(len(results) - 1) // 2]


class Bench:
    """One benchmark's settings and scratch directory."""

    def __init__(self, records: int, repeat: int, job_names: Sequence[str] = ()) -> None:
        self.records, self.repeat, self.job_names = records, repeat, job_names
        CACHE.mkdir(parents=True, exist_ok=True)
        # Not in /tmp, which may be in memory, where syncs are free.
        self.scratch = Path(tempfile.mkdtemp(dir=CACHE))
        self.output = self.scratch / "run" / "out.jsonl"
        self.rejects = self.scratch / "run" / "rejects.jsonl"

    def __enter__(self) -> "Bench":
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.scratch)

    def measure_median(self, measure: Callable[[], T], key: Callable[[T], float]) -> T:
        return select_median([measure() for _ in range(self.repeat)], key)

    def measure_pairs(self, measure_eddy: Callable[[], T], measure_peer: Callable[[], U]) -> tuple[list[T], list[U]]:
        """Returns Eddy's results and the peer's. The runs alternate, so that changes in machine load affect both.

        Eddy runs last, so its files remain at `output` and `rejects`.
        """
        pairs = [(measure_peer(), measure_eddy()) for _ in range(self.repeat)]
        return [eddy for _, eddy in pairs], [peer for peer, _ in pairs]

    def reset_run_directory(self) -> Path:
        """Deletes the previous run's state and output, and returns the empty directory."""
        directory = self.output.parent
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
        os.sync()
        return directory

    def run_eddy(
        self,
        job: Path,
        *args: str,
        resume: bool = False,
        while_running: Callable[[Process], None] | None = None,
        **env: str | Path,
    ) -> Run:
        """Runs a job once, with `PLUGINS`, `OUTPUT` and `REJECTS` set. Plugins are built before timing starts."""
        directory = self.output.parent if resume else self.reset_run_directory()
        env = {"PLUGINS": REPO / "plugins", "OUTPUT": self.output, "REJECTS": self.rejects, **env}
        run_timed([EDDY, "check", job, *(arg for arg in args if arg.startswith("--set="))], env)
        report = directory / "report.json"
        run = run_timed(
            [EDDY, "run", job, "--state-dir", directory / "state", "--report", report, *args], env, while_running
        )
        run.report = json.loads(report.read_text())
        return run

    def run_eddy_median(self, job: Path, *args: str, **env: str | Path) -> Run:
        """Returns the median run. The last run's files remain at `output` and `rejects`."""
        return self.measure_median(
            lambda: self.run_eddy(job, *args, resume=False, while_running=None, **env), lambda run: run.seconds
        )

    def run_flink(self, source: Path, jars: Sequence[Path] = (), **options: object) -> Metrics:
        """Runs the class in a Java file, on `flink/Harness.java`, with `--name value` for each option.

        Returns the `name=number` pairs that it prints, with `seconds` and `peak_bytes` for the whole process.
        """
        directory = self.reset_run_directory()
        options = {"checkpoints": directory / "checkpoints", "output": directory / "flink", **options}
        arguments = [str(part) for name, value in options.items() for part in (f"--{name}", value)]
        run = run_timed([*create_java_command(source, jars, "256m", directory), *arguments])
        metrics = {
            name: float(value) for name, _, value in (word.partition("=") for word in run.stdout.split()) if value
        }
        return metrics | {"seconds": run.seconds, "peak_bytes": run.peak_bytes}

    def run_flink_median(self, source: Path, jars: Sequence[Path] = (), **options: object) -> Metrics:
        """Returns the median run by `steady_rate`, which excludes start-up and warm-up."""
        return self.measure_median(
            lambda: self.run_flink(source, jars, **options),
            lambda metrics: metrics.get("steady_rate", metrics["seconds"]),
        )


def pip_install(name: str, *requirements: str) -> Path:
    directory = CACHE / name
    if not directory.exists():
        partial = tempfile.mkdtemp(dir=CACHE)
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "--quiet", "--target", partial, *requirements], check=True
        )
        Path(partial).rename(directory)
    return directory


def fetch_maven_jars(pom: Path, cache_name: str) -> list[Path]:
    """Downloads the dependencies in `pom`."""
    copy = ["dependency:copy-dependencies", "-DincludeScope=runtime", f"-DoutputDirectory={CACHE / cache_name}"]
    run_timed(["mvn", "-q", "-B", "-f", pom, *copy])
    return sorted((CACHE / cache_name).glob("*.jar"))


def list_flink_jars(*names: str) -> list[Path]:
    package = pip_install(f"flink-{FLINK_VERSION}", "--no-deps", f"apache-flink-libraries=={FLINK_VERSION}")
    return [package / "pyflink" / "lib" / f"flink-{name}-{FLINK_VERSION}.jar" for name in names]


def create_java_command(source: Path, jars: Sequence[Path], heap_size: str, temp_directory: Path) -> list[str]:
    """Returns the command that runs the class in `source`, which is compiled if it has changed."""
    flags = [f"-Xms{heap_size}", f"-Xmx{heap_size}", "-XX:+UseParallelGC", "-XX:+UseTransparentHugePages"]
    java = max(Path("/usr/lib/jvm").glob("*-2[5-9]-*/bin/java"), default=None)
    flags += ["-XX:+UseCompactObjectHeaders"] if java else []
    flags += [f"-Djava.io.tmpdir={temp_directory}", "-cp", build_flink_classpath(source, jars)]
    return [str(java or "java"), *flags, source.stem]


def build_flink_classpath(source: Path, extra_jars: Sequence[Path]) -> str:
    classes = CACHE / "classes" / source.stem
    jars = list_flink_jars("dist", "connector-files")
    classpath = os.pathsep.join(map(str, [classes, *jars, *extra_jars]))
    sources, built = [source, *(BENCH_DIRECTORY / "flink").glob("*.java")], classes / f"{source.stem}.class"
    if not built.exists() or any(path.stat().st_mtime > built.stat().st_mtime for path in sources):
        run_timed(["javac", "--release", "17", "-proc:none", "-cp", classpath, "-d", classes, *sources])
    return classpath
