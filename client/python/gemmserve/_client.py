"""The blocking client."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import grpc
import numpy as np
import numpy.typing as npt

from gemmserve import _pb as pb
from gemmserve import _queries as queries
from gemmserve import _wire as wire
from gemmserve._arrays import Array, Shape
from gemmserve._connection import SERVICE, Connection, Deadline, authorization, expiry_of, tls_credentials
from gemmserve._errors import InvalidArgumentError
from gemmserve._files import FilePath
from gemmserve._info import FileInfo, ServerInfo, server_info
from gemmserve._loans import Held, shared_array
from gemmserve._multiplier import Multiplier
from gemmserve._queries import ArrayLike, Layer, Operand, Query
from gemmserve._shortcuts import finder
from gemmserve._store import Store, contents_of, contents_of_model

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

# A grpc.health.v1.HealthCheckResponse.
_SERVING = b"\x08\x01"


def document(method: F, build: Callable[..., Any]) -> F:
    """Makes help() show `method` with the name, the parameters and the text of a function of _queries."""
    signature = inspect.signature(build)
    parameters = [inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD), *signature.parameters.values()]
    functools.update_wrapper(method, build)
    vars(method)["__signature__"] = inspect.Signature(parameters)
    return method


def _product(build: Callable[P, Query[T]]) -> Callable[Concatenate["Client", P], T]:
    find = finder(build)

    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        timeout: Any = kwargs.get("timeout")
        expiry = expiry_of(timeout)
        key, a, shortcut = find(self._store.shortcuts, args, kwargs)
        if shortcut is not None:
            try:
                reply = self._multiply(shortcut.prefix + a.tobytes(), timeout, self._connection.metadata)
                result: T = shortcut.result(wire.payloads(reply))
                return result
            except grpc.RpcError:
                pass  # The long way retries it, or finds the exception for it.
        query = build(*args, **kwargs)._replace(expiry=expiry)
        if key is not None and shortcut is None:
            self._multiplier.prepare_small(query, None, key)
        return self._multiplier.run(query)

    return document(method, build)


def _deadline(timeout: float | None) -> Deadline:
    return Deadline(expiry_of(timeout))


class Client:
    """A connection to a server, or to all the replicas that `address` resolves to. Threads may share it.

    `address` is HOST:PORT, unix:PATH, or ipv4:IP:PORT,IP:PORT. Any tls_* option turns TLS on, and `tls` alone trusts
    the public roots. A call is retried for `retry_time` seconds while a server that has answered before is busy or
    away.
    """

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
        if address.startswith(("http://", "https://", "grpc://", "grpcs://")):
            raise InvalidArgumentError(f"the address {address!r} is a URL; pass HOST:PORT, and tls=True for TLS")
        secure = tls or any(given is not None for given in (tls_ca, tls_cert, tls_key, tls_server_name))
        credentials = tls_credentials(tls_ca, tls_cert, tls_key) if secure else None
        metadata = authorization(token, token_file)
        self._connection = Connection(address, metadata, credentials, tls_server_name, retry_time)
        self._multiply = self._connection.balanced[0].unary(SERVICE + "Multiply")
        self._store = Store(self._connection)
        self._multiplier = Multiplier(self._connection, self._store)

    def close(self) -> None:
        """Ends the calls in progress, and frees what the server holds for this client."""
        self._connection.close()
        self._multiplier.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    multiply = _product(queries.multiply)
    top_k = _product(queries.top_k)
    run = _product(queries.run)

    def multiply_many(self, /, pairs: Iterable[tuple[ArrayLike, Operand]], **options: Any) -> list[Array]:
        """`multiply(a, b, **options)` for each pair. Small products share the messages of streams."""
        if "out" in options:
            raise InvalidArgumentError("out cannot take the results of many products")
        return self._multiplier.run_many([queries.multiply(a, b, **options) for a, b in pairs])

    def hold(self, b: ArrayLike) -> Held:
        """An operand that is sent at its first use and then stays on the device, unstored, until it is closed."""
        return Held(self._connection, queries.as_operand(b, "b"))

    def shared_empty(self, shape: int | Shape, dtype: npt.DTypeLike, *, timeout: float | None = None) -> Array:
        """As numpy.empty, in memory that a server on this host uses in place when it is `a`, `c` or `out`."""
        shape = (shape,) if isinstance(shape, int) else shape
        return shared_array(self._connection, shape, np.dtype(dtype), _deadline(timeout))

    def put(
        self, name: str, weights: ArrayLike | Mapping[str, Any] | FilePath, *, timeout: float | None = None
    ) -> FileInfo:
        """Stores an array, a mapping of arrays, or an .npy or safetensors file, replacing any file of that name."""
        return self._store.upload(name, contents_of(weights), _deadline(timeout))

    def put_model(
        self, name: str, layers: Sequence[Layer], *, top_k: int | None = None, timeout: float | None = None
    ) -> FileInfo:
        """Stores layers and their arrays as a model, for `run`."""
        return self._store.upload(name, contents_of_model(layers, top_k), _deadline(timeout))

    def get(self, name: str, *, timeout: float | None = None) -> Array:
        """The stored tensor "NAME/TENSOR", or "NAME" if the file holds one."""
        deadline = _deadline(timeout)
        if "/" not in name:
            name = f"{name}/{self._store.only_tensor(name, deadline)}"
        return self._store.read(name, deadline).tensor(None)

    def get_all(self, name: str, *, timeout: float | None = None) -> dict[str, Array]:
        """Every tensor of a stored file."""
        file = self._store.read(name, _deadline(timeout))
        return {tensor: file.tensor(tensor) for tensor in file.entries}

    def download(self, name: str, path: FilePath, *, timeout: float | None = None) -> None:
        """Saves a stored file, or one tensor, as safetensors. A failure leaves what was at `path`."""
        self._store.download(name, path, _deadline(timeout))

    def describe(self, name: str, *, timeout: float | None = None) -> FileInfo:
        """A stored file's version, tensors and layers."""
        return self._store.describe(name, _deadline(timeout))

    def list_files(self, *, timeout: float | None = None) -> list[FileInfo]:
        """Every stored file, in the order of their names."""
        return self._store.files(_deadline(timeout))

    def delete(self, name: str, *, timeout: float | None = None) -> None:
        """Deletes a stored file."""
        self._store.delete(name, _deadline(timeout))

    def info(self, *, timeout: float | None = None) -> ServerInfo:
        """The server's release, device and limits."""
        reply = self._connection.call("GetServerInfo", b"", _deadline(timeout))
        return server_info(pb.GetServerInfoResponse.FromString(reply))

    def is_healthy(self, *, timeout: float | None = 5) -> bool:
        """Whether a server answers that it is serving. Needs no token."""
        try:
            return bool(self._connection.balanced[0].unary("/grpc.health.v1.Health/Check")(b"", timeout) == _SERVING)
        except grpc.RpcError:
            return False
