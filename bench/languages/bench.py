"""Plugin languages.

The feedback job with each language's regulator. Python and TypeScript read a fifth of the records, beside Bytewax with
one worker, orjson and the loop inlined. Each round runs the peer and then each language. That plugin's convert and
aggregate functions, and a lookup, run once on a smaller input.
"""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

from common import (
    FEEDBACK_JOB,
    REPO,
    Bench,
    Row,
    check,
    compare_rates,
    count_lines,
    format_rate,
    list_rates,
    prepare_input,
    prepare_readings,
    read_json_lines,
)
from feedback.peers import get_plugin_suffix, measure_bytewax, measure_flink, measure_variants, select_language
from lookup.bench import SENSORS
from services import run_redis
from window.bench import JOB as WINDOW

CONVERT = Path(__file__).with_name("convert.toml")
LOOKUP = Path(__file__).with_name("lookup.toml")


def measure_lookup_rate(bench: Bench, language: str, records: int) -> float:
    def items() -> Iterator[str]:
        return (f'{{"id":"{SENSORS[n % len(SENSORS)]}","n":{n}}}\n' for n in range(records))

    source = prepare_input(f"items-{records}.jsonl", items)
    plugin = REPO / "tests" / "plugins" / f"conformance{get_plugin_suffix(language)}"
    with run_redis(SENSORS, "z-17") as url:
        result = bench.run_eddy(LOOKUP, INPUT=source, PLUGIN=plugin, URL=url)
    check(bench.output.read_text() == '"z-17"\n' * records, "some lookups have no response")
    return result.rate


def measure_other_steps(bench: Bench, language: str, records: int) -> Row:
    source, arguments = prepare_readings(records), select_language(language)
    converted = bench.run_eddy(CONVERT, *arguments, INPUT=source)
    check(count_lines(bench.output) == records, "the convert lost rows")
    windowed = bench.run_eddy(WINDOW, *arguments, INPUT=source)
    check(sum(row["count"] for row in read_json_lines(bench.output)) == records, "the windows' counts do not add up")
    rates = (converted.rate, windowed.rate, measure_lookup_rate(bench, language, records // 2))
    return Row(f"{language}: convert; tumbling windows; lookups in Redis", "; ".join(map(format_rate, rates)))


def run(bench: Bench) -> Iterator[Row]:
    for languages, records, peer_name, measure_peer in (
        (("Rust", "Go", "C"), bench.records, "Flink", measure_flink),
        (("Python", "TypeScript"), bench.records // 5, "Bytewax", measure_bytewax),
    ):
        variants = {language: select_language(language) for language in languages}
        runs, peer_rates = measure_variants(bench, prepare_readings(records), variants, measure_peer)
        for language, arguments in variants.items():
            yield compare_rates(f"{language}: feedback", list_rates(runs[language]), peer_name, peer_rates)
            yield measure_other_steps(bench, language, records // 5)
            peak_bytes = median(run.peak_bytes for run in runs[language])
            seconds = bench.run_eddy_median(FEEDBACK_JOB, *arguments, INPUT=prepare_readings(3)).seconds
            yield Row(f"{language}: peak memory; start to exit", f"{peak_bytes / 1e6:.0f} MB; {seconds * 1000:.0f} ms")
