"""Sees queries through: blocks in parallel, weights that are replaced meanwhile, and servers that go away."""

import math
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar

import grpc

from gemmserve import _pb as pb
from gemmserve import _wire as wire
from gemmserve._connection import CONNECTIONS, SERVICE, Channel, Connection, Deadline
from gemmserve._errors import Error, LimitError, NotFoundError, VersionError
from gemmserve._loans import Held
from gemmserve._product import Product, Request
from gemmserve._queries import Query, Stored
from gemmserve._shapes import Block
from gemmserve._shortcuts import MOST_SHORTCUTS
from gemmserve._store import NotRememberedError, Store

T = TypeVar("T")
# A request, and what makes the result from its reply.
Small: TypeAlias = tuple[bytes, Callable[[wire.Payloads], T]]

# So that a connection sends one block while it receives another.
_WORKERS = 2 * CONNECTIONS
# How often one block may find that what it was lent is gone.
_MOST_LOSSES = 10
# The limits of a small request, and of a message of those on a stream.
_SMALL_BYTES = 256 << 10
_MESSAGE_BYTES = 1 << 20
_MESSAGE_CALLS = 256


def stream_messages(requests: Sequence[tuple[bytes, float]]) -> Iterator[tuple[bytes, range]]:
    """MultiplyStreamRequests for requests with their expiries, and the ids in each, which are their positions."""
    parts: wire.Parts = []
    size = calls = 0
    for index, (request, expiry) in enumerate(requests):
        timeout = 0 if expiry == math.inf else max(1, int((expiry - time.monotonic()) * 1e6))
        call: wire.Parts = [pb.StreamCall(id=index, timeout_microseconds=timeout).SerializeToString()]
        call += wire.field(pb.StreamCall.REQUEST_FIELD_NUMBER, [request])
        parts += wire.field(pb.MultiplyStreamRequest.CALLS_FIELD_NUMBER, call)
        size, calls = size + len(request), calls + 1
        if size >= _MESSAGE_BYTES or calls == _MESSAGE_CALLS or index == len(requests) - 1:
            yield b"".join(parts), range(index + 1 - calls, index + 1)
            parts, size, calls = [], 0, 0


def stream_results(reply: bytes) -> Iterator[tuple[int, wire.Payloads | None]]:
    """The id of each result in a MultiplyStreamResponse, with its payloads if it succeeded."""
    for result in pb.MultiplyStreamResponse.FromString(reply).results:
        response = result.response
        yield result.id, (response.d.data, response.indices) if result.HasField("response") else None


