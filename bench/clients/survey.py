"""Times every feature through every interface, on sizes drawn from a new seed, and checks each result.

Times are medians of single calls, in ms. On a GPU each stands beside its floor, and on the CPU engine beside NumPy.
"""

import argparse
import os
import secrets
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from callers import LEAST_CALLS, Callers, repeat, save
from cases import Case, cases
from serving import Server, serving

import gemmserve

INTERFACES = [Callers.through_gemmctl, Callers.through_cpp, Callers.through_python, Callers.through_tritonclient]
# An H100's: for sums of f16 and bf16, of f32 as three of those, and of f64.
PEAK_FLOPS = {2: 794e12, 4: 794e12 / 3, 8: 62e12}
MEMORY_BYTES_PER_SECOND = 3e12


def median(times: list[float]) -> float:
    """The first call connects, and loads the weights."""
    return statistics.median(times[1:])


def median_of_calls(call: Callable[[], object], seconds: float) -> float:
    return median(repeat(lambda _: call(), [""], seconds)[1])


def print_row(*cells: str | float | None) -> None:
    texts = (f"{1e3 * x:.{2 if x < 0.01 else 0}f}" if isinstance(x, float) else x or "" for x in cells)
    print("|", " | ".join(texts), "|", flush=True)


def floor(case: Case, result_bytes: int, link: float) -> float:
    """The longest of the bytes over the link, the arithmetic, and reading the weights."""
    weights = sum(b.nbytes for b in case.bs)
    sent = case.a.nbytes + result_bytes + (weights if case.inline or case.cold else 0)
    sent += case.options["c"].nbytes if "c" in case.options else 0
    rows = case.a.shape[-1 if case.options.get("transpose_a") else -2]
    flops = 2 * rows * sum(b.size for b in case.bs)
    return float(max(sent / link, flops / PEAK_FLOPS[case.a.itemsize], weights / MEMORY_BYTES_PER_SECOND))


