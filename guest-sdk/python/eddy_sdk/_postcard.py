"""The cells of entry values, to and from postcard. These cross the boundary one at a time, and not as tables."""

import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any

from ._codecs import same

Encoder = Callable[[Any], bytes]
#: Takes the data and an offset, and returns a cell and the offset after it.
Decoder = Callable[[bytes, int], tuple[Any, int]]

_F64 = struct.Struct("<d")
_SINGLE_BYTES = [bytes([value]) for value in range(128)]


def create_cell_encoder(schema: Any) -> Encoder:
    """For the port that `port_of` declares, where a whole string or byte string has no length."""
    if schema in ("string", "json"):
        return str.encode
    return same if schema == "bytes" else _create_encoder(schema)


def create_cell_decoder(schema: Any) -> Callable[[bytes], Any]:
    if schema in ("string", "json"):
        return bytes.decode
    decode = _create_decoder(schema)
    if schema in ("u64", "i64"):
        # Most counters take one byte.
        small_values = {data: decode(data, 0)[0] for data in _SINGLE_BYTES}
        return lambda data: small_values[data] if data in small_values else decode(data, 0)[0]
    return same if schema == "bytes" else lambda data: decode(data, 0)[0]


def create_struct_encoder(fields: Sequence[Encoder]) -> Encoder:
    return lambda cells: b"".join([encode(cell) for encode, cell in zip(fields, cells, strict=True)])


def decode_fields(fields: Sequence[Decoder], data: bytes, offset: int) -> tuple[tuple[Any, ...], int]:
    cells = []
    for decode in fields:
        cell, offset = decode(data, offset)
        cells.append(cell)
    return tuple(cells), offset


def _encode_unsigned(cell: Any, bit_count: int = 64) -> bytes:
    value = operator.index(cell)
    if 0 <= value < 128:
        return _SINGLE_BYTES[value]
    if value >> bit_count:
        raise OverflowError("the integer is out of range")
    data = []
    while value >= 128:
        data.append(value & 127 | 128)
        value >>= 7
    data.append(value)
    return bytes(data)


def _decode_unsigned(data: bytes, offset: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := data[offset]) >= 128:
        value |= byte - 128 << shift
        offset, shift = offset + 1, shift + 7
    return value | byte << shift, offset + 1


def _encode_signed(cell: Any, bit_count: int = 64) -> bytes:
    value = operator.index(cell)
    if 0 <= value < 64:
        return _SINGLE_BYTES[value + value]
    return _encode_unsigned(value + value if value >= 0 else ~(value + value), bit_count)


def _decode_signed(data: bytes, offset: int) -> tuple[int, int]:
    value, offset = _decode_unsigned(data, offset)
    return ~(value >> 1) if value & 1 else value >> 1, offset


def _encode_float(cell: Any) -> bytes:
    try:
        return _F64.pack(cell)
    except struct.error as error:
        raise TypeError(error) from None


def _encode_bytes(cell: bytes) -> bytes:
    return _encode_unsigned(len(cell)) + cell


def _decode_bytes(data: bytes, offset: int) -> tuple[bytes, int]:
    length, offset = _decode_unsigned(data, offset)
    return data[offset : offset + length], offset + length


def _decode_string(data: bytes, offset: int) -> tuple[str, int]:
    encoded, offset = _decode_bytes(data, offset)
    return encoded.decode(), offset


_SCALARS: dict[str, tuple[Encoder, Decoder]] = {
    "bool": (lambda cell: b"\1" if cell else b"\0", lambda data, offset: (data[offset] == 1, offset + 1)),
    "u64": (_encode_unsigned, _decode_unsigned),
    "i64": (_encode_signed, _decode_signed),
    "f64": (_encode_float, lambda data, offset: (_F64.unpack_from(data, offset)[0], offset + 8)),
    "bytes": (_encode_bytes, _decode_bytes),
    "string": (lambda cell: _encode_bytes(str.encode(cell)), _decode_string),
}
_SCALARS |= {"date": _SCALARS["i64"], "decimal": (lambda cell: _encode_signed(cell, 128), _decode_signed)}
_SCALARS |= {"timestamp": _SCALARS["i64"], "json": _SCALARS["string"], "enum": _SCALARS["u64"]}


def _split_schema(schema: Any) -> tuple[str, list[Any]]:
    """Returns the kind of a schema, and the schemas within it. A map is a list of structs."""
    if isinstance(schema, str):
        return schema, []
    [(kind, inner)] = schema.items()
    if kind == "map":
        return "list", [{"struct": {"fields": [{"type": "string"}, {"type": inner}]}}]
    if kind == "struct":
        return kind, [field["type"] for field in inner["fields"]]
    return kind, [inner]


def _create_encoder(schema: Any) -> Encoder:
    kind, inner_schemas = _split_schema(schema)
    if kind in _SCALARS:
        return _SCALARS[kind][0]
    encoders = list(map(_create_encoder, inner_schemas))
    if kind == "struct":
        return create_struct_encoder(encoders)
    [encode] = encoders
    if kind == "option":
        return lambda cell: b"\0" if cell is None else b"\1" + encode(cell)
    return lambda cells: _encode_unsigned(len(cells)) + b"".join(map(encode, cells))


def _create_decoder(schema: Any) -> Decoder:
    kind, inner_schemas = _split_schema(schema)
    if kind in _SCALARS:
        return _SCALARS[kind][1]
    decoders = list(map(_create_decoder, inner_schemas))
    if kind == "struct":
        return lambda data, offset: decode_fields(decoders, data, offset)
    if kind == "option":
        return lambda data, offset: decoders[0](data, offset + 1) if data[offset] else (None, offset + 1)

    def decode_list(data: bytes, offset: int) -> tuple[Any, int]:
        length, offset = _decode_unsigned(data, offset)
        return decode_fields(decoders * length, data, offset)

    return decode_list
