"""A loop on one key.

The feedback job on readings that all have one key. The loop is chained inside the plugin, except with two components,
where the trigger comes from a second copy of it. Python and TypeScript read a tenth of the records. The peers have
the loop inlined. Each round runs the peer and then Eddy, and a ratio is the median over the rounds, with its range.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from common import REPO, Bench, Row, check, compare_rates, list_rates, prepare_readings
from feedback.peers import measure_bytewax, measure_flink, measure_variants, select_language

REGULATOR = REPO / "plugins" / "regulator"
TWO_COMPONENTS = [f"--set=plugins.second={REGULATOR}", "--set=feedback.band.when.function=second.out_of_band"]


def compare_variants(
    bench: Bench,
    source: Path,
    variants: Mapping[str, Sequence[str]],
    peer_name: str,
    measure_peer: Callable[[Bench, Path], float],
) -> Iterator[Row]:
    runs, peer_rates = measure_variants(bench, source, variants, measure_peer)
    for name, arguments in variants.items():
        is_chained = runs[name][0].get_node("band")["chained"] > 0
        check(is_chained == (arguments != TWO_COMPONENTS), f"{name}: chained is {is_chained}")
        yield compare_rates(f"One key, {name}", list_rates(runs[name]), peer_name, peer_rates)


def run(bench: Bench) -> Iterator[Row]:
    compiled = {"Rust": [], "Rust in two components": TWO_COMPONENTS}
    yield from compare_variants(bench, prepare_readings(bench.records, keys=1), compiled, "Flink", measure_flink)
    interpreted = {language: select_language(language) for language in ("Python", "TypeScript")}
    yield from compare_variants(
        bench, prepare_readings(bench.records // 10, keys=1), interpreted, "Bytewax", measure_bytewax
    )
