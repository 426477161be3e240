"""Formats.

The feedback job reads the same readings in each form, a quarter as many as the main input, and writes JSON Lines
unless the row says otherwise. Text and larger records are copied by a job with no plugin.
"""

import csv
import filecmp
import gzip
import importlib
import itertools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from common import (
    BENCH_DIRECTORY,
    FEEDBACK_JOB,
    Bench,
    Row,
    check,
    check_regulator_output,
    compute_regulator_output,
    count_lines,
    format_rate_and_cpu,
    pip_install,
    prepare_input,
    prepare_readings,
    read_json_lines,
)

COPY = BENCH_DIRECTORY / "scale" / "copy.toml"


def convert_to_csv(source: Path) -> Iterator[str]:
    yield ",".join(next(read_json_lines(source))) + "\n"
    yield from (",".join(map(str, row.values())) + "\n" for row in read_json_lines(source))


def convert_to_array(source: Path) -> Iterator[str]:
    with source.open() as lines:
        yield from (("," if index else "[") + line.rstrip() for index, line in enumerate(lines))
    yield "]"


def prepare_compressed(source: Path, suffix: str, compress: Callable[[bytes], bytes]) -> Path:
    path = source.with_name(source.name + suffix)
    if not path.exists():
        partial = path.with_name(path.name + ".partial")
        partial.write_bytes(compress(source.read_bytes()))
        partial.rename(path)
    return path


def compress_zstd(data: bytes) -> bytes:
    sys.path.append(str(pip_install("zstandard", "zstandard")))
    return bytes(importlib.import_module("zstandard").compress(data))


def run(bench: Bench) -> Iterator[Row]:
    source = prepare_readings(bench.records // 4)
    for form, path in {
        "JSON Lines": source,
        "CSV": prepare_input(f"{source.stem}.csv", lambda: convert_to_csv(source)),
        "JSON Lines in gzip": prepare_compressed(source, ".gz", lambda data: gzip.compress(data, 6)),
        "JSON Lines in zstd": prepare_compressed(source, ".zst", compress_zstd),
        "One JSON array": prepare_input(f"{source.stem}.json", lambda: convert_to_array(source)),
    }.items():
        result = bench.run_eddy_median(FEEDBACK_JOB, INPUT=path)
        check_regulator_output(source, bench.output, compared_rows=50_000)
        yield Row(form, format_rate_and_cpu(result))

    table = bench.output.with_suffix(".csv")
    result = bench.run_eddy_median(FEEDBACK_JOB, INPUT=source, OUTPUT=table)
    check(count_lines(table) == count_lines(source) + 1, f"{table} lacks rows")
    with table.open(newline="") as file:
        for actual, expected in itertools.islice(
            zip(csv.DictReader(file), compute_regulator_output(source), strict=True), 50_000
        ):
            check((actual["id"], float(actual["value"])) == (expected["id"], expected["value"]), f"found {actual}")
    yield Row("JSON Lines, written as CSV", format_rate_and_cpu(result))

    text = bench.output.with_suffix(".txt")
    result = bench.run_eddy_median(COPY, "--set=sources.in.format=text", INPUT=source, OUTPUT=text)
    check(filecmp.cmp(source, text, shallow=False), "the text changed")
    yield Row("Text, copied", format_rate_and_cpu(result))

    large = bench.scratch / "large.jsonl"
    for name, size in {"1 KB": 1_000, "1 MB": 1_000_000}.items():
        with large.open("w") as file:
            file.writelines(f'{{"n":{n},"text":"{"x" * size}"}}\n' for n in range(source.stat().st_size // size + 1))
        result = bench.run_eddy_median(COPY, INPUT=large)
        check(filecmp.cmp(large, bench.output, shallow=False), "the records changed")
        yield Row(f"JSON records of {name}, copied", f"{large.stat().st_size / result.seconds / 1e6:,.0f} MB/s")
