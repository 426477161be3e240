"""The host's side of a collection: its declaration, and its accesses through the import `entries`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, get_args, get_origin

from ._codecs import Codec, codec_of, port_of, same
from ._collections import ListState, MapState, SetState
from ._key_encoding import create_key_codec, create_key_decoder, create_key_encoder
from ._postcard import create_cell_decoder, create_cell_encoder

#: The bindings of the import `entries`, which exist only in a build.
host: Any = None

_KINDS = {MapState: "map", SetState: "set", ListState: "list"}
#: Most scans end early, so pages start small and grow.
_MIN_PAGE_ENTRIES, _MAX_PAGE_ENTRIES = 8, 1024
_ENCODING_ERRORS = (TypeError, ValueError, OverflowError, AttributeError)


def is_collection(hint: Any) -> bool:
    return (get_origin(hint) or hint) in (MapState, SetState, ListState)


class Declaration:
    """A collection, as the hint of a parameter declares it."""

    def __init__(self, name: str, hint: Any) -> None:
        self.name, self.hint, self.cls = name, hint, get_origin(hint) or hint
        arguments = get_args(hint)
        if len(arguments) != (2 if self.cls is MapState else 1):
            raise TypeError(f"`{name}` needs type arguments, as in MapState[str, int], SetState[int] or ListState[str]")
        self.key = create_key_codec(int if self.cls is ListState else arguments[0])
        self.value = None if self.cls is SetState else codec_of(arguments[-1])

    def describe(self) -> dict[str, Any]:
        key = None if self.cls is ListState else self.key.schema
        return {"name": self.name, "kind": _KINDS[self.cls], "key": key, "value": self.value and port_of(self.value)}

    def open(self, index: int, transaction: "Transaction") -> Any:
        return self.cls._from_store(HostStore(self, index, transaction))


@dataclass
class Transaction:
    """One call of a handler."""

    row: int = 0
    #: The stores that have given out or taken a mutable value.
    tracking_stores: list["HostStore"] = field(default_factory=list)

    def write_modified_values(self) -> None:
        for store in self.tracking_stores:
            store.write_modified_values()

    def release_values(self) -> None:
        while self.tracking_stores:
            self.tracking_stores.pop().tracked.clear()


def _compose(first: Callable[[Any], Any], second: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return second if first is same else first if second is same else lambda value: second(first(value))


class HostStore:
    def __init__(self, declaration: Declaration, index: int, transaction: Transaction) -> None:
        self.name, self.index, self.transaction = declaration.name, index, transaction
        key: Codec = declaration.key
        value: Codec | None = declaration.value
        self.key_encoder = _compose(key.freeze, create_key_encoder(key.schema))
        self.decode_key = _compose(create_key_decoder(key.schema), key.thaw)
        self.value_encoder = _compose(value.freeze, create_cell_encoder(value.schema)) if value else lambda _: b""
        self.decode_value = _compose(create_cell_decoder(value.schema), value.thaw) if value else lambda _: None
        self.is_mutable = value is not None and value.is_mutable
        #: By encoded key: each mutable value that the handler may hold, and the bytes that the host has for it.
        self.tracked: dict[bytes, tuple[Any, bytes]] = {}
        #: These tell a scan whether its page is stale.
        self.write_count = 0
        self.last_written_key: bytes | None = None

    def get(self, key: Any, default: Any) -> Any:
        # This and `put` inline `_encode_key` and `_encode_value`, whose calls would cost as much as the encoding.
        try:
            encoded_key = self.key_encoder(key)
        except _ENCODING_ERRORS as error:
            raise self._create_error("key", key, error) from None
        if encoded_key in self.tracked:
            return self.tracked[encoded_key][0]
        data = host.get(self.transaction.row, self.index, encoded_key)
        if data is None:
            return default
        return self._load_value(encoded_key, data) if self.is_mutable else self.decode_value(data)

    def contains(self, key: Any) -> bool:
        return host.get(self.transaction.row, self.index, self._encode_key(key)) is not None

    def put(self, key: Any, value: Any) -> bool:
        encoded_key = None
        try:
            encoded_key = self.key_encoder(key)
            data = self.value_encoder(value)
        except _ENCODING_ERRORS as error:
            part, invalid = ("key", key) if encoded_key is None else ("value", value)
            raise self._create_error(part, invalid, error) from None
        self.write_count += 1
        self.last_written_key = encoded_key
        if self.is_mutable:
            self._track_value(encoded_key, value, data)
        is_new: bool = host.put(self.transaction.row, self.index, encoded_key, data)
        return is_new

    def remove(self, key: Any) -> bool:
        encoded_key = self.last_written_key = self._encode_key(key)
        self.write_count += 1
        self.tracked.pop(encoded_key, None)
        existed: bool = host.remove(self.transaction.row, self.index, encoded_key)
        return existed

    def count_entries(self) -> int:
        entry_count: int = host.count(self.transaction.row, self.index)
        return entry_count

    def clear(self) -> None:
        self.write_count += 1
        self.last_written_key = None
        self.tracked.clear()
        host.clear(self.transaction.row, self.index)

    def find_first_key(self, reverse: bool) -> Any:
        cells = host.scan(self.transaction.row, self.index, b"", None, reverse, 1).cells
        return self.decode_key(cells.data[: cells.ends[0]]) if cells.ends else None

    def scan_keys(self, start: Any, end: Any, reverse: bool) -> Iterator[Any]:
        return (self.decode_key(key) for key, _ in self._scan(start, end, reverse))

    def scan_items(self, start: Any, end: Any, reverse: bool) -> Iterator[tuple[Any, Any]]:
        for key, data in self._scan(start, end, reverse):
            yield self.decode_key(key), self.tracked[key][0] if key in self.tracked else self._load_value(key, data)

    def write_modified_values(self) -> None:
        for key, (value, stored_data) in self.tracked.items():
            if (data := self._encode_value(value)) != stored_data:
                host.put(self.transaction.row, self.index, key, data)

    def _scan(self, start_key: Any, end_key: Any, reverse: bool) -> Iterator[tuple[bytes, bytes]]:
        start = b"" if start_key is None else self._encode_key(start_key)
        end = None if end_key is None else self._encode_key(end_key)
        limit = _MIN_PAGE_ENTRIES
        while True:
            page = host.scan(self.transaction.row, self.index, start, end, reverse, limit)
            data, ends, offset, has_more = page.cells.data, iter(page.cells.ends), 0, page.has_more
            limit = min(4 * limit, _MAX_PAGE_ENTRIES)
            for key_end, value_end in zip(ends, ends, strict=True):
                key, offset, write_count = data[offset:key_end], value_end, self.write_count
                yield key, data[key_end:value_end]
                # A write to the current entry leaves the rest of the page valid.
                if self.write_count - write_count > (self.last_written_key == key):
                    has_more, limit = True, _MIN_PAGE_ENTRIES
                    break
            if not has_more:
                return
            start, end = (start, key) if reverse else (key + b"\0", end)

    def _load_value(self, key: bytes, data: bytes) -> Any:
        value = self.decode_value(data)
        if self.is_mutable:
            self._track_value(key, value, data)
        return value

    def _track_value(self, key: bytes, value: Any, data: bytes) -> None:
        if self not in self.transaction.tracking_stores:
            self.transaction.tracking_stores.append(self)
        self.tracked[key] = value, data

    def _encode_key(self, key: Any) -> bytes:
        try:
            data: bytes = self.key_encoder(key)
        except _ENCODING_ERRORS as error:
            raise self._create_error("key", key, error) from None
        return data

    def _encode_value(self, value: Any) -> bytes:
        try:
            data: bytes = self.value_encoder(value)
        except _ENCODING_ERRORS as error:
            raise self._create_error("value", value, error) from None
        return data

    def _create_error(self, part: str, invalid: Any, cause: Exception) -> TypeError:
        return TypeError(f"collection `{self.name}`: invalid {part} {invalid!r:.100}: {cause}")
