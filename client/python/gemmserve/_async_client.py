"""The asyncio client. Small products go through grpc.aio; all else is the blocking client's work, on threads."""

import asyncio
import contextvars
import functools
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec, Self, TypeAlias, TypeVar

import grpc

from gemmserve import _queries as queries
from gemmserve import _wire as wire
from gemmserve._client import Client, document
from gemmserve._connection import SERVICE, TIMED_OUT, Channel, Connection, abandoned, expiry_of
from gemmserve._errors import DeadlineError
from gemmserve._files import FilePath
from gemmserve._loans import Held
from gemmserve._multiplier import Small, stream_messages, stream_results
from gemmserve._queries import ArrayLike, Query
from gemmserve._shortcuts import finder

P = ParamSpec("P")
T = TypeVar("T")
# A reply's, or None for a request that failed.
Payloads: TypeAlias = wire.Payloads | None

_THREADS = 32


class _Sender:
    """Sends a lone request as a call of its own, and those that wait together as one message of a stream."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.channel: Channel = connection.open(grpc.aio)
        self._in_flight = 0
        self._waiting: list[tuple[bytes, float, asyncio.Future[Payloads]]] = []
        self._tasks: set[asyncio.Task[None]] = set()

    async def send(self, request: bytes, expiry: float) -> Payloads:
        self._in_flight += 1
        try:
            if self._in_flight == 1:
                call = self.channel.unary(SERVICE + "Multiply")(request, metadata=self._connection.metadata)
                return wire.payloads(await call)
            loop = asyncio.get_running_loop()
            if not self._waiting:
                loop.call_soon(self._flush)
            future: asyncio.Future[Payloads] = loop.create_future()
            self._waiting.append((request, expiry, future))
            return await future
        except grpc.RpcError:
            return None
        finally:
            self._in_flight -= 1

    def _flush(self) -> None:
        waiting, self._waiting = [entry for entry in self._waiting if not entry[2].cancelled()], []
        futures = [future for _, _, future in waiting]
        for message, ids in stream_messages([(request, expiry) for request, expiry, _ in waiting]):
            task = asyncio.create_task(self._exchange(message, {i: futures[i] for i in ids}))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _exchange(self, message: bytes, futures: dict[int, asyncio.Future[Payloads]]) -> None:
        try:
            with suppress(grpc.RpcError, grpc.aio.UsageError):
                call = self.channel.replies(SERVICE + "MultiplyStream")(message, metadata=self._connection.metadata)
                async for reply in call:
                    for index, payloads in stream_results(reply):
                        if not (future := futures.pop(index)).done():
                            future.set_result(payloads)
        finally:
            for future in futures.values():
                if not future.done():
                    future.set_result(None)


def _product(build: Callable[P, Query[T]]) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    find = finder(build)

    async def run(self: "AsyncClient", expiry: float, args: Any, kwargs: Any) -> T:
        client = self._client
        key, a, shortcut = find(client._store.shortcuts, args, kwargs)
        query = None
        small: Small[T] | None
        if shortcut is not None:
            small = shortcut.prefix + a.tobytes(), shortcut.result
        else:
            small = client._multiplier.prepare_small(query := build(*args, **kwargs), None, key)
        if small is not None:
            self._sender = self._sender or _Sender(client._connection)
            if (payloads := await self._sender.send(small[0], expiry)) is not None:
                client._connection.has_answered = True
                return small[1](payloads)
        # This also retries a small product that failed, or finds the exception for it.
        timed = (query or build(*args, **kwargs))._replace(expiry=expiry)
        return await self._on_thread(lambda: client._multiplier.run(timed))

    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        timeout: Any = kwargs.get("timeout")
        work = run(self, expiry_of(timeout), args, kwargs)
        try:
            return await (work if timeout is None else asyncio.wait_for(work, timeout))
        except TimeoutError:
            raise DeadlineError(TIMED_OUT) from None

    return document(method, build)


def _threaded(
    blocking: Callable[Concatenate[Client, P], T],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._on_thread(lambda: blocking(self._client, *args, **kwargs))

    functools.update_wrapper(method, blocking)
    return method


class AsyncClient:
    """Client's arguments and methods, for one event loop. Small products that wait together share messages."""

    def __init__(
        self,
        address: str = "127.0.0.1:50051",
        *,
        token: str | None = None,
        token_file: FilePath | None = None,
        tls: bool = False,
        tls_ca: FilePath | None = None,
        tls_cert: FilePath | None = None,
        tls_key: FilePath | None = None,
        tls_server_name: str | None = None,
        retry_time: float = 30,
    ) -> None:
        self._client = Client(
            address,
            token=token,
            token_file=token_file,
            tls=tls,
            tls_ca=tls_ca,
            tls_cert=tls_cert,
            tls_key=tls_key,
            tls_server_name=tls_server_name,
            retry_time=retry_time,
        )
        self._pool = ThreadPoolExecutor(_THREADS, "gemmserve-async")
        self._sender: _Sender | None = None

    async def close(self) -> None:
        """Ends the calls in progress, and frees what the server holds for this client."""
        await asyncio.to_thread(self._client.close)
        self._pool.shutdown(wait=False)
        if self._sender is not None:
            await self._sender.channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    multiply = _product(queries.multiply)
    top_k = _product(queries.top_k)
    run = _product(queries.run)
    multiply_many = _threaded(Client.multiply_many)
    shared_empty = _threaded(Client.shared_empty)
    put = _threaded(Client.put)
    put_model = _threaded(Client.put_model)
    get = _threaded(Client.get)
    get_all = _threaded(Client.get_all)
    download = _threaded(Client.download)
    describe = _threaded(Client.describe)
    list_files = _threaded(Client.list_files)
    delete = _threaded(Client.delete)
    info = _threaded(Client.info)
    is_healthy = _threaded(Client.is_healthy)

    def hold(self, b: ArrayLike) -> Held:
        """An operand that is sent at its first use and then stays on the device, unstored, until it is closed."""
        return self._client.hold(b)

    async def _on_thread(self, work: Callable[[], T]) -> T:
        context, cancelled = contextvars.copy_context(), threading.Event()
        context.run(abandoned.set, cancelled)
        try:
            return await asyncio.get_running_loop().run_in_executor(self._pool, context.run, work)
        finally:
            cancelled.set()
