"""Counts the occurrences of each id, in one map."""

from dataclasses import dataclass

from eddy_sdk import MapState, process


@dataclass
class Item:
    id: int


@process
@dataclass
class CountId:
    def record(self, item: Item, counts: MapState[int, int]) -> int:
        count = counts[item.id] = counts.get(item.id, 0) + 1
        return count
