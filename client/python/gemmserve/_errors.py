"""The exceptions, and how gRPC's statuses become them."""

import grpc

from gemmserve import _pb as pb


class Error(Exception):
    """Any failure of gemmserve's. `field` is the path of the request's field at fault, if the server named one."""

    reason: str = ""
    field: str = ""


class InvalidArgumentError(Error, ValueError):
    """An operand, an option or a local file cannot be used."""


class NotFoundError(Error, LookupError):
    """There is no such file or tensor."""


class FailedPreconditionError(Error):
    """A file or a model is damaged, the store is read-only, or shared memory is off."""


class LimitError(Error):
    """The request can never fit in one of the server's limits."""


class VersionError(Error):
    """A stored file does not have the version that was asked for, or never stopped changing."""


class AuthenticationError(Error, PermissionError):
    """The token is missing or wrong, or does not allow this call."""


class UnavailableError(Error, ConnectionError):
    """No server answered, or it stayed busy for as long as the client retried."""

    retry_after: float | None = None


class DeadlineError(Error, TimeoutError):
    """The call's timeout passed."""


_CLASSES: dict[grpc.StatusCode, type[Error]] = {
    grpc.StatusCode.INVALID_ARGUMENT: InvalidArgumentError,
    grpc.StatusCode.NOT_FOUND: NotFoundError,
    grpc.StatusCode.FAILED_PRECONDITION: FailedPreconditionError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: LimitError,
    grpc.StatusCode.ABORTED: VersionError,
    grpc.StatusCode.UNAUTHENTICATED: AuthenticationError,
    grpc.StatusCode.PERMISSION_DENIED: AuthenticationError,
    grpc.StatusCode.UNAVAILABLE: UnavailableError,
    # No call that the client still waits for is cancelled by it, so this comes from a server that is shutting down.
    grpc.StatusCode.CANCELLED: UnavailableError,
    grpc.StatusCode.DEADLINE_EXCEEDED: DeadlineError,
}
_CODES = {code.value[0]: code for code in grpc.StatusCode}
_ADVICE = {
    grpc.StatusCode.UNAUTHENTICATED: " (see the client's token=, token_file= and tls_cert=)",
    grpc.StatusCode.DEADLINE_EXCEEDED: " (pass a longer timeout=, or none)",
    grpc.StatusCode.UNIMPLEMENTED: " (the server is not a gemmserve, or is older than this package)",
}


def from_status(status: pb.Error) -> Error:
    code = _CODES.get(status.code, grpc.StatusCode.UNKNOWN)
    error = _CLASSES.get(code, Error)(status.message + _ADVICE.get(code, ""))
    for detail in status.details:
        if detail.type_url.endswith("/google.rpc.ErrorInfo"):
            info = pb.ErrorInfo.FromString(detail.value)
            error.reason, error.field = info.reason, info.metadata.get("field", "")
    return error


def from_grpc(failure: grpc.RpcError) -> Error:
    trailers = dict(tuple(failure.trailing_metadata() or ()))  # type: ignore[arg-type, var-annotated]
    status = pb.Error.FromString(trailers.get("grpc-status-details-bin", b""))
    status.code, status.message = failure.code().value[0], failure.details() or failure.code().name
    # A server whose receive buffers are full resets the stream.
    if failure.code() == grpc.StatusCode.RESOURCE_EXHAUSTED and not status.details and "RST_STREAM" in status.message:
        status.code = grpc.StatusCode.UNAVAILABLE.value[0]
    error = from_status(status)
    pushback = trailers.get("grpc-retry-pushback-ms", "")
    if isinstance(error, UnavailableError) and pushback.isdigit():
        error.retry_after = int(pushback) / 1000
    return error
