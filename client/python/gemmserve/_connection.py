"""Channels to a server or its replicas, with credentials, deadlines and retries."""

import json
import math
import random
import threading
import time
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import grpc

from gemmserve._errors import DeadlineError, Error, InvalidArgumentError, UnavailableError, from_grpc
from gemmserve._files import FilePath

T = TypeVar("T")

SERVICE = "/gemmserve.v1.GemmService/"
TIMED_OUT = "the timeout has passed (pass a longer timeout=, or none)"
# Python moves about as many bytes as two connections carry.
CONNECTIONS = 4
# A server that has never answered gets this many tries, in case the first went to a replica that was stopping.
_FIRST_TRIES = 3
# In seconds. gRPC takes a far longer one for a time that has passed.
_LONGEST_TIMEOUT = 1e8

# Set for a thread that works for an asyncio task, and raised if that task is cancelled.
abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


def expiry_of(timeout: float | None) -> float:
    return math.inf if timeout is None or timeout > _LONGEST_TIMEOUT else time.monotonic() + timeout


class Deadline:
    """When a call ends: at a time, or when nobody waits for it any more."""

    __slots__ = ("_abandoned", "expiry")

    def __init__(self, expiry: float) -> None:
        self.expiry = expiry
        self._abandoned = abandoned.get()

    def is_abandoned(self) -> bool:
        return self._abandoned is not None and self._abandoned.is_set()

    def left(self) -> float | None:
        """The seconds that are left, if there is a limit. Raises if there are none."""
        left = None if self.expiry == math.inf else self.expiry - time.monotonic()
        if self.is_abandoned() or (left is not None and left <= 0):
            raise DeadlineError(TIMED_OUT)
        return left


def authorization(token: str | None, token_file: FilePath | None) -> tuple[tuple[str, str], ...] | None:
    if token is not None and token_file is not None:
        raise InvalidArgumentError("pass token= or token_file=, not both")
    if token_file is not None:
        token = Path(token_file).read_text("utf-8-sig", errors="replace")
    if token is None:
        return None
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise InvalidArgumentError("the token must be one line of printable ASCII")
    return (("authorization", f"Bearer {token}"),)


def tls_credentials(ca: FilePath | None, cert: FilePath | None, key: FilePath | None) -> grpc.ChannelCredentials:
    def read(path: FilePath | None, name: str) -> bytes | None:
        pem = None if path is None else Path(path).read_bytes()
        if pem is not None and b"-----BEGIN " not in pem:
            raise InvalidArgumentError(f"{name} is {str(path)!r}, which is not a PEM file")
        return pem

    if (cert is None) != (key is None):
        raise InvalidArgumentError("tls_cert= and tls_key= go together")
    return grpc.ssl_channel_credentials(read(ca, "tls_ca"), read(key, "tls_key"), read(cert, "tls_cert"))


class Channel:
    """Calls that take and give serialised messages, by the method's path."""

    def __init__(self, channel: Any) -> None:
        self.close: Callable[[], Any] = channel.close
        self.unary = cache(lambda path: channel.unary_unary(path, _registered_method=True))
        self.replies = cache(lambda path: channel.unary_stream(path, _registered_method=True))
        self.duplex = cache(lambda path: channel.stream_stream(path, _registered_method=True))


class Connection:
    def __init__(
        self,
        address: str,
        metadata: tuple[tuple[str, str], ...] | None,
        credentials: grpc.ChannelCredentials | None,
        server_name: str | None,
        retry_time: float,
    ) -> None:
        self._address = address
        self._credentials = credentials
        self._server_name = server_name
        self.metadata = metadata
        self.retry_time = retry_time
        self.has_answered = False
        # Each call goes to the next replica.
        self.balanced = [self.open(grpc) for _ in range(CONNECTIONS)]
        # Held operands and shared regions belong to one process, so they and their users keep to one connection.
        self.pinned = self.open(grpc, {"pick_first": {"shuffleAddressList": True}})

    def open(self, api: Any, policy: dict[str, Any] | None = None) -> Channel:
        """`api` is the module grpc or grpc.aio."""
        options = {
            "grpc.service_config": json.dumps({"loadBalancingConfig": [policy or {"round_robin": {}}]}),
            "grpc.service_config_disable_resolution": 1,
            "grpc.dns_min_time_between_resolutions_ms": 1000,
            "grpc.use_local_subchannel_pool": 1,
            "grpc.enable_channelz": 0,
            "grpc.max_receive_message_length": -1,
            # gRPC retries only what fits its buffer, and pays for that on every call.
            "grpc.enable_retries": 0,
            # A host that vanishes sends nothing to end the calls that wait for it.
            "grpc.keepalive_time_ms": 10_000,
            "grpc.http2.ping_timeout_ms": 20_000,
            "grpc.initial_reconnect_backoff_ms": 100,
            "grpc.max_reconnect_backoff_ms": 1000,
        }
        if self._server_name is not None:
            options["grpc.default_authority"] = options["grpc.ssl_target_name_override"] = self._server_name
        if self._credentials is None:
            return Channel(api.insecure_channel(self._address, list(options.items())))
        return Channel(api.secure_channel(self._address, self._credentials, list(options.items())))

    def close(self) -> None:
        for channel in (*self.balanced, self.pinned):
            channel.close()

    def call(self, method: str, request: bytes, deadline: Deadline, channel: Channel | None = None) -> bytes:
        """A unary call of GemmService, with retries."""
        unary = (channel or self.balanced[0]).unary(SERVICE + method)
        reply: bytes = self.retry(lambda: unary(request, deadline.left(), self.metadata), deadline)
        return reply

    def stream(self, method: str, requests: Iterable[bytes], timeout: float | None, channel: Channel) -> Any:
        """Starts a call of any kind. The result iterates over the replies, and has cancel()."""
        return channel.duplex(SERVICE + method)(iter(requests), timeout, self.metadata)

    def retry(self, attempt: Callable[[], T], deadline: Deadline) -> T:
        """Repeats `attempt` while the server is busy or away, and turns gRPC's errors into ours."""
        give_up = math.inf
        tries = 0
        while True:
            try:
                result = attempt()
                self.has_answered = True
                return result
            except grpc.RpcError as failure:
                error = from_grpc(failure)
            self.has_answered |= bool(error.reason)
            if not isinstance(error, UnavailableError):
                raise error
            tries += 1
            wait = error.retry_after or min(0.005 * 2 ** min(tries, 10), 0.5) * random.uniform(0.5, 1.5)
            now = time.monotonic()
            give_up = min(give_up, deadline.expiry, now + self.retry_time)
            if now + wait >= give_up or (tries >= _FIRST_TRIES and not self.has_answered):
                deadline.left()
                raise self._explain(error)
            time.sleep(wait)

    def _explain(self, error: Error) -> Error:
        if error.reason:
            return error
        check = "whether it needs tls=True" if self._credentials is None else "the tls_* options"
        return UnavailableError(
            f"no gemmserve answers at {self._address!r}; check that it runs there, and {check} ({error})"
        )
