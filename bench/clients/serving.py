"""A server of a benchmark's own, on loopback."""

import os
import subprocess
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Server:
    address: str
    metrics: str
    pid: int
    start_seconds: float

    def busy_seconds(self) -> float:
        """For how long its device has had work."""
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.metrics) as page:
            return next(float(line.split()[-1]) for line in page if line.startswith(b"gemmserve_engine_busy_seconds"))

    def usage(self) -> tuple[float, float]:
        """Its CPU seconds so far, and the most MiB that it has had."""
        user, system = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        peak = Path(f"/proc/{self.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK"), int(peak) / 1024


@contextmanager
def serving(command: Sequence[str | Path], store: str | Path) -> Iterator[Server]:
    flags = ["--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0", "--store", store]
    start = time.perf_counter()
    with subprocess.Popen([*command, *flags], stderr=subprocess.PIPE, text=True) as process:
        try:
            log: list[str] = []
            while not log or "serving on " not in log[-1]:
                log.append(process.stderr.readline() if process.stderr else "")
                if not log[-1]:
                    raise SystemExit("".join(log))
            metrics = next(line for line in log if "metrics on " in line)
            yield Server(log[-1].split()[-1], metrics.split()[-1], process.pid, time.perf_counter() - start)
        finally:
            process.terminate()
