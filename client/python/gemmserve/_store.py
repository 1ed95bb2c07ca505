"""The calls of the store, and what the client remembers of its files."""

import json
import math
import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gemmserve import _pb as pb
from gemmserve import _safetensors as safetensors
from gemmserve import _wire as wire
from gemmserve._arrays import FLOATS, Array, as_array, as_floats, bytes_of, slices
from gemmserve._connection import Connection, Deadline
from gemmserve._errors import FailedPreconditionError, InvalidArgumentError, NotFoundError, VersionError
from gemmserve._files import FilePath, MappedFile
from gemmserve._info import ACTIVATIONS, FileInfo, file_info
from gemmserve._plan import Source, option
from gemmserve._queries import Layer, Stored, stage_of
from gemmserve._shortcuts import Shortcuts

_MOST_REMEMBERED = 1 << 14


def contents_of(weights: Any) -> list[Array]:
    """A safetensors file, from the path of a file, a mapping of arrays, or one array."""
    if isinstance(weights, (str, os.PathLike)):
        file = MappedFile(weights)
        if file.tensors is not None:
            return [file.data]
        weights = file.array()
    if isinstance(weights, Mapping):
        return safetensors.encode({name: as_array(value, f"tensor {name!r}") for name, value in weights.items()}, {})
    return safetensors.encode({"weight": as_floats(weights, "the array")}, {})


def contents_of_model(layers: Sequence[Layer], top_k: int | None) -> list[Array]:
    tensors: dict[str, Array] = {}
    described = []
    for i, (b, c, bias, settings) in enumerate(map(stage_of, layers)):
        option(ACTIVATIONS, settings.activation, "activation")
        if c is not None or not math.isfinite(settings.alpha):
            raise InvalidArgumentError(f"layers[{i}] has a c, or an alpha that is not finite, which a model cannot")
        layer: dict[str, Any] = {
            "transpose": settings.transpose_b,
            "alpha": settings.alpha,
            "activation": settings.activation,
            "normalize": settings.normalize,
        }
        for key, operand in (("weight", b), ("bias", bias)):
            if isinstance(operand, np.ndarray):
                layer[key] = f"layers.{i}.{key}"
                tensors[layer[key]] = operand
            elif operand is not None:
                raise InvalidArgumentError(
                    f"the {key} of layers[{i}] must be an array, since a model holds its own weights; "
                    "use client.get or gemmserve.load"
                )
        described.append(layer)
    model = {"format": 1, "top_k": int(top_k or 0), "layers": described}
    return safetensors.encode(tensors, {"gemmserve.model": json.dumps(model)})


def _runs(contents: list[Array]) -> Iterator[wire.Parts]:
    """The bytes of each message of an upload. Small tensors share one."""
    run: wire.Parts = []
    size = 0
    for piece in (piece for array in contents for piece in slices(array, wire.PIECE_BYTES)):
        if size + piece.nbytes > wire.PIECE_BYTES:
            yield run
            run, size = [], 0
        run.append(bytes_of(piece))
        size += piece.nbytes
    yield run


def _checked(name: str) -> str:
    try:
        name.encode()
    except UnicodeEncodeError:
        raise InvalidArgumentError(f"the name {name!r} cannot be written in UTF-8") from None
    return name


def _tensor_source(file: FileInfo, tensor: str | None, matrices: range | None) -> Source:
    tensor = safetensors.choose(file.tensors, tensor, f"file {file.name!r}")
    name, info = f"{file.name}/{tensor}", file.tensors[tensor]
    if info.type.lower() not in FLOATS:
        raise FailedPreconditionError(f"{name!r} has the type {info.type}; store it as F16, BF16, F32 or F64")
    dtype = FLOATS[info.type.lower()]
    if matrices is None:
        return Source(info.shape, dtype, name, file.version)
    count = math.prod(info.shape[:-2])
    if len(info.shape) < 2 or matrices.step != 1 or not 0 <= matrices.start <= matrices.stop <= count:
        raise InvalidArgumentError(f"{name!r} is {info.shape}, which has no consecutive matrices {matrices}")
    return Source((len(matrices), *info.shape[-2:]), dtype, name, file.version, matrices.start)


def _model_source(file: FileInfo) -> Source:
    if (model := file.model) is None:
        raise FailedPreconditionError(f"file {file.name!r} lists no layers and is not one matrix; use put_model")
    return Source((model.input_cols, model.output_cols), model.dtype, file.name, file.version, top_k=model.top_k)


class NotRememberedError(Exception):
    """A file would have to be asked about, but the caller cannot wait."""


