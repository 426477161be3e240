"""Ten times the size.

Each line gives one run at a base size and one at ten times that: the whole process's time for each unit, and its peak
memory. Output is counted and discarded. The large input is ten links to the main one.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

from common import BENCH_DIRECTORY, Bench, Row, Run, check, prepare_input, prepare_readings

FEEDBACK = BENCH_DIRECTORY / "feedback" / "job.toml"
COPY = BENCH_DIRECTORY / "scale" / "copy.toml"


def run_with_discard_sink(bench: Bench, job: str, source: Path, expected: int) -> Run:
    """Runs a job with its sink changed to `discard`."""
    path = bench.scratch / "job.toml"
    before, _, sink = job.partition("[sinks.out]")
    path.write_text(before + "[sinks.out]" + sink.replace('"file"', '"discard"').replace('path = "${OUTPUT}"', ""))
    result = bench.run_eddy(path, INPUT=source)
    check(result.get_node("out")["in"] == expected, f"the sink did not get {expected} records")
    return result


def scale_records(bench: Bench, count: int) -> Run:
    directory = bench.scratch / f"records-{count}"
    directory.mkdir()
    for number in range(count // bench.records):
        (directory / f"{number}.jsonl").symlink_to(prepare_readings(bench.records))
    return run_with_discard_sink(bench, FEEDBACK.read_text(), directory, count)


def scale_keys(bench: Bench, count: int) -> Run:
    lines = (f'{{"id":"sensor-{key:08}","seq":{key},"value":150.0}}\n' for key in range(count))
    result = run_with_discard_sink(
        bench, FEEDBACK.read_text(), prepare_input(f"every-key-{count}.jsonl", lambda: lines), count
    )
    check(result.get_node("adjust")["state_keys"] == count, "some keys have no state")
    return result


def scale_record_bytes(bench: Bench, size: int) -> Run:
    source = bench.scratch / "large.jsonl"
    with source.open("w") as file:
        file.writelines(f'{{"id":"{seq}","seq":{seq},"value":50,"text":"{"x" * size}"}}\n' for seq in range(500))
    return run_with_discard_sink(bench, FEEDBACK.read_text(), source, 500)


def scale_files(bench: Bench, count: int) -> Run:
    directory = bench.scratch / f"files-{count}"
    directory.mkdir()
    for number in range(count):
        (directory / f"{number:05}.jsonl").write_text(f'{{"file":{number}}}\n' * 100)
    return run_with_discard_sink(bench, COPY.read_text(), directory, count * 100)


def run_chain(bench: Bench, count: int, record_count: int) -> Run:
    """A chain of keyed steps."""
    job = '[plugins]\nregulator = "${PLUGINS}/regulator"\n[sources.n0]\ntype = "file"\npath = "${INPUT}"\nkey = "id"\n'
    for number in range(1, count - 1):
        job += f'[steps.n{number}]\ntype = "process"\ninputs = ["n{number - 1}"]\nfunction = "regulator.adjust"\n'
    job += f'[sinks.out]\ntype = "discard"\ninputs = ["n{count - 2}"]\n'
    return run_with_discard_sink(bench, job, prepare_readings(record_count), record_count)


def scale_nodes(bench: Bench, count: int) -> Run:
    return run_chain(bench, count, bench.records // 50)


def scale_startup(bench: Bench, count: int) -> Run:
    return run_chain(bench, count, 100)


def run(bench: Bench) -> Iterator[Row]:
    # Each has its name, its base size, and the unit of time per size, with the number of those in a second.
    measures: list[tuple[Callable[[Bench, int], Run], str, int, str, float]] = [
        (scale_records, "records", bench.records, "ns a record", 1e9),
        (scale_keys, "keys", bench.records // 10, "ns a key", 1e9),
        (scale_record_bytes, "bytes in each of 500 records", 100_000, "ns a KB", 1e9 * 1000 / 500),
        (scale_files, "files of 100 records", 1_000, "µs a file", 1e6),
        (scale_nodes, "nodes", 20, "ns a record and node", 1e9 / (bench.records // 50)),
        (scale_startup, "nodes with 100 records", 200, "µs a node", 1e6),
    ]
    for measure, name, base_size, unit, scale in measures:
        small, large = measure(bench, base_size), measure(bench, base_size * 10)
        times = f"{small.seconds / base_size * scale:,.0f} → {large.seconds / base_size / 10 * scale:,.0f} {unit}"
        memory = f"{small.peak_bytes / 1e6:,.0f} → {large.peak_bytes / 1e6:,.0f} MB"
        yield Row(f"{base_size:,} → {base_size * 10:,} {name}", f"{times}; {memory}")
