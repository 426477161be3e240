"""The feedback job in Bytewax, with the loop inlined in one step. Usage: bytewax_job.py INPUT DIRECTORY"""

import sys
from datetime import timedelta
from pathlib import Path
from typing import Any

import orjson
from bytewax import operators
from bytewax.connectors.files import FileSink, FileSource
from bytewax.dataflow import Dataflow
from bytewax.recovery import RecoveryConfig, init_db_dir
from bytewax.testing import run_main

Reading = dict[str, Any]


def parse(lines: list[str]) -> list[tuple[str, Reading]]:
    return [(reading["id"], reading) for reading in map(orjson.loads, lines)]


def adjust(saved: float | None, reading: Reading) -> tuple[float, str]:
    factor = saved or 1.0
    value = reading["value"] * factor
    line = orjson.dumps({"id": reading["id"], "seq": reading["seq"], "value": value, "factor": factor}).decode()
    if value > 100:
        return factor * 0.9, line
    return min(factor * 1.1, 1.0) if value < 40 and factor < 1 else factor, line


def into_one_file(rows: list[tuple[str, str]]) -> list[tuple[str, str]]:
    return [("", line) for _, line in rows]


def main(source: Path, directory: Path) -> None:
    output = directory / "out.jsonl"
    output.touch()
    init_db_dir(directory, 1)
    flow = Dataflow("feedback")
    lines = operators.input("read", flow, FileSource(source, batch_size=1000))
    rows = operators.stateful_map("adjust", operators.flat_map_batch("parse", lines, parse), adjust)
    operators.output("write", operators.flat_map_batch("join", rows, into_one_file), FileSink(output))
    run_main(flow, epoch_interval=timedelta(seconds=1), recovery_config=RecoveryConfig(directory))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
