"""Reads the files that users have, or says why one cannot be read."""

import os
import tokenize
from typing import TypeAlias

import numpy as np

from gemmserve import _safetensors as safetensors
from gemmserve._arrays import Array, as_floats
from gemmserve._errors import InvalidArgumentError

FilePath: TypeAlias = str | os.PathLike[str]

_NPY = b"\x93NUMPY"
_FOREIGN = {
    b"version https://git-lfs": "it is a Git LFS pointer, not the data; run `git lfs pull`",
    b"PK\x03\x04": "it is a zip archive, such as an .npz or a PyTorch checkpoint; "
    "open it with numpy.load or torch.load, and pass its arrays",
    b"\x80": "it is a Python pickle; load it if you trust it, and pass its arrays",
    b"\x1f\x8b": "it is compressed with gzip; decompress it first",
    b"\x89HDF": "it is an HDF5 file; open it with h5py, and pass its arrays",
    b"GGUF": "it is a GGUF file; use the model's safetensors files",
}


class MappedFile:
    """An .npy or a safetensors file, whose `data` is its bytes."""

    def __init__(self, path: FilePath) -> None:
        self._path = path
        self._name = repr(os.fspath(path))
        with open(path, "rb") as file:
            start = file.read(32)
            self.data: Array = np.asarray(np.memmap(file, mode="r")) if start else np.empty(0, np.uint8)
        self.tensors: safetensors.Reader | None = None
        if start.startswith(_NPY):
            return
        # The length of a header, which is far below 2^32, and then JSON.
        if start[4:9] == b"\0\0\0\0{":
            self.tensors = safetensors.Reader(self.data, self._name)
            return
        for magic, why in _FOREIGN.items():
            if start.startswith(magic):
                raise self._unreadable(why)
        if len(start) <= 8:
            raise self._unreadable("it is empty or truncated; copy or download it again")
        raise self._unreadable("it is neither an .npy nor a safetensors file")

    def _unreadable(self, why: str) -> InvalidArgumentError:
        return InvalidArgumentError(f"{self._name}: {why}")

    def _npy(self) -> Array:
        try:
            array = np.lib.format.open_memmap(self._path, mode="r")
        except (ValueError, OverflowError, SyntaxError, tokenize.TokenError) as error:
            if "Python objects" in str(error):
                raise self._unreadable("it holds pickled Python objects; save it after astype(float)") from None
            raise self._unreadable(f"it is truncated or damaged ({error}); copy or download it again") from None
        if extra := self.data.size - array.offset - array.nbytes:
            raise self._unreadable(f"it has {extra} bytes after its array; save each array in its own file")
        return array

    def array(self, tensor: str | None = None) -> Array:
        if self.tensors is None and tensor is not None:
            raise self._unreadable("an .npy file holds one array, which has no name")
        return as_floats(self._npy() if self.tensors is None else self.tensors.tensor(tensor), self._name)


def load(path: FilePath, tensor: str | None = None) -> Array:
    """Maps an .npy file, or a tensor of a safetensors file, as an array that can be multiplied.

    The array may be larger than memory, unless it is big-endian or of integers, which are converted.
    """
    return MappedFile(path).array(tensor)
