"""What the chart relies on: under load, clients follow a name whose addresses change as a headless Service's do."""

import contextlib
import json
import re
import signal
import sys
import urllib.request

import pytest
from dnslib import QTYPE, RR, A
from dnslib.server import DNSLogger, DNSServer
from rig import PATIENCE_SECONDS, Daemon, Gemmserve, free_ports

# Reports as `gemmctl bench --json` does. A failed call raises.
PYTHON_LOAD = """
import json, signal, sys, time
import gemmserve, numpy as np

signals, results, end = [], [], time.monotonic() + float(sys.argv[2])
signal.signal(signal.SIGINT, lambda *_: signals.append(1))
w = np.arange(64, dtype=np.float32).reshape(8, 8)
with gemmserve.Client(sys.argv[1]) as client:
    client.put("w", w)
    while not signals and time.monotonic() < end:
        results.append(np.array_equal(client.multiply(w, "w"), w @ w))
print(json.dumps({"succeeded": sum(results), "wrong": results.count(False), "failed": 0}))
"""
BENCH = ("bench", "--transport", "client", "-n", 8, "-k", 4096, "--in-flight", 16, "--json")
LOADS = {
    "gemmctl": lambda address: ("gemmctl", "--server", address, *BENCH, "--seconds", PATIENCE_SECONDS),
    "python": lambda address: (sys.executable, "-c", PYTHON_LOAD, address, PATIENCE_SECONDS),
}


class Service(contextlib.ExitStack):
    """Real servers on one port of several loopback addresses, over one store, and a DNS server that lists them."""

    def __init__(self, directory):
        super().__init__()
        self.directory = directory
        self.pods = {}
        (self.port,) = free_ports(1)
        dns = DNSServer(self, "127.0.0.1", 0, logger=DNSLogger(logf=lambda _: None))
        dns.start_thread()
        self.callback(dns.stop)
        self.address = f"dns://127.0.0.1:{dns.server.server_address[1]}/gemmserve.test.:{self.port}"

    def resolve(self, request, _):
        reply = request.reply()
        if request.q.qtype == QTYPE.A:
            reply.add_answer(*(RR(request.q.qname, rdata=A(ip)) for ip in list(self.pods)))
        return reply

    def add(self, ip):
        env = {
            "GEMMSERVE_STORE": str(self.directory / "store"),
            "GEMMSERVE_STAGING_MIB": "64",
            "GEMMSERVE_CONNECTION_AGE_SECONDS": "2",
        }
        pod = self.enter_context(Gemmserve(self.directory / ip, env, f"{ip}:{self.port}"))
        assert pod.passes_probe()
        assert batches(pod) == 0
        self.pods[ip] = pod
        return pod

    def remove(self, ip):
        pod = self.pods.pop(ip)
        pod.process.terminate()
        assert pod.process.wait(PATIENCE_SECONDS) == 0


def batches(pod):
    with urllib.request.urlopen(f"http://{pod.metrics}/metrics") as response:
        return float(re.search(r"^gemmserve_batch_rows_count (.*)", response.read().decode(), re.MULTILINE)[1])


@pytest.mark.parametrize("client", LOADS)
def test_new_pods_get_load_and_a_rollout_fails_no_call(client, tmp_path):
    with Service(tmp_path) as service:
        first, second = service.add("127.0.0.2"), service.add("127.0.0.3")
        with Daemon(tmp_path / "load", *LOADS[client](service.address)) as load:
            # By then the client has opened all its channels, each of which looks the name up when it is first used.
            load.until(lambda: min(batches(first), batches(second)) > 300)

            # No pod has stopped, so only the age of its connections can make the client look again.
            third = service.add("127.0.0.4")
            load.until(lambda: batches(third))

            # The client is not given time to find the last pod before all that it knows are gone.
            last = service.add("127.0.0.5")
            for ip in ("127.0.0.2", "127.0.0.3", "127.0.0.4"):
                service.remove(ip)
            before = batches(last)
            load.until(lambda: batches(last) > before + 100)

            load.process.send_signal(signal.SIGINT)
            assert load.process.wait(PATIENCE_SECONDS) == 0, load.log.read_text()
        report = json.loads(load.log.read_text().splitlines()[-1])
        assert report["succeeded"] > 0
        assert report["wrong"] == report["failed"] == 0
