"""A map in one key.

Each record increments a random entry of one map, which is a read and a write, and emits the new count. One job for each
size follows a file, whose first records fill the map, and the jobs then take turns. The cost is the CPU time from
appending more records until a checkpoint has followed their output, so it includes parsing, output and checkpoints.
Python resumes from Rust's checkpoint, and gets a fifth as many records.
"""

import os
import random
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from common import BENCH_DIRECTORY, EDDY, Bench, Row, check, compute_ratio, read_cpu_seconds, run_timed
from services import wait_until

JOB = BENCH_DIRECTORY / "map_state" / "job.toml"
PLUGINS = {"Rust": "counter", "Python": "counter.py"}
CHECKPOINT_SECONDS = 1.2


class MapJob:
    """The files of the job for one size, and the counts that its map must have."""

    def __init__(self, directory: Path, entry_count: int) -> None:
        directory.mkdir()
        self.source, self.output, self.state_directory = (
            directory / name for name in ("in.jsonl", "out.jsonl", "state")
        )
        self.counts = [1] * entry_count
        self.output_bytes = len("1\n") * entry_count
        with self.source.open("w") as file:
            file.writelines(f'{{"id":{entry_id}}}\n' for entry_id in range(entry_count))

    @contextmanager
    def start(self, plugin: str) -> Iterator[int]:
        """Yields the process id, once the job has caught up."""
        arguments = [str(JOB), f"--set=plugins.counter={JOB.parent / plugin}"]
        env = {"INPUT": str(self.source), "OUTPUT": str(self.output)}
        run_timed([EDDY, "check", *arguments], env)
        command = [str(EDDY), "run", *arguments, "--quiet", f"--state-dir={self.state_directory}"]
        with subprocess.Popen(command, env=os.environ | env) as process:
            try:
                self.process_ids([0])
                yield process.pid
            finally:
                process.terminate()

    def process_ids(self, ids: Iterable[int]) -> None:
        lines, expected_lines = [], []
        for entry_id in ids:
            self.counts[entry_id] += 1
            lines.append(f'{{"id":{entry_id}}}\n')
            expected_lines.append(f"{self.counts[entry_id]}\n")
        with self.source.open("a") as file:
            file.write("".join(lines))
        expected = "".join(expected_lines).encode()
        self.output_bytes += len(expected)
        wait_until(
            "all rows are written", lambda: self.output.exists() and self.output.stat().st_size >= self.output_bytes
        )
        with self.output.open("rb") as output:
            output.seek(self.output_bytes - len(expected))
            check(output.read() == expected, "the counts differ from the expected ones")
        time.sleep(CHECKPOINT_SECONDS)

    def measure_cost(self, pid: int, record_count: int) -> float:
        """Returns the CPU seconds for each record."""
        initial_seconds = read_cpu_seconds(pid)
        self.process_ids(random.Random(self.output_bytes).choices(range(len(self.counts)), k=record_count))
        return (read_cpu_seconds(pid) - initial_seconds) / record_count


def run(bench: Bench) -> Iterator[Row]:
    entry_counts = [10**exponent for exponent in range(4, 8) if 10**exponent <= bench.records]
    jobs = [MapJob(bench.scratch / str(entry_count), entry_count) for entry_count in entry_counts]
    for language, plugin in PLUGINS.items():
        record_count = bench.records // (10 if language == "Rust" else 50)
        with ExitStack() as stack:
            pids = [stack.enter_context(job.start(plugin)) for job in jobs]
            rounds = [
                [job.measure_cost(pid, record_count) for job, pid in zip(jobs, pids, strict=True)]
                for _ in range(bench.repeat)
            ]
        for index, entry_count in enumerate(entry_counts):
            costs = [round_costs[index] for round_costs in rounds]
            ratio = compute_ratio(costs, [round_costs[0] for round_costs in rounds])
            comparison = f"; {ratio.format()} the cost at {entry_counts[0]:,}" if index else ""
            yield Row(
                f"{language}, {entry_count:,} entries",
                f"{median(costs) * 1e6:.2f} µs of CPU for each record{comparison}",
            )
