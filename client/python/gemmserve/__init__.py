"""The client of gemmserve, which multiplies matrices on a server's GPU."""

from gemmserve._async_client import AsyncClient
from gemmserve._client import Client
from gemmserve._errors import (
    AuthenticationError,
    DeadlineError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    LimitError,
    NotFoundError,
    UnavailableError,
    VersionError,
)
from gemmserve._files import load
from gemmserve._info import FileInfo, ModelInfo, ServerInfo, TensorInfo
from gemmserve._loans import Held
from gemmserve._queries import Layer, Stored, TopK

__all__ = [
    "AsyncClient",
    "AuthenticationError",
    "Client",
    "DeadlineError",
    "Error",
    "FailedPreconditionError",
    "FileInfo",
    "Held",
    "InvalidArgumentError",
    "Layer",
    "LimitError",
    "ModelInfo",
    "NotFoundError",
    "ServerInfo",
    "Stored",
    "TensorInfo",
    "TopK",
    "UnavailableError",
    "VersionError",
    "load",
]
