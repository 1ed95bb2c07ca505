"""All that follows from a product's shapes, types and options. Programs repeat those, so plans are kept."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from gemmserve import _pb as pb
from gemmserve import _wire as wire
from gemmserve._arrays import F64, I64, DType, Shape, promote
from gemmserve._errors import InvalidArgumentError
from gemmserve._info import ACTIVATIONS, PRECISIONS, PRIORITIES
from gemmserve._queries import Options, Settings
from gemmserve._shapes import Blocks, Shapes

T = TypeVar("T")

# The operands and the result of one request, together.
BLOCK_BYTES = 2 << 20
_ORDERS = {"C": pb.ORDER_UNSPECIFIED, "F": pb.ORDER_COLUMN_MAJOR}


class Source(NamedTuple):
    """An operand without its elements. A model is described as if it were one matrix."""

    shape: Shape
    dtype: DType
    stored: str = ""
    version: int = 0
    first: int | None = None
    """The first matrix, if only some of a stored stack are used."""
    top_k: int = 0
    """A model's own."""


# A layer's b, c and bias, and what it does.
Step = tuple[Source, Source | None, Source | None, Settings]


class LayerPlan(NamedTuple):
    head: bytes
    """The Layer, without what is sent or held."""
    b: Source
    use: tuple[bool, DType, pb.Precision]
    """Whether b is transposed, and the type and precision to hold it for."""
    holds: bool
    """Whether an array as b is sent once, ahead of the blocks."""


def option(choices: Mapping[Any, T], value: object, name: str) -> T:
    if value not in choices:
        raise InvalidArgumentError(f"{name} is {value!r}, and must be one of {', '.join(map(repr, choices))}")
    return choices[value]


def _stored(source: Source | None) -> pb.Operand | None:
    return pb.Operand(stored=source.stored, version=source.version) if source and source.stored else None


def _layer_head(step: Step, transposed: bool, width: int) -> bytes:
    b, _, bias, settings = step
    if bias is not None and bias.shape not in ((width,), (1, width), (width, 1)):
        raise InvalidArgumentError(f"bias is {bias.shape}, and must have a value for each of the {width} columns")
    return pb.Layer(
        b=_stored(b),
        transpose_b=transposed and bool(b.stored),
        alpha=None if settings.alpha == 1 else settings.alpha,
        beta=settings.beta,
        bias=_stored(bias),
        activation=option(ACTIVATIONS, settings.activation, "activation"),
        normalize=settings.normalize,
    ).SerializeToString()


def _check_model_input(a: Source, transpose_a: bool, model: Source) -> None:
    cols = a.shape[-2:-1] if transpose_a and len(a.shape) > 1 else a.shape[-1:]
    if cols != model.shape[:1]:
        raise InvalidArgumentError(
            f"a is {a.shape}{' transposed' * transpose_a}, but model {model.stored!r} takes {model.shape[0]} columns"
        )


class Plan:
    def __init__(self, a_shape: Shape, a_type: DType, steps: tuple[Step, ...], options: Options, scale: int) -> None:
        """Blocks have `scale` times the usual size."""
        first = steps[0][0]
        if options.is_model:
            _check_model_input(Source(a_shape, a_type), options.transpose_a, first)
        layers = [(b.shape, settings.transpose_b, c.shape if c else None) for b, c, _, settings in steps]
        self.shapes = shapes = Shapes(a_shape, options.transpose_a, layers)
        self.transposes_a = options.transpose_a and len(a_shape) > 1
        self.a_stacks = (*shapes.a_lead, shapes.rows, shapes.k)

        # What each layer's A must be held for: FP32 sums would waste an f64 c, bias or result.
        dtype, hold_types = a_type, []
        for b, c, bias, _ in steps:
            added = [source.dtype for source in (c, bias) if source is not None]
            hold_types.append(F64 if F64 in added else dtype)
            dtype = promote(dtype, b.dtype, *added)
        if options.out_dtype is not None:
            dtype = options.out_dtype
            hold_types[-1] = F64 if dtype == F64 else hold_types[-1]

        k = options.top_k or first.top_k
        if k and len(steps[-1][0].shape) == 1:
            raise InvalidArgumentError("top-k needs a matrix as b, since a vector gives each row one value")
        cols = min(k, shapes.widths[-1]) if k else shapes.widths[-1]
        self.result_shape = (*shapes.result[:-1], cols) if k else shapes.result
        self.result_stacks = (*shapes.lead, shapes.rows, cols)
        self.result_types = (dtype, I64) if k else (dtype,)
        order = option(_ORDERS, options.out_order, "out_order")
        self.by_columns = order == pb.ORDER_COLUMN_MAJOR
        if k and self.by_columns:
            raise InvalidArgumentError('the results of top-k are row-major; leave out out_order="F"')

        precision = option(PRECISIONS, options.precision, "precision")
        self.head = pb.MultiplyRequest(
            output_type=None if options.out_dtype is None else wire.TYPES[dtype],
            output_order=order,
            precision=precision,
            priority=option(PRIORITIES, options.priority, "priority"),
            model=pb.FileVersion(name=first.stored, version=first.version) if options.is_model else None,
            top_k=min(options.top_k, max(1, cols)),
        ).SerializeToString()

        row_bytes = shapes.k * a_type.itemsize + cols * sum(kind.itemsize for kind in self.result_types)
        row_bytes += sum(n * step[1].dtype.itemsize for n, step in zip(shapes.widths, steps, strict=True) if step[1])
        b_bytes = [0 if b.stored else math.prod(b.shape[-2:]) * b.dtype.itemsize for b, *_ in steps]
        stacked = sum(size for size, lead in zip(b_bytes, shapes.b_leads, strict=True) if lead[-1] > 1)
        self.blocks = Blocks(shapes, row_bytes, stacked, scale * BLOCK_BYTES)
        self.bytes = math.prod(shapes.lead) * (shapes.rows * row_bytes + stacked) + sum(b_bytes)

        self.layers: list[LayerPlan] = []
        for i, step in enumerate(() if options.is_model else steps):
            transposed = step[3].transpose_b and len(step[0].shape) > 1
            # A small b travels with each block, and a larger one only if no other block needs it.
            once = self.blocks.count == 1 or (self.blocks.row_blocks == 1 and shapes.b_leads[i] == shapes.lead)
            holds = b_bytes[i] * len(steps) > (4 * BLOCK_BYTES if once else BLOCK_BYTES // 8)
            head = _layer_head(step, transposed, shapes.widths[i])
            self.layers.append(LayerPlan(head, step[0], (transposed, hold_types[i], precision), holds))


plan_for = lru_cache(4096)(Plan)
