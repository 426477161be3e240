"""Per-entry state: a map, a set and a list for each key, which are read and written one entry at a time.

A parameter of a process handler with one of these types gets the key's collection of that name. An object that is
constructed directly is in memory, for unit tests.
"""

import dataclasses
import operator
from collections.abc import (
    ItemsView,
    Iterable,
    Iterator,
    Mapping,
    MutableMapping,
    MutableSet,
    Sequence,
    ValuesView,
)
from typing import Any, Protocol, Self, TypeVar, overload

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")
_Default = TypeVar("_Default")

_ABSENT: Any = object()


class Store(Protocol):
    """An ordered map. A bound of `None` is unbounded."""

    def get(self, key: Any, default: Any) -> Any: ...

    def contains(self, key: Any) -> bool: ...

    def put(self, key: Any, value: Any) -> bool:
        """Returns true if the entry is new."""

    def remove(self, key: Any) -> bool:
        """Returns true if the entry existed."""

    def count_entries(self) -> int: ...

    def clear(self) -> None: ...

    def find_first_key(self, reverse: bool) -> Any:
        """Returns `None` if there are no entries."""

    def scan_keys(self, start: Any, end: Any, reverse: bool) -> Iterator[Any]: ...

    def scan_items(self, start: Any, end: Any, reverse: bool) -> Iterator[tuple[Any, Any]]: ...


def _get_sort_key(key: Any) -> Any:
    return dataclasses.astuple(key) if dataclasses.is_dataclass(key) and not isinstance(key, type) else key


class _MemoryStore:
    def __init__(self) -> None:
        self.entries: dict[Any, tuple[Any, Any]] = {}

    def get(self, key: Any, default: Any) -> Any:
        return self.entries.get(_get_sort_key(key), (key, default))[1]

    def contains(self, key: Any) -> bool:
        return _get_sort_key(key) in self.entries

    def put(self, key: Any, value: Any) -> bool:
        is_new = not self.contains(key)
        self.entries[_get_sort_key(key)] = key, value
        return is_new

    def remove(self, key: Any) -> bool:
        return self.entries.pop(_get_sort_key(key), None) is not None

    def count_entries(self) -> int:
        return len(self.entries)

    def clear(self) -> None:
        self.entries.clear()

    def find_first_key(self, reverse: bool) -> Any:
        return next(self.scan_keys(None, None, reverse), None)

    def scan_keys(self, start: Any, end: Any, reverse: bool) -> Iterator[Any]:
        return (key for key, _ in self.scan_items(start, end, reverse))

    def scan_items(self, start: Any, end: Any, reverse: bool) -> Iterator[tuple[Any, Any]]:
        start, end, last = _get_sort_key(start), _get_sort_key(end), None
        # As on the host, a scan sees the writes that are made while it runs.
        while remaining := [
            key
            for key in self.entries
            if (start is None or start <= key)
            and (end is None or key < end)
            and (last is None or (key < last if reverse else key > last))
        ]:
            last = max(remaining) if reverse else min(remaining)
            yield self.entries[last]


class _Collection:
    _store: Store

    @classmethod
    def _from_store(cls, store: Store) -> Self:
        collection = cls()
        collection._store = store
        return collection

    def __len__(self) -> int:
        return self._store.count_entries()

    def clear(self) -> None:
        self._store.clear()


class MapState(_Collection, MutableMapping[_Key, _Value]):
    """A mapping that iterates in key order. A value that is modified in place is saved when the handler returns."""

    def __init__(self, items: Mapping[_Key, _Value] | Iterable[tuple[_Key, _Value]] = ()) -> None:
        self._store = _MemoryStore()
        self.update(items)

    def __getitem__(self, key: _Key) -> _Value:
        value: _Value = self._store.get(key, _ABSENT)
        if value is _ABSENT:
            raise KeyError(key)
        return value

    def __setitem__(self, key: _Key, value: _Value) -> None:
        self._store.put(key, value)

    def __delitem__(self, key: _Key) -> None:
        if not self._store.remove(key):
            raise KeyError(key)

    def __contains__(self, key: object) -> bool:
        return self._store.contains(key)

    def __iter__(self) -> Iterator[_Key]:
        return self._store.scan_keys(None, None, False)

    def __reversed__(self) -> Iterator[_Key]:
        return self._store.scan_keys(None, None, True)

    def __repr__(self) -> str:
        return f"MapState({list(self.items())})"

    @overload
    def get(self, key: _Key, /) -> _Value | None: ...

    @overload
    def get(self, key: _Key, /, default: _Value) -> _Value: ...

    @overload
    def get(self, key: _Key, /, default: _Default) -> _Value | _Default: ...

    def get(self, key: _Key, /, default: Any = None) -> Any:
        return self._store.get(key, default)

    def items(self) -> ItemsView[_Key, _Value]:
        return _ItemsView(self)

    def values(self) -> ValuesView[_Value]:
        return _ValuesView(self)

    def range(
        self, start: _Key | None = None, end: _Key | None = None, *, reverse: bool = False
    ) -> Iterator[tuple[_Key, _Value]]:
        """The items with `start <= key < end`."""
        return self._store.scan_items(start, end, reverse)


