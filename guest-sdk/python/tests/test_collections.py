"""Per-entry state, both in memory and through a fake of the import `entries`."""

import random
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import accumulate
from types import SimpleNamespace
from typing import Any, Literal, get_origin

import pytest
from eddy_sdk import U64, Json, ListState, MapState, SetState, Shared, _entries, broadcast
from eddy_sdk._chain import Chain
from eddy_sdk._entries import Declaration, Transaction
from eddy_sdk._roles import REPORT, Convert, Process


class FakeHost:
    """The collections of one key. It never rolls back."""

    def __init__(self) -> None:
        self.collections: dict[int, dict[bytes, bytes]] = defaultdict(dict)
        self.put_rows: list[int] = []
        self.scan_count = 0

    def get(self, row: int, collection: int, key: bytes) -> bytes | None:
        return self.collections[collection].get(key)

    def put(self, row: int, collection: int, key: bytes, value: bytes) -> bool:
        is_new = not self.remove(row, collection, key)
        self.collections[collection][key] = value
        self.put_rows.append(row)
        return is_new

    def remove(self, row: int, collection: int, key: bytes) -> bool:
        return self.collections[collection].pop(key, None) is not None

    def scan(self, row: int, collection: int, start: bytes, end: bytes | None, reverse: bool, limit: int) -> Any:
        self.scan_count += 1
        entries = sorted(self.collections[collection].items(), reverse=reverse)
        page = [entry for entry in entries if start <= entry[0] and (end is None or entry[0] < end)][:limit]
        cells = [cell for entry in page for cell in entry]
        column = SimpleNamespace(data=b"".join(cells), ends=list(accumulate(map(len, cells))))
        return SimpleNamespace(cells=column, has_more=len(page) == limit)

    def count(self, row: int, collection: int) -> int:
        return len(self.collections[collection])

    def clear(self, row: int, collection: int) -> None:
        self.collections[collection].clear()


@pytest.fixture(autouse=True)
def host(monkeypatch: pytest.MonkeyPatch) -> FakeHost:
    monkeypatch.setattr(_entries, "host", fake := FakeHost())
    return fake


def open_hosted(hint: Any) -> Any:
    return Declaration("entries", hint).open(0, Transaction())


def open_in_memory(hint: Any) -> Any:
    return get_origin(hint)()


for_each_store = pytest.mark.parametrize("open_collection", [open_hosted, open_in_memory])


@for_each_store
def test_map_matches_a_dict(open_collection: Any) -> None:
    counts, generator = open_collection(MapState[int, int]), random.Random(1)
    expected: dict[int, int] = {}
    for value in range(300):
        key, other_key = generator.randint(-40, 40), generator.randint(-40, 40)
        counts[key] = expected[key] = value
        if value % 3 == 0:
            assert counts.pop(other_key, None) == expected.pop(other_key, None)
        items = [item for item in sorted(expected.items()) if key <= item[0] < other_key]
        assert list(counts.range(key, other_key)) == items
        assert list(counts.range(key, other_key, reverse=True)) == items[::-1]
        assert (len(counts), counts.get(other_key)) == (len(expected), expected.get(other_key))
    assert counts == expected and list(reversed(counts)) == sorted(expected, reverse=True)
    assert list(counts.values()) == [expected[key] for key in sorted(expected)]
    counts.clear()
    with pytest.raises(KeyError):
        del counts[0]


@for_each_store
def test_set_has_the_operators_of_a_set(open_collection: Any) -> None:
    seen = open_collection(SetState[str])
    assert [seen.add_if_absent(member) for member in ["b", "", "b", "😀", "\uffff"]] == [True, True, False, True, True]
    seen.remove("b")
    assert list(seen) == ["", "\uffff", "😀"] and seen & {"", "c"} == {""} and "b" not in seen


@for_each_store
def test_list_matches_a_deque(open_collection: Any) -> None:
    history, generator = open_collection(ListState[int]), random.Random(1)
    expected: deque[int] = deque()
    for item in range(200):
        method = generator.choice(["append", "appendleft"] + ["pop", "popleft"] * bool(expected))
        arguments = [item] * method.startswith("append")
        assert getattr(history, method)(*arguments) == getattr(expected, method)(*arguments)
        if expected:
            history[-1] = expected[-1] = history[0] + 1
        assert history == list(expected) and history[::-2] == list(reversed(expected))[::2]
    history.clear()
    for access in history.pop, lambda: history[0]:
        with pytest.raises(IndexError):
            access()


def test_expired_list_item_is_not_returned(host: FakeHost) -> None:
    history = open_hosted(ListState[int])
    history.extend([1, 2, 3])
    del host.collections[0][sorted(host.collections[0])[1]]
    assert history == [1, 3] and history[:2] == [1]
    with pytest.raises(IndexError, match="expired"):
        history[1]


