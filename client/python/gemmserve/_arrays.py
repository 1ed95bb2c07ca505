"""Turns what users have into NumPy arrays of the four types that can be multiplied."""

import ctypes
from collections.abc import Iterator
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from gemmserve._errors import InvalidArgumentError

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

F16: DType = np.dtype(np.float16)
BF16: DType = np.dtype(ml_dtypes.bfloat16)
F32: DType = np.dtype(np.float32)
F64: DType = np.dtype(np.float64)
I64: DType = np.dtype(np.int64)
FLOATS = {"f16": F16, "bf16": BF16, "f32": F32, "f64": F64}
_FLOAT_SET = frozenset(FLOATS.values())

# From dlpack.h: kDLCPU and kDLCUDAHost; kDLUInt and kDLBfloat; and where a DLTensor has the code of its type.
_HOST_DEVICES = (1, 3)
_UNSIGNED, _BFLOAT = 1, 4
_CODE_OFFSET = ctypes.sizeof(ctypes.c_void_p) + 12
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Exporter:
    """Hands a tensor to NumPy, which has no bfloat16, with that type marked as unsigned integers."""

    def __init__(self, tensor: Any) -> None:
        self._capsule = tensor.__dlpack__()
        code = ctypes.c_uint8.from_address(_capsule_pointer(self._capsule, b"dltensor") + _CODE_OFFSET)
        self.is_bfloat = code.value == _BFLOAT
        if self.is_bfloat:
            code.value = _UNSIGNED

    def __dlpack__(self, **_: Any) -> Any:
        return self._capsule


def _from_dlpack(tensor: Any, name: str) -> Array:
    if tensor.__dlpack_device__()[0] not in _HOST_DEVICES:
        raise InvalidArgumentError(f"{name} is in a device's memory; copy it to the host first, as with .cpu()")
    try:
        exporter = _Exporter(tensor.detach() if getattr(tensor, "requires_grad", False) else tensor)
        array: Array = np.from_dlpack(exporter)
    except (BufferError, RuntimeError) as error:
        raise InvalidArgumentError(f"{name} cannot be read through DLPack: {error}") from error
    return array.view(BF16) if exporter.is_bfloat else array


def as_array(value: Any, name: str) -> Array:
    """An array of any type, in the host's byte order. Copies only to swap bytes."""
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        if getattr(value, "_mask", None) is not None and np.ma.is_masked(value):
            raise InvalidArgumentError(f"{name} has masked elements; say what they stand for with .filled()")
        try:
            array = np.asarray(value)
        except ValueError as error:
            raise InvalidArgumentError(f"{name} is not an array: {error}") from error
    else:
        array = _from_dlpack(value, name)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _from_integers(array: Array, name: str) -> Array:
    floats = array.astype(F64)
    if array.itemsize == F64.itemsize:
        with np.errstate(invalid="ignore"):
            inexact = (floats >= float(np.iinfo(array.dtype).max)) | (floats.astype(array.dtype) != array)
        if inexact.any():
            raise InvalidArgumentError(
                f"{name} has the integer {array[inexact].flat[0]}, which f64 cannot hold exactly; "
                "round it with astype(float)"
            )
    return floats


def as_floats(value: Any, name: str) -> Array:
    """An array that can be multiplied. Integers and booleans become f64, if that is exact."""
    if type(value) is np.ndarray and value.dtype in _FLOAT_SET:
        return value
    array = as_array(value, name)
    if array.dtype in _FLOAT_SET:
        return array
    if array.dtype.kind in "biu":
        return _from_integers(array, name)
    if array.dtype.kind == "c":
        raise InvalidArgumentError(f"{name} is a complex array; multiply its .real and .imag parts separately")
    if array.dtype.kind in "OSU" and array.ndim == 0:
        raise InvalidArgumentError(f"{name} is a {type(value).__name__}, not a dense array or a pathlib.Path")
    if array.dtype.names:
        raise InvalidArgumentError(f"{name} is a structured array; pass one of its fields")
    if array.dtype == "V2":
        raise InvalidArgumentError(
            f"{name} has elements of 2 untyped bytes, which is how NumPy saves bfloat16; "
            "pass numpy.load(path).view(ml_dtypes.bfloat16)"
        )
    raise InvalidArgumentError(f"{name} has the type {array.dtype}; convert it with astype(numpy.float32)")


def float_type(value: npt.DTypeLike, name: str) -> DType:
    """Takes what numpy.dtype takes, and gemmctl's f16, bf16, f32 and f64."""
    try:
        dtype = FLOATS[value] if isinstance(value, str) and value in FLOATS else np.dtype(value)
        if dtype in _FLOAT_SET:
            return dtype
    except TypeError:
        pass
    raise InvalidArgumentError(f"{name} is {value!r}, and must be float16, bfloat16, float32 or float64")


def promote(first: DType, *others: DType) -> DType:
    """The narrowest type that holds the values of all."""
    if all(other == first for other in others):
        return first
    return F64 if F64 in (first, *others) else F32


def bytes_of(array: Array) -> memoryview:
    """The elements in C's order. Copies only if they are not in it."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def slices(array: Array, most_bytes: int) -> Iterator[Array]:
    """Parts of `array` that follow each other in C's order, so that no more than one need be copied at a time."""
    if array.nbytes <= most_bytes:
        yield array
    elif array[:1].nbytes > most_bytes:
        for part in array:
            yield from slices(part, most_bytes)
    else:
        step = most_bytes // array[:1].nbytes
        yield from (array[first : first + step] for first in range(0, len(array), step))
