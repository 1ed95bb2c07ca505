"""The shapes of numpy.matmul as the server's stacks of matrices, and their cutting into blocks."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gemmserve._arrays import Array, Shape
from gemmserve._errors import InvalidArgumentError


def _sides(shape: Shape, transposed: bool) -> tuple[int, int]:
    return (shape[-1], shape[-2]) if transposed else (shape[-2], shape[-1])


def _misfit(a: Shape, transpose_a: bool, b: Shape, transpose_b: bool, layer: int) -> InvalidArgumentError:
    m, k = _sides(a, transpose_a) if len(a) > 1 else (None, a[0])
    depth, n = _sides(b, transpose_b) if len(b) > 1 else (b[0], None)
    hint = ""
    if k == n:
        hint = f"; they would fit {'without transpose_b' if transpose_b else 'with transpose_b=True'}"
    elif m == depth and layer == 0:
        hint = f"; they would fit {'without transpose_a' if transpose_a else 'with transpose_a=True'}"
    left, right = ("a", "b") if layer == 0 else (f"the result of layers[{layer - 1}]", f"layers[{layer}].b")
    return InvalidArgumentError(
        f"cannot multiply {left} {a}{' transposed' * transpose_a} by {right} {b}{' transposed' * transpose_b}: "
        f"{k} columns do not match {depth} rows{hint}"
    )


def _join(leads: list[Shape]) -> list[Shape]:
    """Joins the last two dimensions while every operand has all of both, or one of both. The first is the result's."""
    while len(full := leads[0]) > 1 and all(lead[-2] * lead[-1] in (1, full[-2] * full[-1]) for lead in leads):
        leads = [(*lead[:-2], lead[-2] * lead[-1]) for lead in leads]
    return leads


class Block(NamedTuple):
    """What one request computes: some rows of some consecutive matrices."""

    outer: Shape
    matrices: slice
    rows: slice

    def _index(self, lead: Shape) -> tuple[Shape, slice]:
        outer = tuple(i if size > 1 else 0 for i, size in zip(self.outer, lead, strict=False))
        return outer, self.matrices if lead[-1] > 1 else slice(0, 1)

    def matrices_of(self, stacks: Array) -> Array:
        outer, matrices = self._index(stacks.shape[:-2])
        stack: Array = stacks[outer][matrices]
        return stack

    def rows_of(self, stacks: Array) -> Array:
        return self.matrices_of(stacks)[:, self.rows]

    def range_of(self, lead: Shape) -> range:
        """The numbers of its matrices, in an operand with those leading dimensions."""
        outer, matrices = self._index(lead)
        first = int(np.ravel_multi_index((*outer, matrices.start), lead))
        return range(first, first + min(matrices.stop, lead[-1]) - matrices.start)


class Shapes:
    """The sizes of a chain of products.

    Each operand is reshaped to its lead and the sides of its matrices. The last dimension of a lead is a stack, which
    the server can pair with the others; the client steps through those before it.
    """

    def __init__(self, a: Shape, transpose_a: bool, layers: Sequence[tuple[Shape, bool, Shape | None]]) -> None:
        """Each layer is the shape of its b, whether that is transposed, and the shape of its c."""
        if not a or not all(b for b, _, _ in layers):
            raise InvalidArgumentError("a scalar is not a matrix; to scale a product, pass alpha=")
        if any(len(b) == 1 for b, _, _ in layers[:-1]):
            raise InvalidArgumentError("only the last layer's b can be a vector")
        self.m, self.k = _sides(a, transpose_a) if len(a) > 1 else (1, a[0])
        rows = (self.m,) if len(a) > 1 else ()
        self.widths: list[int] = []
        # The shape of each c once it has a dimension for each of the result's, and for a vector's missing side.
        self.c_shapes: list[Shape | None] = []
        self.result, transposed, full, width = a, transpose_a, a[:-2], self.k
        for i, (b, transpose_b, c) in enumerate(layers):
            depth, n = _sides(b, transpose_b) if len(b) > 1 else (b[0], 1)
            if depth != width:
                raise _misfit(self.result, transposed, b, transpose_b, i)
            try:
                full = np.broadcast_shapes(full, b[:-2])
            except ValueError:
                raise InvalidArgumentError(
                    f"cannot multiply {self.result} by {b}: their leading dimensions do not broadcast"
                ) from None
            self.result, transposed, width = (*full, *rows, *((n,) if len(b) > 1 else ())), False, n
            self.widths.append(n)
            self.c_shapes.append(None if c is None else self._fit_c(c, len(full), len(a) > 1, len(b) > 1))

        given = [full, a[:-2], *(b[:-2] for b, _, _ in layers), *((c or ())[:-2] for c in self.c_shapes)]
        self.lead, self.a_lead, *others = _join([(1,) * (len(full) + 1 - len(lead)) + lead for lead in given])
        self.b_leads, self.c_leads = others[: len(layers)], others[len(layers) :]
        # Matrices that all meet the same weights are the rows of one.
        cs = [lead for lead, c in zip(self.c_leads, self.c_shapes, strict=True) if c is not None]
        self.rows = self.m
        if not transpose_a and all(lead == (1,) for lead in self.b_leads) and all(lead == self.lead for lead in cs):
            self.rows *= math.prod(self.lead)
            self.lead = self.a_lead = (1,)
            self.c_leads = self.b_leads

    def _fit_c(self, c: Shape, rank: int, has_rows: bool, has_cols: bool) -> Shape:
        padded = (1,) * (len(self.result) - len(c)) + c
        if len(padded) > len(self.result) or any(x not in (1, y) for x, y in zip(padded, self.result, strict=True)):
            raise InvalidArgumentError(f"c is {c}, which does not broadcast to the product's {self.result}")
        return (*padded[:rank], padded[rank] if has_rows else 1, padded[-1] if has_cols else 1)


class Blocks:
    """Cuts a result into requests of about `block_bytes`."""

    def __init__(self, shapes: Shapes, row_bytes: int, matrix_bytes: int, block_bytes: int) -> None:
        """Each row costs `row_bytes`, and each matrix of a stack `matrix_bytes` more."""
        self._rows = max(1, min(shapes.rows, block_bytes // max(1, row_bytes)))
        self.row_blocks = -(-shapes.rows // self._rows)
        self._matrices = max(1, block_bytes // max(1, shapes.rows * row_bytes + matrix_bytes))
        self._grid = (*shapes.lead[:-1], -(-shapes.lead[-1] // self._matrices), self.row_blocks)
        self.count = math.prod(self._grid) if math.prod(shapes.result) else 0

    def __getitem__(self, index: int) -> Block:
        *outer, run, rows = map(int, np.unravel_index(index, self._grid))
        matrices = slice(run * self._matrices, (run + 1) * self._matrices)
        return Block(tuple(outer), matrices, slice(rows * self._rows, (rows + 1) * self._rows))
