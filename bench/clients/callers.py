"""Times one case through each interface. Each caller gives its last result, and the seconds of each call."""

import json
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import tritonclient.grpc as triton
from cases import Array, Case

import gemmserve
from gemmserve import _safetensors as safetensors

T = TypeVar("T")
Timed = tuple[Array, list[float]]
LEAST_CALLS = 4


def repeat(call: Callable[[str], T], names: Sequence[str], seconds: float) -> tuple[T, list[float]]:
    """Calls once with each of `names`, and goes on with a single one for `seconds`."""
    times: list[float] = []
    while True:
        start = time.perf_counter()
        result = call(names[len(times) % len(names)])
        times.append(time.perf_counter() - start)
        if len(times) >= LEAST_CALLS and (len(names) > 1 or sum(times[1:]) >= seconds):
            return result, times


def save(path: Path, tensors: dict[str, Array]) -> Path:
    with path.open("wb") as file:
        for array in safetensors.encode(tensors, {}):
            file.write(array.tobytes())
    return path


@dataclass
class Callers:
    """For one server. `names` are stored models that hold the case's layers."""

    programs: Path
    scratch: Path
    seconds: float
    address: str
    security: dict[str, Any]
    """tls_ca and token_file, or nothing."""

    def __post_init__(self) -> None:
        self.client = gemmserve.Client(self.address, **self.security)

    def gemmctl(self, *arguments: str | Path) -> None:
        flags = [f"--{name.replace('_', '-')}={path}" for name, path in self.security.items()]
        command = [self.programs / "client/cli/gemmctl", "--server", self.address, *flags, *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    def cpp(self, **job: Any) -> list[float]:
        job = {"address": self.address, "seconds": self.seconds, "least_calls": LEAST_CALLS, **self.security, **job}
        caller = self.programs / "bench/clients/cpp_caller"
        return list(json.loads(subprocess.check_output([caller], input=json.dumps(job, default=str), text=True)))

    def _options(self, case: Case) -> dict[str, Any]:
        """Those that a call passes, since no model holds them."""
        options = {name: value for name, value in case.options.items() if case.inline or name == "precision"}
        return options | ({"top_k": case.top_k} if case.top_k else {})

    def _files(self, case: Case) -> dict[str, Any]:
        arguments = {"a": case.a, **({"b": case.bs[0]} if case.inline else {}), **self._options(case)}
        return {
            name: save(self.scratch / f"{name}.safetensors", {name: value}) if isinstance(value, np.ndarray) else value
            for name, value in arguments.items()
        } | {"output": self.scratch / "d.safetensors"}

    def through_gemmctl(self, case: Case, names: Sequence[str]) -> Timed:
        files = self._files(case)
        operands = [files.pop(name) for name in ("a", "b") if name in files]
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in files.items()]
        flags += [f"--indices={self.scratch}/indices.npy"] if case.top_k else []

        def call(name: str) -> None:
            self.gemmctl(*(["multiply"] if case.inline else ["run", name]), *operands, *flags)

        _, times = repeat(call, names, self.seconds)
        return np.array(gemmserve.load(files["output"])), times

    def through_cpp(self, case: Case, names: Sequence[str]) -> Timed:
        files = self._files(case)
        times = self.cpp(verb="multiply" if case.inline else "run", names=names, **files)
        return np.array(gemmserve.load(files["output"])), times

    def through_python(self, case: Case, names: Sequence[str]) -> Timed:
        options = self._options(case)

        def call(name: str) -> Any:
            if case.inline:
                return self.client.multiply(case.a, case.bs[0], **options)
            result = self.client.run(name, case.a, **options)
            return result[0] if case.top_k else result

        return repeat(call, names, self.seconds)

    def through_tritonclient(self, case: Case, names: Sequence[str]) -> Timed:
        options = self._options(case)
        arrays = {"A": case.a, **({"B": case.bs[0]} if case.inline else {})}
        arrays |= {"C": options.pop("c")} if "c" in options else {}
        kind = "BF16" if case.a.dtype.name == "bfloat16" else f"FP{8 * case.a.itemsize}"
        tls = {"ssl": True, "root_certificates": self.security["tls_ca"]} if self.security else {}
        headers = {"authorization": f"Bearer {self.security['token_file'].read_text()}"} if self.security else None
        with triton.InferenceServerClient(self.address, **tls) as client:

            def call(name: str) -> Any:
                inputs = [
                    triton.InferInput(key, list(x.shape), kind).set_data_from_numpy(x) for key, x in arrays.items()
                ]
                reply = client.infer("gemm" if case.inline else name, inputs, parameters=options, headers=headers)
                return reply.as_numpy("D")

            return repeat(call, names, self.seconds)
