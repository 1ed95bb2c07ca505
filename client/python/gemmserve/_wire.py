"""Puts payloads into messages and finds them there, without protobuf's two copies each way.

Protobuf merges the fields that follow a serialised message into it, so a payload is appended to a small message.
"""

from functools import lru_cache
from typing import TypeAlias

from gemmserve import _pb as pb
from gemmserve._arrays import BF16, F16, F32, F64, Array, DType, Shape, bytes_of

Buffer: TypeAlias = bytes | memoryview
# The pieces of a serialised message.
Parts: TypeAlias = list[Buffer]
# The data of D, and the indices.
Payloads: TypeAlias = tuple[Buffer, Buffer]

TYPES = {F16: pb.DATA_TYPE_F16, BF16: pb.DATA_TYPE_BF16, F32: pb.DATA_TYPE_F32, F64: pb.DATA_TYPE_F64}

# Up to here a copy takes less time than avoiding it.
SMALL_BYTES = 64 << 10
# Of the messages of uploads and held operands.
PIECE_BYTES = 1 << 20

_LENGTH_DELIMITED = 2


@lru_cache(1024)
def _prefix(number: int, length: int) -> bytes:
    prefix = bytearray([number << 3 | _LENGTH_DELIMITED])
    while length > 0x7F:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    prefix.append(length)
    return bytes(prefix)


def field(number: int, parts: Parts) -> Parts:
    """The field of bytes, or the message, that `parts` make. `number` is below 16."""
    return [_prefix(number, sum(map(len, parts))), *parts]


@lru_cache(1024)
def _layout(dtype: DType, shape: Shape, by_columns: bool) -> bytes:
    count, rows, cols = shape
    order = pb.ORDER_COLUMN_MAJOR if by_columns else pb.ORDER_UNSPECIFIED
    matrix = pb.Matrix(type=TYPES[dtype], rows=rows, cols=cols, order=order, count=None if count == 1 else count)
    return matrix.SerializeToString()


def arrange(stack: Array) -> tuple[bytes, Array]:
    """A Matrix without data for an array of 3 dimensions, and the view whose elements, in C's order, are that data."""
    by_columns = not stack.flags.c_contiguous and 0 < abs(stack.strides[1]) < abs(stack.strides[2])
    return _layout(stack.dtype, stack.shape, by_columns), stack.swapaxes(1, 2) if by_columns else stack


def matrix(stack: Array) -> Parts:
    layout, view = arrange(stack)
    data = view.tobytes() if view.nbytes <= SMALL_BYTES else bytes_of(view)
    return [layout, _prefix(pb.Matrix.DATA_FIELD_NUMBER, len(data)), data]


def _varint(message: memoryview, at: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        value |= (message[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if message[at - 1] < 0x80:
            return value, at


def _find(message: memoryview, number: int) -> memoryview:
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        if key & 7 in (1, 5):
            at += 8 if key & 7 == 1 else 4
            continue
        value, at = _varint(message, at)
        if key & 7 == _LENGTH_DELIMITED:
            if key >> 3 == number:
                return message[at : at + value]
            at += value
    return message[:0]


def payloads(reply: bytes) -> Payloads:
    """Those of a serialised MultiplyResponse."""
    if len(reply) <= SMALL_BYTES:
        response = pb.MultiplyResponse.FromString(reply)
        return response.d.data, response.indices
    view = memoryview(reply)
    d = _find(view, pb.MultiplyResponse.D_FIELD_NUMBER)
    return _find(d, pb.Matrix.DATA_FIELD_NUMBER), _find(view, pb.MultiplyResponse.INDICES_FIELD_NUMBER)
