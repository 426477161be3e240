"""Keeps build-time state out of running instances, each of which starts from one snapshot of the interpreter."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

#: The generator behind the functions of the `random` module.
_GLOBAL_GENERATOR: random.Random = vars(random)["_inst"]
#: Generators that were seeded from the operating system during the build, by `id`.
_unseeded_generators: dict[int, random.Random] = {}


@contextmanager
def use_build_environment() -> Iterator[None]:
    """Surrounds the import of the author's modules."""
    os.environ["PYTHONTZPATH"] = "/usr/share/zoneinfo"
    original_seed = random.Random.seed

    def record_seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        if a is None:
            _unseeded_generators[id(self)] = self
        else:
            _unseeded_generators.pop(id(self), None)
        original_seed(self, a, version)

    random.Random.seed = record_seed  # type: ignore[method-assign]
    try:
        yield
    finally:
        random.Random.seed = original_seed  # type: ignore[method-assign]
        _unseeded_generators[id(_GLOBAL_GENERATOR)] = _GLOBAL_GENERATOR


def reseed_generators() -> None:
    """Without this, each instance would repeat one sequence."""
    while _unseeded_generators:
        _unseeded_generators.popitem()[1].seed()
