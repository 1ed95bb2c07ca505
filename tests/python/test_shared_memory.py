import os

import numpy as np
import pytest

import gemmserve
from gemmserve import _wire
from support import Server, assert_same, eventually, ints


def shared(client, array):
    copy = client.shared_empty(array.shape, array.dtype)
    copy[...] = array
    return copy


@pytest.mark.parametrize("size", [100, 2 << 20])
def test_no_message_carries_shared_arrays(client, block_bytes, monkeypatch, size):
    block_bytes(size)
    a, b, c = shared(client, ints(3, 50, 6)), ints(3, 6, 7), shared(client, ints(3, 50, 7))
    out = client.shared_empty((4, 50, 7), np.float32)[1:]
    client.put("b", b)
    monkeypatch.setattr(_wire, "matrix", None)
    monkeypatch.setattr(_wire, "payloads", lambda _: (None, None))
    assert_same(client.multiply(a, "b", c=c, out=out), a @ b + c)


def test_any_view_of_shared_memory_works(sync, block_bytes):
    block_bytes(300)
    a, b = shared(sync, ints(30, 30)), ints(30, 30)
    for view in (a.T, a[::2], a[3], np.broadcast_to(a, (2, 30, 30))):
        assert_same(sync.multiply(view, b), view @ b)
    expected = a @ b + a
    assert_same(sync.multiply(a, b, c=a, out=a), expected)


def test_memory_goes_with_the_last_array(sync, server):
    def mappings():
        with open(f"/proc/{server.process.pid}/maps") as maps:
            return maps.read().count("/dev/shm/gemmserve-")

    eventually(lambda: mappings() == 0)
    view = sync.shared_empty(100, np.float32)[10:]
    assert mappings() == 1
    del view
    eventually(lambda: mappings() == 0)


def test_arrays_outlive_their_server(connect, tmp_path):
    with Server(tmp_path, "--shared-memory") as server, connect(server.address) as client:
        a, b, out = shared(client, ints(3, 4)), ints(4, 5), client.shared_empty((3, 5), np.float32)
        server.stop()
        server.start()
        with pytest.warns(RuntimeWarning, match="shared_empty"):
            assert_same(client.multiply(a, b, out=out), a @ b)


def test_it_is_off_by_default(tmp_path, monkeypatch):
    monkeypatch.setattr("secrets.token_hex", lambda _: f"test-{os.getpid()}")
    with Server(tmp_path) as server, gemmserve.Client(server.address) as client:
        with pytest.raises(gemmserve.FailedPreconditionError, match="--shared-memory"):
            client.shared_empty(4, np.float32)
        assert not os.path.exists(f"/dev/shm/gemmserve-test-{os.getpid()}")
