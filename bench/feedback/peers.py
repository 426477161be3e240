"""Compares variants of the feedback job with Flink or Bytewax."""

import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from common import (
    FEEDBACK_JOB,
    REPO,
    Bench,
    Run,
    check,
    check_regulator_output,
    count_lines,
    load_into_page_cache,
    pip_install,
    run_timed,
)

FLINK = Path(__file__).with_name("FeedbackJob.java")
BYTEWAX = Path(__file__).with_name("bytewax_job.py")


def get_plugin_suffix(language: str) -> str:
    return "" if language == "Rust" else f"-{language.lower()}"


def select_language(language: str) -> list[str]:
    """Returns the arguments of `eddy run` for that language's regulator."""
    return [f"--set=plugins.regulator={REPO / 'plugins'}/regulator{get_plugin_suffix(language)}"]


def measure_bytewax(bench: Bench, source: Path) -> float:
    """Runs Bytewax once, and returns its rate."""
    packages = pip_install("bytewax-0.21.1", "bytewax==0.21.1", "orjson")
    seconds = run_timed(
        [sys.executable, "-B", BYTEWAX, source, bench.reset_run_directory()], {"PYTHONPATH": packages}
    ).seconds
    row_count = count_lines(source)
    check(count_lines(bench.output) == row_count, "Bytewax lost rows")
    return row_count / seconds


def measure_flink(bench: Bench, source: Path) -> float:
    """Runs Flink once, and returns its rate."""
    metrics = bench.run_flink(FLINK, input=source)
    check(metrics["rows"] == count_lines(source), "Flink lost rows")
    return metrics["steady_rate"]


def measure_variants(
    bench: Bench, source: Path, variants: Mapping[str, Sequence[str]], measure_peer: Callable[[Bench, Path], float]
) -> tuple[dict[str, list[Run]], list[float]]:
    """Returns each variant's runs and the peer's rates. `variants` has the arguments of `eddy run`, by name. Each round
    runs the peer, and then every variant."""
    peer_rates = []
    runs: dict[str, list[Run]] = {name: [] for name in variants}
    for round_index in range(bench.repeat):
        load_into_page_cache([source])
        peer_rates.append(measure_peer(bench, source))
        for name, arguments in variants.items():
            runs[name].append(bench.run_eddy(FEEDBACK_JOB, *arguments, INPUT=source))
            check_regulator_output(source, bench.output, compared_rows=100_000 if round_index == 0 else 1000)
    return runs, peer_rates
