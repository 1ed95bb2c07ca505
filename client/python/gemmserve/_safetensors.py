"""The safetensors format, without copies of the data and with bfloat16."""

import json
import math
from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np

from gemmserve._arrays import BF16, Array, DType
from gemmserve._errors import InvalidArgumentError, NotFoundError

TYPES: dict[str, DType] = {
    "BOOL": np.dtype(bool),
    "BF16": BF16,
    "F8_E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "F8_E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "C64": np.dtype(np.complex64),
    **{f"F{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}
_NAMES = {dtype: name for name, dtype in TYPES.items()}
_METADATA = "__metadata__"
_MOST_HEADER_BYTES = 16 << 20
_MOST_LISTED = 5


def choose(names: Mapping[str, Any], wanted: str | None, file: str) -> str:
    """The name of the tensor `wanted`, or of the only one."""
    if wanted is None and len(names) == 1:
        return next(iter(names))
    if wanted is not None and wanted in names:
        return wanted
    listed = ", ".join(map(repr, sorted(names)[:_MOST_LISTED])) + (" and others" if len(names) > _MOST_LISTED else "")
    if not names:
        raise NotFoundError(f"{file} holds no tensors")
    if wanted is None:
        raise InvalidArgumentError(f"{file} holds {len(names)} tensors; name one of {listed}")
    raise NotFoundError(f"{file} has no tensor {wanted!r}; it has {listed}")


def _is_sizes(value: Any) -> bool:
    return isinstance(value, list) and all(type(size) is int and 0 <= size < 1 << 62 for size in value)


class Reader:
    """The tensors in `data`, which is a whole file as bytes. `name` is the file's in messages."""

    def __init__(self, data: Array, name: str) -> None:
        self._name = name
        start = 8 + int.from_bytes(data[:8].tobytes(), "little")
        if start > 8 + _MOST_HEADER_BYTES:
            raise self._damaged(f"its header has {start - 8} bytes, and the limit is {_MOST_HEADER_BYTES}")
        if start > data.size:
            raise self._damaged("it is truncated within its header; copy or download it again")
        try:
            self.entries: dict[str, Any] = dict(json.loads(data[8:start].tobytes().decode()))
        except (ValueError, TypeError, RecursionError):
            raise self._damaged("its header is not valid JSON") from None
        self.entries.pop(_METADATA, None)
        self._data = data[start:]
        for tensor, entry in self.entries.items():
            self._check_entry(tensor, entry)
        end = 0
        for first, last in sorted(entry["data_offsets"] for entry in self.entries.values()):
            if first != end or last < first:
                raise self._damaged("its tensors overlap or leave a gap")
            end = last
        if end > self._data.size:
            raise self._damaged(
                f"it is truncated: it has {data.size} of {start + end} bytes; copy or download it again"
            )
        if end < self._data.size:
            raise self._damaged(f"it has {self._data.size - end} bytes after its last tensor")

    def _damaged(self, why: str) -> InvalidArgumentError:
        return InvalidArgumentError(f"{self._name}: {why}")

    def _check_entry(self, tensor: str, entry: Any) -> None:
        match entry:
            case {"dtype": str(kind), "shape": shape, "data_offsets": [first, last]} if _is_sizes(shape) and _is_sizes(
                [first, last]
            ):
                if kind not in TYPES or math.prod(shape) * TYPES[kind].itemsize == last - first:
                    return
        raise self._damaged(f"the type, shape and offsets of its tensor {tensor!r} are missing or disagree")

    def tensor(self, name: str | None) -> Array:
        name = choose(self.entries, name, self._name)
        entry = self.entries[name]
        if entry["dtype"] not in TYPES:
            raise self._damaged(f"its tensor {name!r} has the type {entry['dtype']!r}, which NumPy lacks")
        return self._data[slice(*entry["data_offsets"])].view(TYPES[entry["dtype"]]).reshape(entry["shape"])


def encode(tensors: Mapping[str, Array], metadata: Mapping[str, str]) -> list[Array]:
    """The arrays whose bytes, each in C's order, make a file."""
    header: dict[str, Any] = {_METADATA: dict(metadata)} if metadata else {}
    offset = 0
    # Widest first, which aligns every tensor.
    ordered = sorted(tensors.items(), key=lambda item: -item[1].itemsize)
    for name, array in ordered:
        if not isinstance(name, str) or name == _METADATA:
            raise InvalidArgumentError(f"{name!r} cannot be the name of a tensor")
        if array.dtype not in _NAMES:
            raise InvalidArgumentError(f"tensor {name!r} has the type {array.dtype}, which safetensors lacks")
        offsets = [offset, offset := offset + array.nbytes]
        header[name] = {"dtype": _NAMES[array.dtype], "shape": array.shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return [np.frombuffer(len(text).to_bytes(8, "little") + text, np.uint8), *(array for _, array in ordered)]
