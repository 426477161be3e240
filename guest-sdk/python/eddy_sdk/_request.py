"""What a lookup asks, and what it hears. The address and the credentials are in the job."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic, Self, TypeVar
from urllib.parse import quote, urlencode

_Body_co = TypeVar("_Body_co", covariant=True)


def _bytes(value: object) -> bytes:
    if isinstance(value, bool):
        return b"true" if value else b"false"
    return value if isinstance(value, bytes) else str(value).encode()


@dataclass(frozen=True)
class Request:
    method: str = ""
    path: str = ""
    headers: list[tuple[str, str]] = field(default_factory=list)
    body: bytes = b""
    arguments: list[bytes | None] = field(default_factory=list)

    @classmethod
    def http(
        cls,
        method: str,
        path: str,
        *segments: object,
        query: Mapping[str, object] | None = None,
        headers: Mapping[str, str] | None = None,
        body: str | bytes = b"",
    ) -> Self:
        """`path` is used as it is. Each of `segments` is escaped and added to it, and so is `query`."""
        for segment in segments:
            path = f"{path.removesuffix('/')}/{quote(_bytes(segment), safe='')}"
        if query:
            pairs = {name: _bytes(value) for name, value in query.items()}
            path += ("&" if "?" in path else "?") + urlencode(pairs, quote_via=quote)
        return cls(method, path, [(name, str(value)) for name, value in (headers or {}).items()], _bytes(body))

    @classmethod
    def get(
        cls,
        path: str,
        *segments: object,
        query: Mapping[str, object] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Self:
        return cls.http("GET", path, *segments, query=query, headers=headers)

    @classmethod
    def redis(cls, command: str, *arguments: object) -> Self:
        return cls(command, arguments=[_bytes(argument) for argument in arguments])

    @classmethod
    def sql(cls, *parameters: object) -> Self:
        """The parameters of the job's statement. `None` is NULL."""
        return cls(arguments=[None if parameter is None else _bytes(parameter) for parameter in parameters])


@dataclass(frozen=True)
class Reply(Generic[_Body_co]):
    """An answer with its HTTP status and headers, whose names are in lower case."""

    status: int
    headers: dict[str, str]
    body: _Body_co
