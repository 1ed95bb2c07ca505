"""Three servers over one store, and servers that go away."""

import asyncio
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import numpy as np
import pytest

import gemmserve
from support import Server, assert_same, eventually, ints


@pytest.fixture
def replicas(tmp_path, request):
    with ExitStack() as stack:
        yield [stack.enter_context(Server(tmp_path, *getattr(request, "param", ()))) for _ in range(3)]


def address_of(replicas):
    return "ipv4:" + ",".join(server.address for server in replicas)


@pytest.mark.parametrize("rows", [1, 400], ids=["calls", "blocks"])
def test_load_is_spread_evenly(connect, replicas, block_bytes, rows):
    block_bytes(64)
    a, b = ints(rows, 4), ints(4, 4)

    def load():
        before = np.array([server.count("Multiply") for server in replicas])
        for _ in range(400 // rows):
            assert_same(client.multiply(a, "w"), a @ b)
        return np.array([server.count("Multiply") for server in replicas]) - before

    with connect(address_of(replicas)) as client:
        client.put("w", b)
        load()  # Connects.
        counts = load()
    assert np.abs(counts / counts.mean() - 1).max() <= 0.1, counts


def test_new_weights_are_usable_at_once_everywhere(connect, replicas, block_bytes):
    block_bytes(200)
    a = ints(60, 4)
    with connect(address_of(replicas)) as client:
        for _ in range(20):
            b = ints(4, 4)
            client.put("w", b)
            assert_same(client.multiply(a, "w"), a @ b)
            for row in a[:3]:
                assert_same(client.multiply(row, "w"), row @ b)


def test_a_held_b_is_found_among_replicas(connect, replicas):
    a, b = ints(3000, 300), ints(300, 300)
    with connect(address_of(replicas)) as client:
        assert_same(client.multiply(a, b), a @ b)
    assert sum(server.count("HoldOperand") for server in replicas) == 1
    assert sum(server.count("Multiply", "NOT_FOUND") for server in replicas) == 0


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["rolling restart", "kill -9"])
@pytest.mark.parametrize("replicas", [("--connection-age-seconds", "1")], indirect=True, ids=["connections age"])
def test_no_call_fails_while_replicas_restart(replicas, how):
    small, large, b = ints(2, 300), ints(2000, 300), ints(300, 300)
    address, done = address_of(replicas), threading.Event()

    async def gather():
        async with gemmserve.AsyncClient(address) as other:
            return await asyncio.gather(*(other.multiply(small, "w") for _ in range(50)))

    with gemmserve.Client(address) as client, client.hold(b) as held, ThreadPoolExecutor(7) as pool:
        client.put("w", b)
        works = [
            (lambda: [client.multiply(small, "w")], small @ b),
            (lambda: [client.multiply(small, held)], small @ b),
            (lambda: [client.multiply(large, "w")], large @ b),
            (lambda: [client.multiply(large, b)], large @ b),
            (lambda: client.multiply_many([(small, "w")] * 50), small @ b),
            (lambda: asyncio.run(gather()), small @ b),
            (lambda: [client.get(client.put("copy", b).name)], b),
        ]
        counts = np.zeros(len(works))

        def repeat(i):
            while not done.is_set():
                for result in works[i][0]():
                    assert_same(result, works[i][1])
                counts[i] += 1

        def all_progress():
            before = counts.copy()
            eventually(lambda: (counts > before + 1).all() or any(worker.done() for worker in workers))

        workers = [pool.submit(repeat, i) for i in range(len(works))]
        try:
            for server in replicas:
                all_progress()
                server.stop(how)
                all_progress()
                server.start()
            all_progress()
        finally:
            done.set()
        for worker in workers:
            worker.result()


def test_a_lone_server_is_waited_for(connect, tmp_path):
    a, b = ints(3000, 300), ints(300, 300)
    with Server(tmp_path) as server, connect(server.address) as client, client.hold(b) as held:
        assert_same(client.multiply(a, held), a @ b)
        server.stop(signal.SIGKILL)
        assert not client.is_healthy()
        restart = threading.Timer(0.3, server.start)
        restart.start()
        try:
            assert_same(client.multiply(a, held), a @ b)
        finally:
            restart.join()


def test_a_server_that_never_answered_is_not_waited_for(connect, tmp_path):
    with connect(f"unix:{tmp_path}/none", retry_time=3600) as client:
        with pytest.raises(gemmserve.UnavailableError, match=r"no gemmserve answers at 'unix:.*check that it runs"):
            client.multiply([1], [1])
        assert not client.is_healthy()


def test_timeouts_end_calls_to_a_frozen_server(connect, tmp_path):
    a = ints(2, 2)
    with Server(tmp_path) as server, connect(server.address) as client:
        client.put("known", a)
        client.multiply(a, "known")
        server.process.send_signal(signal.SIGSTOP)
        os.waitpid(server.process.pid, os.WUNTRACED)  # Its threads stop some time after the signal.
        try:
            for b in (a, "w", "known", client.hold(a)):
                with pytest.raises(gemmserve.DeadlineError, match="timeout="):
                    client.multiply(a, b, timeout=0.2)
            with pytest.raises(TimeoutError):
                client.put("w", a, timeout=0.2)
        finally:
            server.process.send_signal(signal.SIGCONT)
        assert_same(client.multiply(a, a, timeout=60), a @ a)


@pytest.fixture
def busy(server):
    """Stands before `server`, and refuses as many calls of Multiply as `refusals` has items."""
    refusals = []

    def multiply(request, context):
        if refusals:
            refusals.pop()
            context.set_trailing_metadata([("grpc-retry-pushback-ms", "5")])
            context.abort(grpc.StatusCode.UNAVAILABLE, "busy")
        return channel.unary_unary("/gemmserve.v1.GemmService/Multiply")(request)

    methods = {"Multiply": grpc.unary_unary_rpc_method_handler(multiply)}
    with grpc.insecure_channel(server.address) as channel, ThreadPoolExecutor(1) as pool:
        front = grpc.server(pool, [grpc.method_handlers_generic_handler("gemmserve.v1.GemmService", methods)])
        port = front.add_insecure_port("127.0.0.1:0")
        front.start()
        yield f"127.0.0.1:{port}", refusals
        front.stop(None).wait()


@pytest.mark.parametrize("rows", [1, 50_000])
def test_calls_of_any_size_wait_for_a_busy_server(connect, busy, rows):
    (address, refusals), a, b = busy, ints(rows, 16), ints(16, 16)
    with connect(address) as client, connect(address, retry_time=0.1) as impatient:
        client.multiply(b, b)
        impatient.multiply(b, b)
        refusals += range(20)
        assert_same(client.multiply(a, b), a @ b)
        assert not refusals
        refusals += range(100_000)
        with pytest.raises(gemmserve.UnavailableError, match="busy"):
            impatient.multiply(a, b)
