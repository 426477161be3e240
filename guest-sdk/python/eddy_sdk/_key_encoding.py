"""The cells of entry keys, to and from the order-preserving encoding that `wit/README.md` defines."""

import operator
from collections.abc import Callable
from typing import Any, get_args, get_origin

from . import _hints
from ._codecs import Codec, Struct, codec_of, same
from ._postcard import Decoder, Encoder, create_struct_encoder, decode_fields

#: What is added to an integer before it is written as 8 unsigned bytes.
_BIASES = {"i64": 1 << 63, "timestamp": 1 << 63, "date": 1 << 63, "u64": 0}
_SCALARS = ("bool", "string", "bytes", *_BIASES)


def create_key_codec(hint: Any) -> Codec:
    hint = _hints.resolve(hint)
    if get_origin(hint) is tuple and ... not in get_args(hint):
        codec: Codec = Struct("Tuple", {str(i): codec_of(part) for i, part in enumerate(get_args(hint))}, {})
    else:
        codec = codec_of(hint)
    if not all(schema in _SCALARS for schema in _get_field_schemas(codec.schema) or [codec.schema]):
        key_types = "bool, int, str, bytes, datetime, date, or a tuple or dataclass of them"
        raise TypeError(f"{hint} cannot be a key: use {key_types}")
    return codec


def _get_field_schemas(schema: Any) -> list[Any]:
    is_struct = isinstance(schema, dict) and "struct" in schema
    return [field["type"] for field in schema["struct"]["fields"]] if is_struct else []


def create_key_encoder(schema: Any) -> Encoder:
    if fields := list(map(_create_field_encoder, _get_field_schemas(schema))):
        return create_struct_encoder(fields)
    if schema in _BIASES:
        bias, get_integer = _BIASES[schema], operator.index
        return lambda cell: (get_integer(cell) + bias).to_bytes(8)
    if schema == "bool":
        return lambda cell: b"\1" if cell else b"\0"
    return str.encode if schema == "string" else same


def _create_field_encoder(schema: str) -> Encoder:
    encode = create_key_encoder(schema)
    if schema in ("string", "bytes"):
        return lambda cell: encode(cell).replace(b"\0", b"\0\1") + b"\0\0"
    return encode


def create_key_decoder(schema: Any) -> Callable[[bytes], Any]:
    if fields := list(map(_create_field_decoder, _get_field_schemas(schema))):
        return lambda data: decode_fields(fields, data, 0)[0]
    if schema in _BIASES:
        bias = _BIASES[schema]
        return lambda data: int.from_bytes(data) - bias
    if schema == "bool":
        return lambda data: data == b"\1"
    return bytes.decode if schema == "string" else same


def _create_field_decoder(schema: str) -> Decoder:
    decode, size = create_key_decoder(schema), 1 if schema == "bool" else 8

    def decode_terminated(data: bytes, offset: int) -> tuple[Any, int]:
        end = data.index(b"\0\0", offset)
        return decode(data[offset:end].replace(b"\0\1", b"\0")), end + 2

    if schema in ("string", "bytes"):
        return decode_terminated
    return lambda data, offset: (decode(data[offset : offset + size]), offset + size)
