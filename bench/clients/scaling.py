"""Prints the server's time and memory for jobs of a usual size and of ten times that, each on a new server.

usage: tools/python.sh python bench/clients/scaling.py GEMMSERVE [SERVER_FLAGS]
"""

import sys
import tempfile
import time
from collections.abc import Callable

import numpy as np
import numpy.typing as npt
from serving import serving

import gemmserve

Job = Callable[[gemmserve.Client, int], Callable[[], object]]


def ones(*shape: int) -> npt.NDArray[np.float32]:
    return np.ones(shape, np.float32)


def rows(client: gemmserve.Client, count: int) -> Callable[[], object]:
    a = ones(count, 1024)
    client.put("w", ones(1024, 256))
    return lambda: client.multiply(a, "w")


def upload(client: gemmserve.Client, mebibytes: int) -> Callable[[], object]:
    w = ones(256 * mebibytes, 1024)
    return lambda: client.put("w", w)


def tensors(client: gemmserve.Client, count: int) -> Callable[[], object]:
    checkpoint = {f"layers.{i}.weight": ones(2, 2) for i in range(count)}
    return lambda: client.put("w", checkpoint)


def files(client: gemmserve.Client, count: int) -> Callable[[], object]:
    w = ones(16, 16)
    return lambda: [(client.put(str(i), w), client.multiply(w, str(i))) for i in range(count)]


def layers(client: gemmserve.Client, count: int) -> Callable[[], object]:
    a = ones(2048, 1024)
    client.put("w", ones(1024, 1024) / 1024)
    return lambda: client.run([gemmserve.Layer("w")] * count, a)


def top_k(client: gemmserve.Client, k: int) -> Callable[[], object]:
    random = np.random.default_rng(1)
    a = random.random((1024, 64), np.float32)
    client.put("w", random.random((64, 100_000), np.float32))
    return lambda: client.top_k(a, "w", k)


JOBS: list[tuple[str, Job, int]] = [
    ("Rows of 1024 f32", rows, 25_000),
    ("MiB in an upload", upload, 100),
    ("Tensors in a file", tensors, 10_000),
    ("Files stored and used", files, 300),
    ("Layers", layers, 6),
    ("k", top_k, 400),
]


def measure(command: list[str], job: Job, size: int) -> str:
    with (
        tempfile.TemporaryDirectory() as store,
        serving(command, store) as server,
        gemmserve.Client(server.address) as client,
    ):
        run = job(client, size)
        (cpu_before, memory_before), start = server.usage(), time.perf_counter()
        run()
        seconds, (cpu, memory) = time.perf_counter() - start, server.usage()
    return f"{seconds:.2f} | {cpu - cpu_before:.2f} | {memory - memory_before:.0f}"


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    print("| Job | Size | Seconds | Server's CPU seconds | MiB more at its peak |\n|---|--:|--:|--:|--:|")
    for name, job, usual in JOBS:
        for size in (usual, 10 * usual):
            print(f"| {name} | {size:,} | {measure(sys.argv[1:], job, size)} |", flush=True)


if __name__ == "__main__":
    main()
