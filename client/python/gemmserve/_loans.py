"""What a client lends to one server process for as long as a call stays open: operands, and shared memory."""

import itertools
import math
import mmap
import os
import queue
import secrets
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import numpy as np

from gemmserve import _pb as pb
from gemmserve import _wire as wire
from gemmserve._arrays import Array, DType, Shape, bytes_of, slices
from gemmserve._connection import Connection, Deadline
from gemmserve._errors import Error, InvalidArgumentError, LimitError


class _OpenCall:
    """A call that lasts until `close`, or until nothing refers to it."""

    def __init__(self, connection: Connection, method: str, first: Iterable[bytes]) -> None:
        later: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self.send = later.put
        # Ending the requests ends the call, and takes no lock, so the garbage collector may do it.
        self.close = weakref.finalize(self, later.put, None)
        self._call = connection.stream(method, itertools.chain(first, iter(later.get, None)), None, connection.pinned)
        self.name = ""

    def receive(self, deadline: Deadline) -> bytes:
        # The call itself cannot have the deadline, since it outlasts it.
        timer = threading.Timer(min(deadline.left() or math.inf, threading.TIMEOUT_MAX), self._call.cancel)
        timer.daemon = True
        timer.start()
        try:
            reply: bytes | None = next(self._call, None)
            if reply is None:
                raise Error("the server ended the call without an answer")
            return reply
        except BaseException:
            self._call.cancel()
            self.close()
            raise
        finally:
            timer.cancel()


class Held:
    """A B that stays on the server's device from its first use until `close`. The array must not change meanwhile."""

    def __init__(self, connection: Connection, array: Array) -> None:
        self.array = array
        self._connection = connection
        self._lock = threading.Lock()
        self._calls: dict[tuple[bool, DType, pb.Precision], _OpenCall] | None = {}

    def close(self) -> None:
        """Frees the device's memory."""
        calls, self._calls = self._calls, None
        for call in list((calls or {}).values()):
            call.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def name_for(self, use: tuple[bool, DType, pb.Precision], connection: Connection, deadline: Deadline) -> str:
        """The server's name for the operand, which is sent first if need be. `use` is how it will be multiplied."""
        with self._lock:
            calls = self._calls
            if calls is None or connection is not self._connection:
                raise InvalidArgumentError("the held operand is closed, or is another client's")
            if use not in calls:
                calls[use] = connection.retry(lambda: self._send(*use, deadline), deadline)
            return calls[use].name

    def forget(self, names: list[str]) -> None:
        """For names that the server no longer knows."""
        with self._lock:
            calls = self._calls or {}
            for use in [use for use, call in calls.items() if call.name in names]:
                calls.pop(use).close()

    def _send(self, transposed: bool, a_type: DType, precision: pb.Precision, deadline: Deadline) -> _OpenCall:
        array = self.array[:, None] if self.array.ndim == 1 else self.array
        array = array.swapaxes(-1, -2) if transposed else array
        layout, view = wire.arrange(array.reshape(math.prod(array.shape[:-2]), *array.shape[-2:]))
        first = pb.HoldOperandRequest(b=pb.Matrix.FromString(layout), a_type=wire.TYPES[a_type], precision=precision)

        def messages() -> Iterator[bytes]:
            yield first.SerializeToString()
            for piece in slices(view, wire.PIECE_BYTES):
                data = wire.field(pb.Matrix.DATA_FIELD_NUMBER, [bytes_of(piece)])
                yield b"".join(wire.field(pb.HoldOperandRequest.B_FIELD_NUMBER, data))

        call = _OpenCall(self._connection, "HoldOperand", messages())
        call.name = pb.HoldOperandResponse.FromString(call.receive(deadline)).name
        return call


class Region(mmap.mmap):
    """Shared memory that one server process can use. It goes away with the last array in it."""

    connection: Connection | None
    call: _OpenCall
    address: int

    def lose(self) -> None:
        """For a region that the server no longer knows. Its arrays go on as ordinary ones."""
        if self.connection is not None:
            self.connection = None
            self.call.close()
            warnings.warn(
                "the server that shared this array's memory is gone, so it is sent in messages from now on; "
                "make a new one with shared_empty",
                RuntimeWarning,
                stacklevel=2,
            )

    def locate(self, array: Array) -> pb.SharedLocation | None:
        """Where `array` starts, if its elements follow each other in C's order."""
        if not (array.flags.c_contiguous and array.flags.aligned):
            return None
        return pb.SharedLocation(region=self.call.name, offset_bytes=array.ctypes.data - self.address)


def region_of(array: Array, connection: Connection) -> Region | None:
    owner: Any = array.base
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return owner if type(owner) is Region and owner.connection is connection else None


def _share(connection: Connection, key: str, write: Callable[[bytes], object], deadline: Deadline) -> _OpenCall:
    call = _OpenCall(connection, "ShareMemory", [pb.ShareMemoryRequest(key=key).SerializeToString()])
    write(pb.ShareMemoryResponse.FromString(call.receive(deadline)).challenge)
    call.send(b"")
    call.name = pb.ShareMemoryResponse.FromString(call.receive(deadline)).region
    return call


def shared_array(connection: Connection, shape: Shape, dtype: DType, deadline: Deadline) -> Array:
    size = max(np.broadcast_to(np.zeros((), dtype), shape).nbytes, mmap.PAGESIZE)
    key = f"/gemmserve-{secrets.token_hex(16)}"
    descriptor = os.open(f"/dev/shm{key}", os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        try:
            os.posix_fallocate(descriptor, 0, size)
        except OSError as error:
            raise LimitError(f"/dev/shm has no room for {size} bytes ({error.strerror}); enlarge it") from None
        region = Region(descriptor, size)
        region.call = connection.retry(
            lambda: _share(connection, key, lambda challenge: os.pwrite(descriptor, challenge, 0), deadline), deadline
        )
    finally:
        # Once both sides have it open it needs no name, and goes away with them.
        os.unlink(f"/dev/shm{key}")
        os.close(descriptor)
    array: Array = np.ndarray(shape, dtype, region)
    region.connection, region.address = connection, array.ctypes.data
    return array
