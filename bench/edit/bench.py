"""The edit cycle.

The plugin is the one that `eddy plugin new` creates. Each run changes a constant in it, starts `eddy run`, and is timed
from saving the file to the first output record. A cold compile also has no earlier build, interpreter or native code in
Eddy's cache. It keeps the downloaded tools, and the dependencies that Cargo, Go and Zig have compiled.
"""

import json
import math
import os
import random
import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from common import CACHE, EDDY, Bench, Row, check, compute_ratio, run_timed

SOURCE_FILES = {
    "Rust": "src/lib.rs",
    "Go": "main.go",
    "C": "plugin.c",
    "Python": "plugin.py",
    "TypeScript": "plugin.ts",
}
#: Names another `eddy` binary. Its edits are then timed instead of the cold compiles.
BASELINE_VARIABLE = "EDDY_BASELINE"


class Project:
    """A new plugin with its sample job, and the binary that runs them."""

    def __init__(self, binary: Path, language: str, directory: Path, cache_directory: Path) -> None:
        self.binary, self.directory, self.cache_directory = binary, directory, cache_directory
        run_timed([binary, "plugin", "new", "--lang", language.lower(), directory])
        self.source_file = directory / SOURCE_FILES[language]
        self.original_source = self.source_file.read_text()

    def time_edit(self) -> float:
        # A constant that no compiler has cached.
        divisor = random.randrange(3, 1_000_000)
        self.source_file.write_text(self.original_source.replace("/ 2", f"/ {divisor}"))
        command = [str(self.binary), "run", str(self.directory / "job.toml")]
        environment = os.environ | {"EDDY_CACHE_DIR": str(self.cache_directory)}
        log_path = self.directory.with_suffix(".log")
        started_at = time.perf_counter()
        with (
            log_path.open("w") as log,
            subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log) as process,
        ):
            assert process.stdout
            lines = [process.stdout.readline()]
            seconds = time.perf_counter() - started_at
            lines += process.stdout
        check(process.returncode == 0, log_path.read_text())
        value = json.loads(lines[3])["value"]
        check(math.isclose(value, 80 / divisor), f"expected the value {80 / divisor} after the edit, found {value}")
        return seconds

    def time_cold_compile(self) -> float:
        for name in "plugins", "interpreters", "compiled":
            shutil.rmtree(self.cache_directory / name, ignore_errors=True)
        return self.time_edit()


def run(bench: Bench) -> Iterator[Row]:
    baseline_binary = os.environ.get(BASELINE_VARIABLE)
    for language in SOURCE_FILES:
        if bench.job_names and language.lower() not in bench.job_names:
            continue
        project = Project(EDDY, language, bench.scratch / language.lower(), CACHE / "edit-cache")
        if baseline_binary:
            directory = bench.scratch / f"baseline-{language.lower()}"
            baseline = Project(Path(baseline_binary), language, directory, CACHE / "edit-baseline-cache")
            project.time_edit()
            peer_name, time_peer = "The baseline's edit", baseline.time_edit
        else:
            peer_name, time_peer = "Cold compile", project.time_cold_compile
        pairs = [(time_peer(), project.time_edit()) for _ in range(bench.repeat)]
        peer_seconds, edit_seconds = zip(*pairs, strict=True)
        yield Row(
            f"From an edit to the first output: {language}",
            f"{statistics.median(edit_seconds):.2f} s",
            f"{peer_name}: {statistics.median(peer_seconds):.2f} s",
            compute_ratio(peer_seconds, edit_seconds),
        )
