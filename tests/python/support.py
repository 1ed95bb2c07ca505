"""Real servers, and arrays whose products are exact."""

import os
import re
import signal
import subprocess
import time
import urllib.request
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
SERVER = os.environ.get("GEMMSERVE_TEST_SERVER", ROOT / "bazel-bin/server/gemmserve")


class Server:
    """A server process on a free port, which keeps that port when it is started again."""

    def __init__(self, store, *flags, listen="127.0.0.1:0"):
        self.store, self.address, self._flags = Path(store), listen, flags
        self.start()

    def start(self):
        flags = ["--listen", self.address, "--metrics-listen", "127.0.0.1:0", "--staging-mib", "128", *self._flags]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("GEMMSERVE_")}
        self.process = subprocess.Popen(
            [SERVER, "--store", self.store, *flags], stderr=subprocess.PIPE, text=True, env=environment
        )
        log = ""
        for line in self.process.stderr:
            log += line
            if serving := re.search(r"serving on (\S+)", line):
                self.address, self._metrics = serving[1], re.search(r"metrics on (\S+)", log)[1]
                return
        raise AssertionError(f"the server did not start:\n{log}")

    def stop(self, how=signal.SIGTERM):
        if self.process.returncode is None:
            self.process.send_signal(how)
            _, log = self.process.communicate(timeout=60)
            assert self.process.returncode == (0 if how == signal.SIGTERM else -how), log

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def count(self, method, code="OK"):
        """How many calls of `method` it has answered so."""
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self._metrics) as page:
            lines = page.read().decode().splitlines()
        labels = (f'method="{method}"', f'code="{code}"')
        (line,) = (x for x in lines if x.startswith("gemmserve_requests_total") and all(y in x for y in labels))
        return int(float(line.split()[-1]))


_random = np.random.default_rng(0)


def reseed():
    _random.bit_generator.state = np.random.default_rng(0).bit_generator.state


def ints(*shape, dtype=np.float32):
    return _random.integers(-2, 3, shape, dtype=np.int8).astype(dtype)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def best(scores, k):
    """The reference for top-k: ties go to the lower index."""
    indices = np.argsort(-scores, axis=-1, kind="stable")[..., :k]
    return np.take_along_axis(scores, indices, axis=-1), indices


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
