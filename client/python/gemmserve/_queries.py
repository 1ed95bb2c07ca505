"""The products that can be asked for. Each function here is a method of both clients."""

import operator
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy.typing as npt

from gemmserve._arrays import Array, DType, as_floats, float_type
from gemmserve._connection import expiry_of
from gemmserve._errors import InvalidArgumentError
from gemmserve._files import load
from gemmserve._loans import Held

T = TypeVar("T", covariant=True)


class _DLPack(Protocol):
    def __dlpack__(self) -> Any: ...


class Stored(NamedTuple):
    """A stored tensor, "NAME/TENSOR" or "NAME", where the name alone would not say enough."""

    name: str
    version: int = 0
    """If not 0, the call raises VersionError unless the file has this version."""
    matrices: range | None = None
    """Consecutive matrices of a stack, whose leading dimensions count as one."""


class TopK(NamedTuple):
    values: Array
    indices: Array


ArrayLike: TypeAlias = npt.ArrayLike | _DLPack | os.PathLike[str]
Operand: TypeAlias = ArrayLike | str | Stored | Held
Activation: TypeAlias = Literal["relu", "gelu", "gelu-tanh", "silu", "sigmoid", "tanh"]
Precision: TypeAlias = Literal["exact", "fast"]
Priority: TypeAlias = Literal["low", "normal", "high"]
Order: TypeAlias = Literal["C", "F"]


@dataclass(slots=True)
class Layer:
    """activation(alpha * x @ b + beta * c + bias), with each row then divided by its length if `normalize`."""

    b: Operand
    _: KW_ONLY
    transpose_b: bool = False
    alpha: float = 1
    c: ArrayLike | None = None
    beta: float | None = None
    """The default is 1 with a `c`."""
    bias: ArrayLike | str | Stored | None = None
    activation: Activation | None = None
    normalize: bool = False


class Settings(NamedTuple):
    """What a layer does besides naming its operands."""

    transpose_b: bool
    alpha: float
    beta: float
    activation: str | None
    normalize: bool


class Stage(NamedTuple):
    """A layer whose operands have been converted."""

    b: Array | str | Stored | Held
    c: Array | None
    bias: Array | str | Stored | None
    settings: Settings


class Options(NamedTuple):
    transpose_a: bool
    out_dtype: DType | None
    precision: str
    priority: str
    top_k: int
    is_model: bool
    out_order: str


class Query(NamedTuple, Generic[T]):
    """A product whose result is a T."""

    a: Array
    stages: list[Stage]
    options: Options
    out: Sequence[Array] | None
    expiry: float


def as_operand(value: Any, name: str) -> Array:
    return load(value) if hasattr(value, "__fspath__") else as_floats(value, name)


def _stage(
    b: Operand,
    transpose_b: bool = False,
    alpha: float = 1,
    c: ArrayLike | None = None,
    beta: float | None = None,
    bias: ArrayLike | str | Stored | None = None,
    activation: Activation | None = None,
    normalize: bool = False,
) -> Stage:
    if beta is None:
        beta = 0 if c is None else 1
    elif beta != 0 and c is None:
        raise InvalidArgumentError(f"beta is {beta}, but there is no c")
    return Stage(
        b if isinstance(b, (str, Stored, Held)) else as_operand(b, "b"),
        None if beta == 0 else as_operand(c, "c"),
        bias if bias is None or isinstance(bias, (str, Stored)) else as_operand(bias, "bias"),
        Settings(bool(transpose_b), float(alpha), float(beta), activation, bool(normalize)),
    )


def stage_of(layer: Layer) -> Stage:
    if not isinstance(layer, Layer):
        raise InvalidArgumentError(f"a layer must be a gemmserve.Layer, not a {type(layer).__name__}")
    return _stage(
        layer.b, layer.transpose_b, layer.alpha, layer.c, layer.beta, layer.bias, layer.activation, layer.normalize
    )


def _query(
    a: ArrayLike,
    stages: list[Stage],
    transpose_a: bool,
    out_dtype: npt.DTypeLike | None,
    precision: Precision,
    priority: Priority,
    out: Array | tuple[Array, Array] | None,
    timeout: float | None,
    k: int | None = None,
    is_model: bool = False,
    out_order: Order = "C",
) -> Query[Any]:
    if k is not None and operator.index(k) < 1:
        raise InvalidArgumentError(f"the k of top-k is {k}, and must be at least 1")
    outs = out if out is None or isinstance(out, tuple) else (out,)
    if outs and out_order != "C":
        raise InvalidArgumentError("out has an order of its own; leave out out_order")
    if out_dtype is None and outs:
        out_dtype = getattr(outs[0], "dtype", None)
    dtype = None if out_dtype is None else float_type(out_dtype, "the type of the result")
    options = Options(bool(transpose_a), dtype, precision, priority, 0 if k is None else int(k), is_model, out_order)
    return Query(as_operand(a, "a"), stages, options, outs, expiry_of(timeout))


def multiply(
    a: ArrayLike,
    b: Operand,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1,
    c: ArrayLike | None = None,
    beta: float | None = None,
    bias: ArrayLike | str | Stored | None = None,
    activation: Activation | None = None,
    normalize: bool = False,
    out_dtype: npt.DTypeLike | None = None,
    precision: Precision = "exact",
    priority: Priority = "normal",
    out_order: Order = "C",
    out: Array | None = None,
    timeout: float | None = None,
) -> Query[Array]:
    """activation(alpha * a @ b + beta * c + bias), with the shapes of numpy.matmul.

    `b` and `bias` are arrays, or the names of stored tensors. `beta` is 1 if there is a `c`. `normalize` divides each
    row by its length. The result has the narrowest type that holds the operands' values, or `out_dtype`. With
    `out_order="F"`, its matrices are column-major.
    """
    stage = _stage(b, transpose_b, alpha, c, beta, bias, activation, normalize)
    return _query(a, [stage], transpose_a, out_dtype, precision, priority, out, timeout, out_order=out_order)


def top_k(
    a: ArrayLike,
    b: Operand,
    k: int,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1,
    c: ArrayLike | None = None,
    beta: float | None = None,
    bias: ArrayLike | str | Stored | None = None,
    activation: Activation | None = None,
    normalize: bool = False,
    out_dtype: npt.DTypeLike | None = None,
    precision: Precision = "exact",
    priority: Priority = "normal",
    out: tuple[Array, Array] | None = None,
    timeout: float | None = None,
) -> Query[TopK]:
    """The `k` largest values of each row of what `multiply` gives, largest first, and their columns."""
    stage = _stage(b, transpose_b, alpha, c, beta, bias, activation, normalize)
    return _query(a, [stage], transpose_a, out_dtype, precision, priority, out, timeout, operator.index(k))


def run(
    model: str | Stored | Sequence[Layer],
    a: ArrayLike,
    *,
    top_k: int | None = None,
    transpose_a: bool = False,
    out_dtype: npt.DTypeLike | None = None,
    precision: Precision = "exact",
    priority: Priority = "normal",
    out_order: Order = "C",
    out: Array | tuple[Array, Array] | None = None,
    timeout: float | None = None,
) -> Query[Any]:
    """Takes `a` through a stored model, or through a list of layers, without the intermediates leaving the device.

    Gives an array, or a TopK if there is a `top_k` here or in the model.
    """
    if isinstance(model, (str, Stored)):
        stages, is_model = [_stage(model)], True
    else:
        stages, is_model = list(map(stage_of, model)), False
    if not stages:
        raise InvalidArgumentError("there are no layers")
    return _query(a, stages, transpose_a, out_dtype, precision, priority, out, timeout, top_k, is_model, out_order)
