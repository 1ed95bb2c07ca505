"""Small calls on stored weights, remembered by their arguments, so that a repeat costs little more than gRPC does."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from gemmserve import _wire as wire
from gemmserve._arrays import DType, Shape
from gemmserve._queries import Stored, TopK

MOST_SHORTCUTS = 4096
_IMMUTABLE = (str, int, float, type(None), type, np.dtype, np.number, Stored)


class Shortcut(NamedTuple):
    prefix: bytes
    """The request, up to the elements of A in C's order. It names the version of each file."""
    shape: Shape
    types: tuple[DType, ...]

    def result(self, payloads: wire.Payloads) -> Any:
        values = np.ndarray(self.shape, self.types[0], payloads[0]).copy()
        if len(self.types) == 1:
            return values
        return TopK(values, np.ndarray(self.shape, self.types[1], payloads[1]).copy())


Shortcuts = dict[Hashable, Shortcut]


def finder(build: Callable[..., Any]) -> Callable[..., tuple[Hashable, Any, Shortcut | None]]:
    """Makes a function that gives the key, the A and the shortcut for the arguments of a function of _queries.

    The key is None if such a call can have no shortcut.
    """
    at = build.__code__.co_varnames.index("a")

    def find(shortcuts: Shortcuts, args: tuple[Any, ...], options: dict[str, Any]) -> tuple[Hashable, Any, Any]:
        if len(args) <= at or type(a := args[at]) is not np.ndarray:
            return None, None, None
        if "timeout" in options:
            options = {**options, "timeout": None}
        key = (build, a.shape, a.dtype, args[:at], args[at + 1 :], *options.items())
        try:
            if (shortcut := shortcuts.get(key)) is not None:
                return key, a, shortcut
        except TypeError:  # Another operand is an array.
            return None, None, None
        others = (*args[:at], *args[at + 1 :], *options.values())
        return key if a.dtype in wire.TYPES and all(isinstance(x, _IMMUTABLE) for x in others) else None, a, None

    return find
