"""The products of the survey: every feature, in sizes drawn from a seed, and what NumPy makes of each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpy.typing as npt

from gemmserve._arrays import FLOATS

Array = npt.NDArray[Any]


def _gelu_tanh(x: Array) -> Any:
    return x / 2 * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


ACTIVATIONS: dict[str, Callable[[Array], Any]] = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": _gelu_tanh,  # NumPy has no erf, and the two differ by less than the check allows.
    "gelu-tanh": _gelu_tanh,
    "silu": lambda x: x / (1 + np.exp(-x)),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
}


@dataclass
class Case:
    name: str
    a: Array
    bs: list[Array]
    """One for each layer."""
    options: dict[str, Any] = field(default_factory=dict)
    """As Client.multiply takes them. They apply to every layer."""
    top_k: int = 0
    inline: bool = False
    """Whether B travels with each call."""
    cold: bool = False
    """Whether each call is the first to use its stored B."""
    secure: bool = False
    """Whether it goes over TLS, with a token."""

    def peer(self, step: int = 1) -> Callable[[], Array]:
        """The same work in NumPy, for every `step`th row, on operands that already have the type of the sums."""
        wide = np.float64 if self.a.itemsize == 8 else np.float32
        a = (self.a.T if self.options.get("transpose_a") else self.a)[..., ::step, :].astype(wide)
        bs = [(b.T if self.options.get("transpose_b") else b).astype(wide) for b in self.bs]
        addends = [self.options[name].astype(wide) for name in ("c", "bias") if name in self.options]

        def work() -> Array:
            x: Array = a
            for b in bs:
                x = x @ b
                for addend in addends:
                    x += addend[::step] if addend.ndim == 2 else addend
                if "activation" in self.options:
                    x = ACTIVATIONS[self.options["activation"]](x)
                if self.options.get("normalize"):
                    x /= np.linalg.norm(x, axis=-1, keepdims=True)
            if not self.top_k:
                return x
            best = np.take_along_axis(x, np.argpartition(x, -self.top_k)[:, -self.top_k :], -1)
            return np.take_along_axis(best, np.argsort(-best), -1)

        return work

    def check(self, result: Array) -> None:
        step = max(1, result.shape[-2] // 7)
        expected = self.peer(step)()
        tolerance = 0.02 * np.abs(expected).max()
        np.testing.assert_allclose(result[..., ::step, :].astype(expected.dtype), expected, atol=tolerance)


def cases(random: np.random.Generator, rows: int, side: int) -> Iterator[Case]:
    """Each size is between half and all of `rows` or `side`."""

    def about(size: int) -> int:
        return int(random.integers(size // 2, size)) + 1

    m, n, k = about(rows), about(side), about(side)

    def normal(kind: str, *shape: int, depth: int = 1) -> Array:
        return np.asarray(random.standard_normal(shape, np.float32) / np.float32(depth**0.5), FLOATS[kind])

    def pair(kind: str) -> tuple[Array, list[Array]]:
        return normal(kind, m, k), [normal(kind, k, n, depth=k)]

    for kind in FLOATS:
        yield Case(kind, *pair(kind))
    a, (b,) = pair("f16")
    yield Case("f16, TLS and a token", a, [b], secure=True)
    yield Case("f16, cold weights", a, [b], cold=True)
    yield Case("f16, B transposed", a, [b.T.copy()], {"transpose_b": True})
    yield Case("f16, B inline", a, [b], inline=True)
    yield Case("f16, B inline, A transposed", a.T.copy(), [b], {"transpose_a": True}, inline=True)
    yield Case("f16, B inline, with C", a, [b], {"c": normal("f16", m, n)}, inline=True)
    for activation in ACTIVATIONS:
        yield Case(f"f16, bias and {activation}", a, [b], {"bias": normal("f16", n), "activation": activation})
    yield Case("f16, normalised", a, [b], {"normalize": True})
    layers = [b, normal("f16", n, n, depth=n), normal("f16", n, k, depth=n)]
    yield Case("f16, a model of 3 layers", a, layers, {"activation": "relu"})

    a, (b,) = pair("f32")
    yield Case("f32, precision=fast", a, [b], {"precision": "fast"})
    tiny = a.copy()
    tiny[:, ::16] *= 1e-20
    yield Case("f32, rows with a full range", tiny, [b])

    depth = about(64 * rows + 64 * side)
    yield Case("f32, huge K", normal("f32", 2, depth), [normal("f32", depth, 3, depth=depth)])
    count = about(8 * rows)
    yield Case(
        "f32, a stack of small products", normal("f32", count, 9, 21), [normal("f32", count, 21, 13)], inline=True
    )

    width = about(side // 16)
    queries, corpus = normal("f16", about(rows // 4 + 2), width), normal("f16", width, about(128 * side))
    for top_k in (10, about(2 * side)):
        yield Case(f"f16, top-{top_k}", queries, [corpus], top_k=top_k)