class _ItemsView(ItemsView[_Key, _Value]):
    """The inherited iterator would look up each key."""

    _mapping: MapState[_Key, _Value]

    def __iter__(self) -> Iterator[tuple[_Key, _Value]]:
        return self._mapping.range()


class _ValuesView(ValuesView[_Value]):
    _mapping: MapState[Any, _Value]

    def __iter__(self) -> Iterator[_Value]:
        return (value for _, value in self._mapping.range())


class SetState(_Collection, MutableSet[_Key]):
    """A set that iterates in ascending order."""

    def __init__(self, members: Iterable[_Key] = ()) -> None:
        self._store = _MemoryStore()
        self.update(members)

    def __contains__(self, member: object) -> bool:
        return self._store.contains(member)

    def __iter__(self) -> Iterator[_Key]:
        return self.range()

    def __reversed__(self) -> Iterator[_Key]:
        return self.range(reverse=True)

    def __repr__(self) -> str:
        return f"SetState({list(self)})"

    def add(self, value: _Key) -> None:
        self._store.put(value, None)

    def add_if_absent(self, member: _Key) -> bool:
        """Returns true if `member` is new. This takes one call of the host, where `in` and `add` take two."""
        return self._store.put(member, None)

    def discard(self, value: _Key) -> None:
        self._store.remove(value)

    def update(self, members: Iterable[_Key]) -> None:
        for member in members:
            self._store.put(member, None)

    def range(self, start: _Key | None = None, end: _Key | None = None, *, reverse: bool = False) -> Iterator[_Key]:
        """The members with `start <= member < end`."""
        return self._store.scan_keys(start, end, reverse)

    @classmethod
    def _from_iterable(cls, members: Iterable[Any]) -> set[Any]:
        """The result of an operator such as `&`."""
        return set(members)


class ListState(_Collection, Sequence[_Value]):
    """A sequence that grows and shrinks at both ends, as a `deque` does. Items may be modified in place."""

    def __init__(self, items: Iterable[_Value] = ()) -> None:
        self._store = _MemoryStore()
        self.extend(items)

    @overload
    def __getitem__(self, index: int) -> _Value: ...

    @overload
    def __getitem__(self, index: slice) -> list[_Value]: ...

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            first = self._store.find_first_key(False) or 0
            items = [self._store.get(first + offset, _ABSENT) for offset in range(len(self))[index]]
            return [item for item in items if item is not _ABSENT]
        item = self._store.get(self._find_position(index), _ABSENT)
        if item is _ABSENT:
            raise IndexError(f"the item at index {index} of the ListState has expired")
        return item

    def __setitem__(self, index: int, item: _Value) -> None:
        self._store.put(self._find_position(index), item)

    def __iter__(self) -> Iterator[_Value]:
        return (item for _, item in self._store.scan_items(None, None, False))

    def __reversed__(self) -> Iterator[_Value]:
        return (item for _, item in self._store.scan_items(None, None, True))

    def __eq__(self, other: object) -> bool:
        return list(self) == list(other) if isinstance(other, ListState | list) else NotImplemented

    def __repr__(self) -> str:
        return f"ListState({list(self)})"

    def append(self, item: _Value) -> None:
        self.extend((item,))

    def appendleft(self, item: _Value) -> None:
        first = self._store.find_first_key(False)
        self._store.put(0 if first is None else first - 1, item)

    def extend(self, items: Iterable[_Value]) -> None:
        # The iterator may read or modify this list.
        items = list(items)
        last = self._store.find_first_key(True)
        for position, item in enumerate(items, 0 if last is None else last + 1):
            self._store.put(position, item)

    def pop(self) -> _Value:
        return self._pop_end(True)

    def popleft(self) -> _Value:
        return self._pop_end(False)

    def _pop_end(self, is_last: bool) -> _Value:
        position = self._store.find_first_key(is_last)
        if position is None:
            raise IndexError("pop from an empty ListState")
        item: _Value = self._store.get(position, None)
        self._store.remove(position)
        return item

    def _find_position(self, index: int) -> int:
        length = len(self)
        if not -length <= operator.index(index) < length:
            raise IndexError(f"index {index} is out of range for a ListState of length {length}")
        # The length may count items that have expired.
        first: int = self._store.find_first_key(False) or 0
        return first + index % length
