"""Programs and servers for the tests of deploy/. tools/deploy_check.sh puts them on PATH."""

import contextlib
import os
import re
import socket
import subprocess
import time
from pathlib import Path

import grpc
import yaml

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
MONITORING = DEPLOY / "helm/monitoring"
RULES = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"][0]["rules"]
DRAIN_SECONDS = int(re.search(r"kDrainTime = absl::Seconds\((\d+)\)", (ROOT / "server/server.h").read_text())[1])
PATIENCE_SECONDS = 180


def environment(extra=None):
    """Without the user's own settings, which could point a program at a real server or cluster."""
    theirs = ("GEMMSERVE_", "HELM_", "KUBE", "COMPOSE_", "DOCKER_", "ETCD_")
    return {name: value for name, value in os.environ.items() if not name.startswith(theirs)} | (extra or {})


def attempt(*command, env=None, input=None):
    words = [str(word) for word in command]
    return subprocess.run(
        words, env=environment(env), input=input, capture_output=True, text=True, timeout=PATIENCE_SECONDS
    )


def run(*command, **options):
    result = attempt(*command, **options)
    assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
    return result.stdout


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class Daemon(contextlib.AbstractContextManager):
    """A process that is killed when its `with` block ends."""

    def __init__(self, log, *command, env=None):
        self.log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [str(word) for word in command], env=environment(env), stdout=output, stderr=output
            )

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def until(self, condition):
        """The first true value of `condition()`. A refused connection counts as false."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            with contextlib.suppress(OSError):
                if value := condition():
                    return value
            assert self.process.poll() is None, self.log.read_text()[-3000:]
            assert time.monotonic() < deadline, self.log.read_text()[-3000:]
            time.sleep(0.1)

    def printed(self, pattern):
        return self.until(lambda: re.search(pattern, self.log.read_text()))[1]


class Gemmserve(Daemon):
    """The real server, as a container with the variables `env` would run it, but on loopback and the CPU."""

    def __init__(self, directory, env, listen="127.0.0.1:0"):
        directory.mkdir(exist_ok=True)
        self.health = f"127.0.0.1:{free_ports(1)[0]}"
        here = {
            "GEMMSERVE_DEVICE": "cpu",
            "GEMMSERVE_LISTEN": listen,
            "GEMMSERVE_METRICS_LISTEN": "127.0.0.1:0",
            "GEMMSERVE_HEALTH_LISTEN": self.health,
            "GEMMSERVE_STORE": env.get("GEMMSERVE_STORE", str(directory / "store")),
        }
        # The server ignores a variable that it does not know.
        assert set(env) <= set(re.findall(r"GEMMSERVE_\w+", run("gemmserve", "--help")))
        super().__init__(directory / "log", "gemmserve", env=env | here)

    @property
    def address(self):
        return self.printed(r"serving on (\S+)\n")

    @property
    def metrics(self):
        return self.printed(r"metrics on http://(\S+)/metrics")

    def ctl(self, *arguments):
        return attempt("gemmctl", "--server", self.address, *arguments)

    def passes_probe(self):
        """What kubelet asks: grpc.health.v1 in plaintext, with no token."""
        assert self.address
        with grpc.insecure_channel(self.health) as channel:
            return channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=PATIENCE_SECONDS) == b"\x08\x01"