class Multiplier:
    def __init__(self, connection: Connection, store: Store) -> None:
        self._connection, self._store = connection, store
        self._pool = ThreadPoolExecutor(4 * _WORKERS, "gemmserve")

    def close(self) -> None:
        self._pool.shutdown(wait=False)

    def run(self, query: Query[T]) -> T:
        deadline = Deadline(query.expiry)
        give_up = math.inf
        while True:
            product = self._prepare(query, deadline)
            try:
                self._run_blocks(product, deadline)
                result: T = product.result()
                return result
            except (VersionError, NotFoundError) as error:
                # Requests name the version of each file, so the blocks that are done are of weights that are gone.
                self._forget(query)
                now = time.monotonic()
                if isinstance(error, NotFoundError) or now > give_up:
                    raise
                give_up = min(give_up, now + self._connection.retry_time)
            finally:
                for b, stage in zip(product.bs, query.stages, strict=False):
                    if isinstance(b, Held) and b is not stage.b:
                        b.close()

    def prepare_small(self, query: Query[T], deadline: Deadline | None, key: Hashable = None) -> Small[T] | None:
        """The one small request that any replica can answer, if there is one. Without a deadline this never waits.

        It becomes the shortcut for `key`, if it can.
        """
        shortcuts = self._store.shortcuts
        try:
            product = Product(query, self._store, self._connection, deadline)
        except (Error, NotRememberedError):
            return None
        if product.plan.blocks.count != 1 or product.plan.bytes > _SMALL_BYTES or Held in map(type, product.bs):
            return None
        request = product.request(None)
        if request.regions:
            return None
        if key is not None and (shortcut := product.shortcut(request)):
            if len(shortcuts) >= MOST_SHORTCUTS:
                shortcuts.clear()
            shortcuts[key] = shortcut

        def finish(payloads: wire.Payloads) -> Any:
            request.accept(payloads)
            return product.result()

        return request.message, finish

    def run_many(self, queries: Sequence[Query[T]]) -> list[T]:
        """Sends the small ones on streams. The others, and any that fail there, go through `run`."""
        results: dict[int, T] = {}
        deadline = Deadline(max((query.expiry for query in queries), default=math.inf))

        def exchange(group: int, channel: Channel) -> None:
            indices = range(len(queries))[group * _MESSAGE_CALLS : (group + 1) * _MESSAGE_CALLS]
            small = [(i, *found) for i in indices if (found := self.prepare_small(queries[i], deadline))]
            messages = stream_messages([(request, queries[i].expiry) for i, request, _ in small])
            with suppress(grpc.RpcError):
                for message, _ in messages:
                    for reply in channel.replies(SERVICE + "MultiplyStream")(
                        message, deadline.left(), self._connection.metadata
                    ):
                        self._connection.has_answered = True
                        for index, payloads in stream_results(reply):
                            if payloads is not None:
                                i, _, finish = small[index]
                                results[i] = finish(payloads)
            for i in indices:
                if i not in results:
                    results[i] = self.run(queries[i])

        self._in_parallel(-(-len(queries) // _MESSAGE_CALLS), exchange)
        return [results[i] for i in range(len(queries))]

    def _forget(self, query: Query[Any]) -> bool:
        """Whether the query names any stored file."""
        names = [x for stage in query.stages for x in (stage.b, stage.bias) if isinstance(x, (str, Stored))]
        for name in names:
            self._store.forget(name)
        return bool(names)

    def _prepare(self, query: Query[Any], deadline: Deadline) -> Product:
        # What never reaches the server, a refusal or an empty result, must not rest on what a file used to be.
        try:
            product = Product(query, self._store, self._connection, None)
            if product.plan.blocks.count > 0:
                return product
            self._forget(query)
        except NotRememberedError:
            self._forget(query)
        except Error:
            if not self._forget(query):
                raise
        return Product(query, self._store, self._connection, deadline)

    def _run_blocks(self, product: Product, deadline: Deadline) -> None:
        blocks = product.plan.blocks
        if blocks.count == 1:
            self._run_block(product, None, deadline, self._connection.balanced[0])
        else:
            self._in_parallel(blocks.count, lambda i, channel: self._run_block(product, blocks[i], deadline, channel))

    def _in_parallel(self, count: int, work: Callable[[int, Channel], None]) -> None:
        """Stops at the first exception, and raises it once no thread works any more."""
        indices, lock, failed = iter(range(count)), threading.Lock(), threading.Event()

        def serve(worker: int) -> None:
            try:
                while not failed.is_set():
                    with lock:
                        index = next(indices, None)
                    if index is None:
                        return
                    work(index, self._connection.balanced[worker % CONNECTIONS])
            except BaseException:
                failed.set()
                raise

        helpers = [self._pool.submit(serve, worker) for worker in range(1, min(count, _WORKERS))]
        try:
            serve(0)
        finally:
            started = [helper for helper in helpers if not helper.cancel()]
            wait(started)
        for helper in started:
            helper.result()

    def _run_block(self, product: Product, block: Block | None, deadline: Deadline, channel: Channel) -> None:
        connection = self._connection
        losses = 0
        while True:
            held: list[str] = []
            if Held in map(type, product.bs):
                held = [
                    b.name_for(layer.use, connection, deadline) if isinstance(b, Held) else ""
                    for b, layer in zip(product.bs, product.plan.layers, strict=True)
                ]
            request = product.request(block, held)
            try:
                lent = held or request.regions
                reply = connection.call("Multiply", request.message, deadline, connection.pinned if lent else channel)
            except NotFoundError as error:
                losses += 1
                if losses == _MOST_LOSSES or not self._recover(error, product, request, held):
                    raise
                continue
            except LimitError as error:
                if error.field in ("d", "request") or "larger than max" in str(error):
                    raise LimitError(
                        "one row of a, and one of the result, must fit in a message; cut the product into parts, "
                        f"or start the server with a larger --staging-mib ({error})"
                    ) from None
                raise
            if not deadline.is_abandoned():
                request.accept(wire.payloads(reply))
            return

    @staticmethod
    def _recover(error: NotFoundError, product: Product, request: Request, held: list[str]) -> bool:
        """Whether what was not found had been lent to another process, and the block can be sent again."""
        if error.field.endswith("held"):
            for b in product.bs:
                if isinstance(b, Held):
                    b.forget(held)
        elif error.field.endswith("shared"):
            for region in request.regions.values():
                region.lose()
        else:
            return False
        return True