@for_each_store
def test_scan_sees_the_writes_made_during_it(open_collection: Any) -> None:
    counts, visited = open_collection(MapState[int, int]), []
    counts.update({0: 0, 1: 0, 2: 0, 4: 0})
    for key, value in counts.items():
        visited.append((key, value))
        if key == 0:
            del counts[1]
        if key == 2:
            counts.update({3: 1, 4: 2, 2: 3})
    assert visited == [(0, 0), (2, 0), (3, 1), (4, 2)]


def test_deleting_the_current_entry_keeps_the_page(host: FakeHost) -> None:
    seen = open_hosted(SetState[int])
    seen.update(range(100))
    for member in seen:
        seen.discard(member)
    assert (len(seen), host.scan_count) == (0, 3)


@dataclass
class Nested:
    text: str | None
    blobs: dict[str, list[bytes]]
    at: datetime
    color: Literal["red", "green"]
    flag: bool
    document: Json


MICROSECOND = datetime(1970, 1, 1, microsecond=1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("key_type", "key", "expected_key", "value_type", "value", "expected_value"),
    [
        (int, -1, "7fffffffffffffff", int, -(2**63), "ffffffffffffffffff01"),
        (U64, 258, "0000000000000102", U64, 300, "ac02"),
        (str, "a\0", "6100", str, "é", "c3a9"),
        (bytes, b"", "", bytes, b"\0", "00"),
        (datetime, MICROSECOND, "8000000000000001", float, 1.0, "000000000000f03f"),
        (tuple[str, bool, bytes], ("a\0", True, b"\0\0"), "610001 0000 01 00010001 0000", Json, None, "6e756c6c"),
        (
            bool,
            False,
            "00",
            Nested,
            Nested(None, {"a": [b"b"]}, MICROSECOND, "green", True, 1),
            "00 0101610101 62 02 01 01 0131",
        ),
    ],
)
def test_entries_follow_the_contract(
    host: FakeHost, key_type: Any, key: Any, expected_key: str, value_type: Any, value: Any, expected_value: str
) -> None:
    hint = MapState[key_type, value_type]
    open_hosted(hint)[key] = value
    assert host.collections[0] == {bytes.fromhex(expected_key): bytes.fromhex(expected_value)}
    assert list(open_hosted(hint).items()) == [(key, value)]


@pytest.mark.parametrize(("key", "value"), [("1", 1), (2**63, 1), (1.0, 1), (1, 2**63), (1, -(2**63) - 1), (1, None)])
def test_invalid_entry_names_the_collection(host: FakeHost, key: Any, value: Any) -> None:
    with pytest.raises(TypeError, match="collection `entries`: invalid"):
        open_hosted(MapState[int, int])[key] = value
    assert host.put_rows == []


@dataclass
class Grouper:
    """Appends a record to the group of its parity, and to each other group. 0 only reads, and 9 fails."""

    def record(self, n: int, groups: MapState[int, list[int]]) -> Iterator[int]:
        yield n
        if n > 0:
            groups.setdefault(n % 2, [])
        for group in groups.values():
            group.extend([n] * (n > 0))
        assert n != 9

    def control(self, n: int, groups: MapState[int, list[int]]) -> None:
        groups[n % 2].append(-n)


def open_grouper() -> tuple[Process, bytes]:
    process = Process(Grouper).open(b"")
    assert isinstance(process, Process)
    return process, process.state.write_one(Grouper())


def test_value_modified_in_place_is_written_under_its_row_unless_the_row_fails(host: FakeHost) -> None:
    process, state = open_grouper()
    process.run(([process.input.write_table([1, 0, 9, 2])], []), bytes([0, 0, 0, REPORT]), [0] * 4, state)
    assert [row for row, _ in process.scope.sink.take_failures()] == [2]
    assert host.put_rows == [0, 0, 3, 3, 3]
    assert open_hosted(MapState[int, list[int]]) == {0: [2], 1: [1, 2]}


def test_chained_loop_writes_values_modified_in_place() -> None:
    process, state = open_grouper()
    batch = [process.input.write_table([1, 2])], ()
    assert Chain(process, None, None, 0).run(batch, bytes([0, REPORT]), [0, 0], state, 10)
    assert open_hosted(MapState[int, list[int]]) == {0: [2, -2], 1: [1, -1, 2]}


def test_invalid_declarations_are_rejected() -> None:
    def stateless(n: int, seen: SetState[int]) -> None:
        pass

    @dataclass
    class Conflicting(Grouper):
        def timer(self, _: int, groups: SetState[int]) -> None:
            pass

    @dataclass
    class Broadcasting(Grouper):
        @staticmethod
        @broadcast
        def update(n: int, shared: Shared[Grouper], seen: SetState[int]) -> None:
            pass

    cases: list[tuple[Any, Any, str]] = [
        (Convert, stateless, "only a @process has"),
        (Process, Conflicting, "`groups` has two types"),
        (Process, Broadcasting, "cannot take per-entry state"),
        (open_hosted, MapState, "needs type arguments"),
        (open_hosted, SetState[float], "cannot be a key"),
        (open_hosted, SetState[tuple[int, ...]], "cannot be a key"),
    ]
    for declare, target, message in cases:
        with pytest.raises(TypeError, match=message):
            declare(target)
