"""Large state.

The feedback job first gives each key a state. It then resumes on input that changes 1% of the keys, chosen at random,
in one checkpoint interval. The pause is the whole time for which no new batch begins.
"""

import random
import shutil
from collections.abc import Iterable, Iterator

from common import FEEDBACK_JOB, Bench, Row, check, prepare_input


def generate_high_readings(sensors: Iterable[int]) -> Iterator[str]:
    return (f'{{"id":"sensor-{sensor:08}","seq":{seq},"value":150.0}}\n' for seq, sensor in enumerate(sensors))


def run(bench: Bench) -> Iterator[Row]:
    keys, source = bench.records, bench.scratch / "growing.jsonl"
    shutil.copy(prepare_input(f"every-key-{keys}.jsonl", lambda: generate_high_readings(range(keys))), source)
    first = bench.run_eddy(FEEDBACK_JOB, INPUT=source)
    check(first.get_node("adjust")["state_keys"] == keys, "some keys have no state")
    stored = sum(path.stat().st_size for path in (bench.output.parent / "state").iterdir())
    yield Row(
        f"State for each of {keys:,} keys",
        f"{stored / keys:.0f} bytes on disk, {first.peak_bytes / keys:.0f} in memory at the peak",
    )

    def update_random_keys() -> dict[str, float]:
        with source.open("a") as file:
            file.writelines(generate_high_readings(random.sample(range(keys), keys // 100)))
        resumed = bench.run_eddy(FEEDBACK_JOB, resume=True, INPUT=source)
        check(
            resumed.report["records"] == keys // 100 and resumed.get_node("adjust")["state_keys"] == keys,
            "it did not resume",
        )
        checkpoints: dict[str, float] = resumed.report["checkpoints"]
        return checkpoints

    metrics = bench.measure_median(update_random_keys, lambda metrics: metrics["longest_pause_ms"])
    yield Row(
        "The pause of a checkpoint, when 1% of the keys have changed",
        f"{metrics['longest_pause_ms']:.1f} ms",
    )
    yield Row("What that checkpoint writes", f"{metrics['bytes'] / stored:.2%} of the state")
    yield Row("Restoring all keys", f"{metrics['restore_seconds']:.2f} s")
