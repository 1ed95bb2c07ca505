"""Times the Python client against tritonclient, and the inference protocol against the native call, on one server.

Every side's result is checked. The sides take turns, and each figure is a median.
"""

import argparse
import asyncio
import json
import secrets
import statistics
import subprocess
import time
from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np
import numpy.typing as npt
import tritonclient.grpc as triton
import tritonclient.grpc.aio as triton_aio

import gemmserve

Array = npt.NDArray[Any]
ROUNDS = 5
_random = np.random.default_rng(0)


def operand(rows: int, cols: int) -> Array:
    """Integers so small that products of them are exact."""
    return _random.integers(-1, 2, (rows, cols), dtype=np.int8).astype(np.float16)


def check(result: Array, a: Array, b: Array) -> None:
    rows = slice(None, None, max(1, len(a) // 16 - 1))
    np.testing.assert_array_equal(result[rows], a[rows].astype(np.float32) @ b.astype(np.float32))


def inputs(**arrays: Array) -> Callable[[], list[Any]]:
    """tritonclient at its best: its objects are made once, and only their data is set for each call."""
    pairs = [(triton.InferInput(name, list(array.shape), "FP16"), array) for name, array in arrays.items()]
    return lambda: [tensor.set_data_from_numpy(array) for tensor, array in pairs]


def report(name: str, ours: float, theirs: float) -> None:
    print(f"| {name} | {ours * 1e3:.3f} | {theirs * 1e3:.3f} | {theirs / ours:.2f}x |", flush=True)


def race(name: str, sides: list[Callable[[], Array]], a: Array, b: Array, seconds: float) -> None:
    times: list[list[float]] = [[] for _ in sides]
    for side in sides:
        check(side(), a, b)
    for _ in range(ROUNDS):
        for side, taken in zip(sides, times, strict=True):
            end = time.perf_counter() + seconds / ROUNDS / len(sides)
            while (start := time.perf_counter()) < end:
                side()
                taken.append(time.perf_counter() - start)
    report(name, *map(statistics.median, times))


async def race_async(address: str, model: str, a: Array, b: Array, tasks: int, seconds: float) -> None:
    async def repeat(side: Callable[[], Awaitable[Array]], end: float) -> int:
        calls = 0
        while time.perf_counter() < end:
            await side()
            calls += 1
        return calls

    async with gemmserve.AsyncClient(address) as ours, triton_aio.InferenceServerClient(address) as theirs:
        tensors = inputs(A=a)

        async def infer() -> Any:
            return (await theirs.infer(model, tensors())).as_numpy("D")

        sides: list[Callable[[], Awaitable[Array]]] = [lambda: ours.multiply(a, model), infer]
        times: list[list[float]] = [[], []]
        for side in sides:
            check(await side(), a, b)
        for _ in range(ROUNDS):
            for side, taken in zip(sides, times, strict=True):
                start = time.perf_counter()
                calls = await asyncio.gather(*(repeat(side, start + seconds / ROUNDS / 2) for _ in range(tasks)))
                taken.append((time.perf_counter() - start) / sum(calls))
    report(f"1 x {len(b)} x {len(b)}, asyncio, {tasks} in flight", *map(statistics.median, times))


def compare_clients(address: str, size: int, seconds: float) -> None:
    model = f"bench-{secrets.token_hex(4)}"
    print(
        "| f16, stored B unless stated | gemmserve, ms a call | tritonclient, ms a call | Speed-up |\n|---|--:|--:|--:|"
    )
    with gemmserve.Client(address) as ours, triton.InferenceServerClient(address) as theirs:

        def stored(a: Array, b: Array) -> None:
            tensors = inputs(A=a)
            sides = [lambda: ours.multiply(a, model), lambda: theirs.infer(model, tensors()).as_numpy("D")]
            race(f"{len(a)} x {len(b)} x {len(b)}", sides, a, b, seconds)

        try:
            for side in (768, size):
                row, b = operand(1, side), operand(side, side)
                ours.put(model, b)
                stored(row, b)
            for tasks in (1, 64):
                asyncio.run(race_async(address, model, row, b, tasks, seconds))
            a = operand(size, size)
            stored(a, b)
        finally:
            ours.delete(model)
        both = inputs(A=a, B=b)
        sides = [lambda: ours.multiply(a, b), lambda: theirs.infer("gemm", both()).as_numpy("D")]
        race(f"{size} x {size} x {size}, B sent", sides, a, b, seconds)


def compare_protocols(address: str, gemmctl: str, size: int, seconds: float) -> None:
    load = [gemmctl, "--server", address, "bench", "--json", "--in-flight", "256", "--seconds", str(seconds / 2)]
    rates: dict[str, list[float]] = {"unary": [], "inference": []}
    for _ in range(3):
        for transport, measured in rates.items():
            output = subprocess.check_output([*load, "-n", str(size), "-k", str(size), "--transport", transport])
            measured.append(json.loads(output)["requests_per_second"])
    native, inference = map(statistics.median, rates.values())
    print("\n| f16, from C++ | Multiply, calls/s | ModelInfer, calls/s | Ratio |\n|---|--:|--:|--:|")
    print(f"| 1 x {size} x {size}, 256 in flight | {native:,.0f} | {inference:,.0f} | {inference / native:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", default="127.0.0.1:50051", help="a running server, without a token or TLS")
    parser.add_argument("--gemmctl", default="bazel-bin/client/cli/gemmctl")
    parser.add_argument("--size", type=int, default=4096, help="the side of the large matrices")
    parser.add_argument("--seconds", type=float, default=2, help="about how long each row is timed")
    flags = parser.parse_args()
    compare_clients(flags.server, flags.size, flags.seconds)
    compare_protocols(flags.server, flags.gemmctl, flags.size, flags.seconds)


if __name__ == "__main__":
    main()
