"""One try at a query: its plan with its arrays, which gives requests and takes replies. Does no I/O of its own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gemmserve import _pb as pb
from gemmserve import _wire as wire
from gemmserve._arrays import Array
from gemmserve._connection import Connection, Deadline
from gemmserve._errors import Error, InvalidArgumentError
from gemmserve._loans import Held, Region, region_of
from gemmserve._plan import Plan, Source, plan_for
from gemmserve._queries import Query, Stored, TopK
from gemmserve._shapes import Block
from gemmserve._shortcuts import Shortcut
from gemmserve._store import Store

# A block in shared memory costs no message, so it is limited only by what a server without a GPU can stage.
_SHARED_SCALE = 8


def _check_out(out: Sequence[Array], plan: Plan) -> None:
    if len(out) != len(plan.result_types):
        raise InvalidArgumentError("out must be a pair of arrays for top-k, and one array otherwise")
    for array, dtype in zip(out, plan.result_types, strict=True):
        fits = isinstance(array, np.ndarray) and array.shape == plan.result_shape and array.dtype == dtype
        if not fits or not array.flags.writeable:
            raise InvalidArgumentError(f"out must be a writable NumPy array of {dtype} {plan.result_shape}")


class Product:
    """Blocks are None where the product is a single one."""

    def __init__(self, query: Query[Any], store: Store, connection: Connection, deadline: Deadline | None) -> None:
        self._query, self._connection = query, connection
        a, stages, options, out, _ = query

        def describe(operand: Array | str | Stored | Held) -> Source:
            if isinstance(operand, (str, Stored)):
                return store.source(operand, options.is_model, deadline)
            array = operand.array if isinstance(operand, Held) else operand
            return Source(array.shape, array.dtype)

        steps = tuple(
            [
                (describe(b), None if c is None else describe(c), None if bias is None else describe(bias), settings)
                for b, c, bias, settings in stages
            ]
        )
        in_place = bool(out) and all(isinstance(x, np.ndarray) and region_of(x, connection) for x in (a, *(out or ())))
        self.plan = plan = plan_for(a.shape, a.dtype, steps, options, _SHARED_SCALE if in_place else 1)
        self._a = (a.swapaxes(-1, -2) if plan.transposes_a else a).reshape(plan.a_stacks)
        if plan.by_columns:
            *lead, rows, cols = plan.result_stacks
            self._results = [np.empty((*lead, cols, rows), plan.result_types[0]).swapaxes(-1, -2)]
        elif out is None:
            self._results = [np.empty(plan.result_stacks, dtype) for dtype in plan.result_types]
        else:
            _check_out(out, plan)
            self._results = [self._target(array) for array in out]

        # For each layer: b, unless it is stored; and c.
        self.bs: list[Array | Held | None] = []
        self._cs: list[Array | None] = []
        shapes = plan.shapes
        for i, layer in enumerate(plan.layers):
            b, c, _, _ = stages[i]
            if isinstance(b, np.ndarray) and layer.holds:
                b = Held(connection, b)
            elif isinstance(b, np.ndarray):
                depth = shapes.widths[i - 1] if i else shapes.k
                b = (b.swapaxes(-1, -2) if layer.use[0] else b).reshape(*shapes.b_leads[i], depth, shapes.widths[i])
            self.bs.append(None if isinstance(b, (str, Stored)) else b)
            if c is not None and (c_shape := shapes.c_shapes[i]) is not None:
                c = np.broadcast_to(c.reshape(c_shape), (*c_shape[:-2], shapes.m, shapes.widths[i]))
                c = c.reshape(*shapes.c_leads[i], shapes.rows, shapes.widths[i])
            self._cs.append(c)

    def _target(self, out: Array) -> Array:
        """Where the blocks of `out` go. A block that is sent again must find its operands as they were."""
        operands = [self._query.a, *(x for stage in self._query.stages for x in stage[:3])]
        arrays = [x.array if isinstance(x, Held) else x for x in operands if isinstance(x, (np.ndarray, Held))]
        if out.flags.c_contiguous and not any(np.may_share_memory(out, array) for array in arrays):
            return np.asarray(out).reshape(self.plan.result_stacks)
        return np.empty(self.plan.result_stacks, out.dtype)

    def _locate(self, array: Array, regions: dict[str, Region]) -> pb.SharedLocation | None:
        region = region_of(array, self._connection)
        location = None if region is None else region.locate(array)
        if region is not None and location is not None:
            regions[location.region] = region
        return location

    def _matrix(self, stacks: Array, block: Block | None, regions: dict[str, Region]) -> wire.Parts:
        stack = stacks if block is None else block.rows_of(stacks)
        if region_of(stack, self._connection) is not None:
            layout, view = wire.arrange(stack)
            if location := self._locate(view, regions):
                return [layout, pb.Matrix(shared=location).SerializeToString()]
        return wire.matrix(stack)

    def _layer(self, i: int, block: Block | None, held: str, regions: dict[str, Region]) -> wire.Parts:
        layer, b, c, bias = self.plan.layers[i], self.bs[i], self._cs[i], self._query.stages[i].bias
        parts: wire.Parts = [layer.head]
        lead = self.plan.shapes.b_leads[i]
        if isinstance(b, np.ndarray):
            matrix = wire.matrix(b if block is None else block.matrices_of(b))
            parts += wire.field(pb.Layer.B_FIELD_NUMBER, wire.field(pb.Operand.MATRIX_FIELD_NUMBER, matrix))
        elif held or lead != (1,) or layer.b.first is not None:
            chosen = range(lead[0]) if block is None else block.range_of(lead)
            matrices = pb.Range(first=(layer.b.first or 0) + chosen.start, count=len(chosen))
            parts.append(pb.Layer(b=pb.Operand(held=held or None, range=matrices)).SerializeToString())
        if c is not None:
            parts += wire.field(pb.Layer.C_FIELD_NUMBER, self._matrix(c, block, regions))
        if isinstance(bias, np.ndarray):
            matrix = wire.matrix(bias.reshape(1, 1, bias.size))
            parts += wire.field(pb.Layer.BIAS_FIELD_NUMBER, wire.field(pb.Operand.MATRIX_FIELD_NUMBER, matrix))
        return wire.field(pb.MultiplyRequest.LAYERS_FIELD_NUMBER, parts)

    def request(self, block: Block | None, held: Sequence[str] = ()) -> "Request":
        """`held` is empty, or has for each layer the name of its held b, or ""."""
        regions: dict[str, Region] = {}
        parts: wire.Parts = [self.plan.head]
        for i in range(len(self.bs)):
            parts += self._layer(i, block, held[i] if held else "", regions)
        rows = [x if block is None else block.rows_of(x) for x in self._results]
        targets: list[Array | None] = [x.swapaxes(-1, -2) if self.plan.by_columns else x for x in rows]
        if self._query.out is not None and not self.plan.by_columns:
            for i, name in enumerate(("output_shared", "indices_shared")[: len(rows)]):
                if location := self._locate(rows[i], regions):
                    shared: dict[str, Any] = {name: location}
                    parts.append(pb.MultiplyRequest(**shared).SerializeToString())
                    targets[i] = None
        parts += wire.field(pb.MultiplyRequest.A_FIELD_NUMBER, self._matrix(self._a, block, regions))
        return Request(b"".join(parts), targets, regions)

    def shortcut(self, request: "Request") -> Shortcut | None:
        """For other calls like this one, which is one block, if its only array is A."""
        a, stages, _, out, _ = self._query
        plain = out is None and a.flags.c_contiguous and not self.plan.transposes_a and self.plan.result_shape
        if (
            not plain
            or self.plan.by_columns
            or any(isinstance(operand, np.ndarray) for stage in stages for operand in stage[:3])
        ):
            return None
        prefix = request.message[: len(request.message) - a.nbytes]
        return Shortcut(prefix, self.plan.result_shape, self.plan.result_types)

    def result(self) -> Any:
        shape, out = self.plan.result_shape, self._query.out
        results = [result.reshape(shape) for result in self._results]
        if out is not None:
            for array, result in zip(out, results, strict=True):
                if not np.may_share_memory(array, result):
                    array[...] = result
            results = list(out)
        if len(results) == 2:
            return TopK(*results)
        return results[0] if shape or out is not None else results[0][()]


class Request:
    """A serialised MultiplyRequest, with where its reply goes and the regions that it names."""

    __slots__ = ("_targets", "message", "regions")

    def __init__(self, message: bytes, targets: list[Array | None], regions: dict[str, Region]) -> None:
        self.message, self._targets, self.regions = message, targets, regions

    def accept(self, payloads: wire.Payloads) -> None:
        for target, payload in zip(self._targets, payloads, strict=False):
            if target is None:
                continue
            if len(payload) != target.nbytes:
                raise Error(f"the server sent a result of {len(payload)} bytes, where {target.nbytes} were expected")
            target[...] = np.ndarray(target.shape, target.dtype, payload)