class Store:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        # Each file as it was last seen, with the operands that were looked up in that version.
        self._known: dict[str, tuple[FileInfo, dict[tuple[str | Stored, bool], Source]]] = {}
        # Replaced, never cleared, after a file changes, so that one that is being made from the old file is lost too.
        self.shortcuts: Shortcuts = {}

    def _remember(self, file: FileInfo) -> tuple[FileInfo, dict[tuple[str | Stored, bool], Source]]:
        if len(self._known) >= _MOST_REMEMBERED:
            self._known.clear()
            self.shortcuts = {}
        entry = self._known[file.name] = (file, {})
        return entry

    def forget(self, operand: str | Stored) -> None:
        if self._known.pop((operand if isinstance(operand, str) else operand.name).partition("/")[0], None):
            self.shortcuts = {}

    def source(self, operand: str | Stored, is_model: bool, deadline: Deadline | None) -> Source:
        """What `operand` was when last seen. The server is asked only if there is a deadline."""
        name, version, matrices = (operand, 0, None) if isinstance(operand, str) else operand
        file_name, slash, tensor = name.partition("/")
        if (entry := self._known.get(file_name)) is None:
            if deadline is None:
                raise NotRememberedError
            entry = self._remember(self.describe(file_name, deadline))
        file, sources = entry
        if (source := sources.get((operand, is_model))) is not None:
            return source
        if version not in (0, file.version):
            raise VersionError(f"file {file_name!r} has the version {file.version}, not {version}")
        if is_model and (slash or matrices is not None):
            raise InvalidArgumentError(f"a model is a whole file, and {operand!r} is part of one; use multiply")
        source = _model_source(file) if is_model else _tensor_source(file, tensor if slash else None, matrices)
        if matrices is None:
            sources[operand, is_model] = source
        return source

    def describe(self, name: str, deadline: Deadline) -> FileInfo:
        reply = self._connection.call("GetFile", pb.GetFileRequest(name=_checked(name)).SerializeToString(), deadline)
        return file_info(pb.GetFileResponse.FromString(reply).file)

    def only_tensor(self, name: str, deadline: Deadline) -> str:
        return safetensors.choose(self.describe(name, deadline).tensors, None, f"file {name!r}")

    def files(self, deadline: Deadline) -> list[FileInfo]:
        files: list[FileInfo] = []
        request = pb.ListFilesRequest(page_size=1000)
        while True:
            reply = self._connection.call("ListFiles", request.SerializeToString(), deadline)
            page = pb.ListFilesResponse.FromString(reply)
            files += map(file_info, page.files)
            request.page_token = page.next_page_token
            if not request.page_token:
                return files

    def delete(self, name: str, deadline: Deadline) -> None:
        request = pb.DeleteFileRequest(name=_checked(name)).SerializeToString()
        tries = 0

        def attempt() -> None:
            nonlocal tries
            tries += 1
            list(self._connection.stream("DeleteFile", [request], deadline.left(), self._connection.balanced[0]))

        try:
            self._connection.retry(attempt, deadline)
        except NotFoundError:
            # A try whose answer was lost may have deleted it.
            if tries == 1:
                raise
        finally:
            self.forget(name)

    def upload(self, name: str, contents: list[Array], deadline: Deadline) -> FileInfo:
        first = pb.UploadRequest(name=_checked(name)).SerializeToString()

        def messages() -> Iterator[bytes]:
            yield first
            for pieces in _runs(contents):
                if deadline.is_abandoned():
                    return  # The server refuses a file that ends early.
                yield b"".join(wire.field(pb.UploadRequest.DATA_FIELD_NUMBER, pieces))

        def attempt() -> list[bytes]:
            return list(self._connection.stream("Upload", messages(), deadline.left(), self._connection.balanced[1]))

        self.forget(name)
        (reply,) = self._connection.retry(attempt, deadline)
        file, _ = self._remember(file_info(pb.UploadResponse.FromString(reply).file))
        self.shortcuts = {}
        return file

    def _receive(self, name: str, restart: Callable[[], Callable[[bytes], object]], deadline: Deadline) -> None:
        """Each try calls `restart`, and gives the pieces to its result."""
        request = pb.DownloadRequest(name=_checked(name)).SerializeToString()

        def attempt() -> None:
            write = restart()
            for reply in self._connection.stream("Download", [request], deadline.left(), self._connection.balanced[1]):
                deadline.left()
                write(pb.DownloadResponse.FromString(reply).data)

        self._connection.retry(attempt, deadline)

    def read(self, name: str, deadline: Deadline) -> safetensors.Reader:
        data = bytearray()

        def restart() -> Callable[[bytes], object]:
            data.clear()
            return data.extend

        self._receive(name, restart, deadline)
        return safetensors.Reader(np.frombuffer(data, np.uint8), f"file {name!r}")

    def download(self, name: str, path: FilePath, deadline: Deadline) -> None:
        target = Path(path).resolve()
        if target.suffix == ".npy":
            raise InvalidArgumentError("a download is a safetensors file; for an .npy, use numpy.save and client.get")
        if not (target.is_file() if target.exists() else target.parent.is_dir()):
            raise InvalidArgumentError(f"{os.fspath(path)!r} is not a regular file, or its directory does not exist")
        partial = target.with_name(f".gemmserve-{secrets.token_hex(8)}")
        try:
            with partial.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, partial)

                def restart() -> Callable[[bytes], object]:
                    file.truncate(file.seek(0))
                    return file.write

                self._receive(name, restart, deadline)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
