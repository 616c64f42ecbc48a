"""Bytes in pieces, so that a large model is never held whole a second time."""

from collections.abc import Iterable, Iterator
from io import BytesIO

Piece = bytes | memoryview


def chunked(pieces: Iterable[Piece], size: int) -> Iterator[bytes]:
    """The same bytes in chunks of `size`: small pieces share a chunk, and large ones span many."""
    chunk = BytesIO()
    for piece in pieces:
        rest = memoryview(piece)
        while rest:
            rest = rest[chunk.write(rest[: size - chunk.tell()]) :]
            if chunk.tell() == size:
                yield chunk.getvalue()
                chunk = BytesIO()
    if chunk.tell():
        yield chunk.getvalue()
