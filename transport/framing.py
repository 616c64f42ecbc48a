"""Flower's messages on the wire, with the arrays' data carried apart from the protobuf.

A message travels as the header's size, the header, then each array's data, cut into frames. The
header is Flower's protobuf message, in which each array holds its data's size in place of its data.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO

from flwr.app import Array, ArrayRecord, Message, RecordDict

from ..common.chunks import chunked
from ..common.protocol import records_of
from .flower_internals import ProtoMessage, make_message, message_from_proto, message_to_proto

FRAME_SIZE = 2**20
# Decoded, a header takes many times its size. This one has room for some 40,000 arrays.
REPLY_HEADER_LIMIT = 4 * 2**20

_SIZE = struct.Struct(">Q")


class BadMessage(Exception):
    """What arrived is too large, or is not a Flower message."""


class TruncatedMessage(BadMessage):
    """The frames ended before the message did."""


@dataclass(frozen=True)
class EncodedMessage:
    """A snapshot of a message. It shares the arrays' immutable bytes, and copies none."""

    header: bytes
    arrays: list[bytes]


def encode_message(message: Message) -> EncodedMessage:
    if message.has_error():
        return EncodedMessage(message_to_proto(message).SerializeToString(), [])
    outline = RecordDict(
        {
            key: _sizes_only(record) if isinstance(record, ArrayRecord) else record
            for key, record in message.content.items()
        }
    )
    header = message_to_proto(make_message(message.metadata, outline)).SerializeToString()
    return EncodedMessage(header, [array.data for array in _arrays(message)])


def decode_message(encoded: EncodedMessage) -> Message:
    message = _parse_header(encoded.header)
    for array, data in zip(_arrays(message), encoded.arrays, strict=True):
        array.data = data
    return message


def frames(encoded: EncodedMessage) -> Iterator[bytes]:
    """No frame spans two messages."""
    return chunked((_SIZE.pack(len(encoded.header)), encoded.header, *encoded.arrays), FRAME_SIZE)


def read_message(stream: Iterator[bytes], limit: int | None = None) -> Message:
    """The next message. One of over `limit` bytes is refused before its data is read."""
    reader = _FrameReader(stream)
    (header_size,) = _SIZE.unpack(reader.read(_SIZE.size))
    if limit is not None:
        _check_size("the reply's header", header_size, min(limit, REPLY_HEADER_LIMIT))
    message = _parse_header(reader.read(header_size))
    arrays = _arrays(message)
    if any(len(array.data) != _SIZE.size for array in arrays):
        raise BadMessage("the message does not give its arrays' sizes")
    sizes = [_SIZE.unpack(array.data)[0] for array in arrays]
    if limit is not None:
        _check_size("the reply", header_size + sum(sizes), limit)
    for array, size in zip(arrays, sizes, strict=True):
        array.data = reader.read(size)
    if reader.unread:
        raise BadMessage("the message is longer than it says")
    return message


class _FrameReader:
    def __init__(self, stream: Iterator[bytes]) -> None:
        self._stream = stream
        self.unread = memoryview(b"")

    def read(self, size: int) -> bytes:
        # BytesIO hands over its buffer without the copy that joining pieces would make.
        data = BytesIO()
        while missing := size - data.tell():
            if not self.unread:
                self.unread = memoryview(next(self._stream, b""))
            if not self.unread:
                raise TruncatedMessage("the message is shorter than it says")
            self.unread = self.unread[data.write(self.unread[:missing]) :]
        return data.getvalue()


def _sizes_only(record: ArrayRecord) -> ArrayRecord:
    return ArrayRecord(
        {
            key: Array(array.dtype, tuple(array.shape), array.stype, _SIZE.pack(len(array.data)))
            for key, array in record.items()
        }
    )


def _arrays(message: Message) -> list[Array]:
    records = records_of(message.content, ArrayRecord) if message.has_content() else {}
    return [array for record in records.values() for array in record.values()]


def _parse_header(header: bytes) -> Message:
    try:
        return message_from_proto(ProtoMessage.FromString(header))
    except Exception as error:  # Flower trusts its input, and fails on bad input in many ways
        raise BadMessage("the message cannot be decoded") from error


def _check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise BadMessage(f"{what} has {size:,} bytes, and the limit is {limit:,}")
