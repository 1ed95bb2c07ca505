"""Runs the commands of docs/examples.md, and compares their results with NumPy in FP64. Needs only NumPy."""

import argparse
import contextlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]

PAGE = Path(__file__).resolve().parent.parent / "docs/examples.md"


def require(condition: object, failure: str) -> None:
    if not condition:
        sys.exit(f"examples: {failure}")


@contextlib.contextmanager
def serving(command: str) -> Iterator[str]:
    """Runs a server on free ports, points gemmctl at it, and gives the URL of its metrics."""
    ports = {"GEMMSERVE_LISTEN": "127.0.0.1:0", "GEMMSERVE_METRICS_LISTEN": "127.0.0.1:0"}
    with subprocess.Popen(shlex.split(command), env=os.environ | ports, stderr=subprocess.PIPE, text=True) as server:
        try:
            log = ""
            for line in server.stderr or ():
                log += line
                if "serving on " in line:
                    break
            print(log, end="", flush=True)
            addresses = dict(re.findall(r"(metrics|serving) on (\S+)", log))
            require("serving" in addresses, "the server did not start")
            os.environ["GEMMSERVE_SERVER"] = addresses["serving"]
            yield addresses["metrics"]
        finally:
            server.terminate()
            server.communicate()


def run_page(checkpoint: Path | None) -> dict[str, float]:
    """Runs the page's commands in the current directory, and returns the last server's metrics."""
    with contextlib.ExitStack() as server:
        for block in re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL):
            if block.startswith("gemmserve "):
                server.close()
                url = server.enter_context(serving(block))
            elif block.startswith("hf download ") and checkpoint:
                Path("model.safetensors").symlink_to(checkpoint)
            else:
                subprocess.run(["bash", "-euo", "pipefail", "-c", block], check=True)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
            series = re.findall(r"^gemmserve_(\w+) (\S+)$", page.read().decode(), re.MULTILINE)
    return {name: float(value) for name, value in series}


def tensor(name: str) -> Matrix:
    """Reads the checkpoint without gemmserve's help."""
    with open("model.safetensors", "rb") as file:
        entry = json.loads(file.read(int.from_bytes(file.read(8), "little")))[name]
        start, end = entry["data_offsets"]
        file.seek(start, os.SEEK_CUR)
        values = np.frombuffer(file.read(end - start), {"F16": "<f2", "F32": "<f4"}[entry["dtype"]])
    return values.reshape(entry["shape"]).astype(np.float64)


def error_of(path: str, exact: Matrix) -> float:
    """The largest error in a result, relative to its row's largest value. Fails if its type does not explain that."""
    actual = np.load(path)
    require(actual.shape == exact.shape, f"{path} has the shape {actual.shape}, not {exact.shape}")
    error = float(np.max(np.abs(actual - exact) / np.abs(exact).max(axis=1, keepdims=True)))
    # In f16 the roundings of the results dominate, and in f32 those of the sums.
    limit = 2.0**-9 if actual.dtype == np.float16 else 2.0**-16
    require(error <= limit, f"{path} has a relative error of {error:.2e}, and the limit is {limit:.2e}")
    return error


def check_mlp(x: Matrix) -> str:
    h = x @ tensor("h.0.mlp.c_fc.weight") + tensor("h.0.mlp.c_fc.bias")
    h *= (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3))) / 2
    error = error_of("y.npy", h @ tensor("h.0.mlp.c_proj.weight") + tensor("h.0.mlp.c_proj.bias"))
    return f"MLP block: relative error {error:.1e}"


def check_head(x: Matrix) -> str:
    logits = x @ tensor("wte.weight").T
    best = -np.sort(-logits, axis=1)[:, :10]
    errors = []
    for scores, tokens in (("scores.npy", "tokens.npy"), ("head-scores.npy", "head-tokens.npy")):
        indices = np.load(tokens)
        require(indices.dtype == np.int64, f"{tokens} holds {indices.dtype}")
        require(all(len(set(row)) == 10 for row in indices), f"{tokens} repeats a token")
        # Tokens whose scores are closer than the error may come in either order.
        errors += [error_of(scores, best), error_of(scores, np.take_along_axis(logits, indices, axis=1))]
    return f"LM head: top 10 of {logits.shape[1]}, relative error {max(errors):.1e}"


def check_adapters(x: Matrix, metrics: dict[str, float]) -> str:
    error = max(error_of(f"results/{i}.npy", x @ np.load(f"adapters/{i}.npy")) for i in range(1000))
    loads, evictions = metrics["weight_loads_total"], metrics["weight_evictions_total"]
    counts = f"{loads:.0f} loads, {evictions:.0f} evictions"
    require(loads == 1000 and 880 <= evictions <= 920, f"the adapters took {counts}")
    require(metrics["weights_resident_bytes"] <= metrics["weights_budget_bytes"], "the budget was exceeded")
    return f"adapters: {counts}, relative error {error:.1e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the directory with server/gemmserve and client/cli/gemmctl")
    parser.add_argument("--checkpoint", type=Path, help="use this file, or one from slice.py, instead of a download")
    parser.add_argument("--device", default="auto", help="as for gemmserve")
    arguments = parser.parse_args()
    programs = arguments.programs.resolve()
    checkpoint = arguments.checkpoint and arguments.checkpoint.resolve(strict=True)
    for name in [name for name in os.environ if name.startswith("GEMMSERVE_")]:
        del os.environ[name]
    os.environ["GEMMSERVE_DEVICE"] = arguments.device
    os.environ["PATH"] = f"{programs / 'server'}:{programs / 'client/cli'}:{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        metrics = run_page(checkpoint)
        x = np.load("x.npy").astype(np.float64)
        print(check_mlp(x), check_head(x), check_adapters(x, metrics), "examples: all match", sep="\n")


if __name__ == "__main__":
    main()