def time_case(case: Case, callers: Callers, server: Server, link: float | None) -> None:
    held = {name: value for name, value in case.options.items() if name != "precision"}
    medians: list[float] = []
    busy = 0.0
    for interface in INTERFACES:
        names = [f"{interface.__name__}-{i}" for i in range(LEAST_CALLS)] if case.cold else ["model"]
        for name in names if not case.inline and (case.cold or not medians) else []:
            callers.client.put_model(name, [gemmserve.Layer(b, **held) for b in case.bs])
        before = server.busy_seconds()
        result, times = interface(callers, case, names)
        if interface is Callers.through_cpp:
            busy = (server.busy_seconds() - before) / len(times)
        case.check(result)
        medians.append(median(times))
    if link is None:
        reference = median_of_calls(case.peer(), callers.seconds)
    else:
        reference = floor(case, result.nbytes + (8 * result.size if case.top_k else 0), link)
    depth = case.bs[0].shape[-1 if case.options.get("transpose_b") else -2]
    shape = (*result.shape[:-1], case.bs[0].size // depth if case.top_k else result.shape[-1], depth)
    print_row(case.name, " x ".join(map(str, shape)), *medians, busy, reference)


def time_store(callers: Callers, random: np.random.Generator, size: int) -> None:
    """Beside each is what Python takes to write the same file durably, or to read it."""
    client, timed = callers.client, partial(median_of_calls, seconds=callers.seconds)

    def write(data: bytes) -> None:
        with (callers.scratch / "copy").open("wb") as file:
            file.write(data)
            os.fsync(file.fileno())

    def time_file(what: str, tensors: dict[str, np.typing.NDArray[np.float32]]) -> None:
        path, copy = save(callers.scratch / "w.safetensors", tensors), callers.scratch / "got.safetensors"
        data = path.read_bytes()
        puts = [timed(lambda: callers.gemmctl("put", "w", path)), median(callers.cpp(verb="put", names=["w"], a=path))]
        print_row(
            "Upload", what, *puts, timed(lambda: client.put("w", tensors)), None, None, timed(lambda: write(data))
        )
        gets = [timed(lambda: callers.gemmctl("get", "w", "-o", copy))]
        gets.append(median(callers.cpp(verb="get", names=["w"], output=copy)))
        assert gemmserve.load(copy, "0").tobytes() == tensors["0"].tobytes()
        print_row("Download", what, *gets, timed(lambda: client.get_all("w")), None, None, timed(path.read_bytes))

    for count in (int(random.integers(size // 2, size)) // scale for scale in (1000, 1)):
        time_file(f"{4 * count / 1e6:.1f} MB", {"0": random.random(count, np.float32)})
    time_file("10,000 tensors", {str(i): random.random((3, 5), np.float32) for i in range(10_000)})


def time_many_files(command: list[str | Path], callers: Callers, empty_seconds: float) -> None:
    store = callers.scratch / "many"
    store.mkdir()
    for i in range(10_000):
        save(store / f"{i}.safetensors", {"w": np.full((3, 5), i, np.float32)})
    start = time.perf_counter()
    assert all(path.read_bytes() for path in store.iterdir())
    reading = time.perf_counter() - start
    with serving(command, store) as server:
        print_row("Start-up, beside an empty store's", "10,000 files", *[None] * 4, server.start_seconds, empty_seconds)
        many = Callers(callers.programs, callers.scratch, 0, server.address, {})
        files, times = repeat(lambda _: many.client.list_files(), [""], 0)
        assert len(files) == 10_000
        lists = [repeat(lambda _: many.gemmctl("ls"), [""], 0)[1], many.cpp(verb="list", names=[""]), times]
        print_row("List", "10,000 files", *map(median, lists), None, None, reading)


def make_secrets(scratch: Path) -> tuple[Path, Path, Path]:
    cert, key, token = (scratch / name for name in ("cert.pem", "key.pem", "token"))
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=survey -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    token.write_text(secrets.token_hex())
    return cert, key, token


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help='run only cases with this in their names, or "store"')
    parser.add_argument("--programs", type=Path, default=Path("bazel-bin"), help="bazel-bin, or the GPU bundle")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(1 << 32))
    parser.add_argument("--seconds", type=float, default=0.1, help="the least time for each figure")
    parser.add_argument("--link-gbps", type=float, default=12, help="for the floor: echo's GB/s in row S4")
    flags = parser.parse_args()
    random = np.random.default_rng(flags.seed)
    command: list[str | Path] = [flags.programs / "server/gemmserve", "--device", flags.device]

    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        cert, key, token = make_secrets(scratch)
        guarded = [*command, "--tls-cert", cert, "--tls-key", key, "--token-file", token]
        with serving(guarded, scratch / "secure") as secure, serving(command, scratch / "plain") as plain:
            clear = Callers(flags.programs, scratch, flags.seconds, plain.address, {})
            tls = Callers(flags.programs, scratch, flags.seconds, secure.address, {"tls_ca": cert, "token_file": token})
            info = clear.client.info()
            on_gpu = info.device != "cpu"
            trip = median_of_calls(clear.client.is_healthy, flags.seconds)
            print(f"{info.device} ({info.device_name}), seed {flags.seed}. A health check takes {1e3 * trip:.2f} ms.\n")
            print_row(
                "Case", "Size", "gemmctl", "C++", "Python", "tritonclient", "Device", "Floor" if on_gpu else "NumPy"
            )
            print("|---|---|--:|--:|--:|--:|--:|--:|")
            for rows, side in ((8, 1024), (4096, 4096) if on_gpu else (2048, 1536)):
                for case in cases(random, rows, side):
                    if flags.only in case.name:
                        target = (tls, secure) if case.secure else (clear, plain)
                        time_case(case, *target, 1e9 * flags.link_gbps if on_gpu else None)
            if flags.only in "store":
                time_store(clear, random, 64 << 20)
                time_many_files(command, clear, plain.start_seconds)


if __name__ == "__main__":
    main()
