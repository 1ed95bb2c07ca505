import os
import socket
import threading
import uuid
from contextlib import contextmanager, suppress

import numpy as np
import pytest
import tritonclient.grpc as grpcclient
from tritonclient.utils import InferenceServerException, shared_memory

from support import Server, assert_same, best, ints
from triton_support import tensors

SIZE = 1 << 16
OTHER_USER = 12345


class Memory:
    def __init__(self):
        self.key = f"/gemmserve-test-{uuid.uuid4()}"
        self.path = f"/dev/shm{self.key}"
        self.handle = shared_memory.create_shared_memory_region("memory", self.key, SIZE)


@pytest.fixture
def memory(triton):
    made = Memory()
    yield made
    triton.unregister_system_shared_memory()
    shared_memory.destroy_shared_memory_region(made.handle)


def shared_input(size=24, offset=0, region="in"):
    return [grpcclient.InferInput("A", [2, 3], "FP32").set_shared_memory(region, size, offset)]


def shared_output(name, size, offset=0, region="out"):
    output = grpcclient.InferRequestedOutput(name)
    output.set_shared_memory(region, size, offset)
    return output


def test_inputs_and_outputs(triton, sync, memory):
    a, w = ints(2, 3), ints(3, 7)
    sync.put("w", w)
    shared_memory.set_shared_memory_region(memory.handle, [a], 108)
    triton.register_system_shared_memory("in", memory.key, 100, 100)
    triton.register_system_shared_memory("out", memory.key, 1000, 32768)
    regions = triton.get_system_shared_memory_status().regions
    assert {name: (x.key, x.offset, x.byte_size) for name, x in regions.items()} == {
        "in": (memory.key, 100, 100),
        "out": (memory.key, 32768, 1000),
    }

    def read(dtype, shape, offset):
        return shared_memory.get_contents_as_numpy(memory.handle, dtype, shape, 32768 + offset).copy()

    result = triton.infer("w", shared_input(offset=8), outputs=[shared_output("D", 100, 16)])
    assert (result.get_output("D").shape, result.get_response().raw_output_contents) == ([2, 7], [b""])
    assert_same(read(np.float32, [2, 7], 16), a @ w)

    outputs = [shared_output("INDICES", 32), grpcclient.InferRequestedOutput("D")]
    result = triton.infer("gemm", shared_input(offset=8) + tensors(B=w), outputs=outputs, parameters={"top_k": 2})
    assert_same(result.as_numpy("D"), best(a @ w, 2)[0])
    assert_same(read(np.int64, [2, 2], 0), best(a @ w, 2)[1])

    triton.unregister_system_shared_memory("in")
    assert list(triton.get_system_shared_memory_status().regions) == ["out"]
    with pytest.raises(InferenceServerException, match='no shared memory region "in"'):
        triton.infer("w", shared_input())


def test_nothing_outside_a_region_is_touched(triton, sync, memory):
    sync.put("w", ints(3, 7))
    for size, offset in [(SIZE + 1, 0), (2, SIZE - 1), (2**64 - 1, 2), (2, 2**64 - 1), (0, 0)]:
        with pytest.raises(InferenceServerException, match="byte_size"):
            triton.register_system_shared_memory("in", memory.key, size, offset)
    triton.register_system_shared_memory("in", memory.key, 64)
    with pytest.raises(InferenceServerException, match="already registered"):
        triton.register_system_shared_memory("in", memory.key, 64)
    for inputs, outputs, parameters, message in [
        (shared_input(offset=44), None, {}, "outside the 64"),
        (shared_input(offset=2**63 - 1), None, {}, "outside the 64"),
        (shared_input(offset=-4), None, {}, "must be an integer from 0"),
        (shared_input(offset=1), None, {}, "within an element"),
        (shared_input(size=20), None, {}, "has 20 bytes"),
        (shared_input(), [shared_output("D", 52, region="in")], {}, "takes 56 bytes"),
        (shared_input(), [shared_output("D", 56, region="in")], {"out_dtype": "FP64"}, "takes 112 bytes"),
        (shared_input(), [shared_output("D", 56, 12, "in")], {}, "outside the 64"),
    ]:
        with pytest.raises(InferenceServerException, match=message):
            triton.infer("w", inputs, outputs=outputs, parameters=parameters)
    os.truncate(memory.path, 0)
    with pytest.raises(InferenceServerException, match="shrunk"):
        triton.infer("w", shared_input())


def test_regions_are_limited_and_leave_room_for_native_ones(triton, sync, memory):
    for i in range(128):
        triton.register_system_shared_memory(str(i), memory.key, 8)
    with pytest.raises(InferenceServerException, match="limit of 128"):
        triton.register_system_shared_memory("more", memory.key, 8)
    assert sync.shared_empty(4, np.float32).size == 4


def test_a_huge_sparse_object_is_not_allocated(triton, memory):
    os.truncate(memory.path, 1 << 30)
    with pytest.raises(InferenceServerException, match="fill it"):
        triton.register_system_shared_memory("in", memory.key, 8)
    assert os.stat(memory.path).st_blocks == 0


@pytest.mark.parametrize(
    ("flags", "listen", "message"),
    [([], "127.0.0.1:0", "--shared-memory"), (["--shared-memory"], "unix:{}/socket", "TCP on loopback")],
    ids=["off", "unix"],
)
def test_where_it_is_refused(tmp_path, memory, flags, listen, message):
    with (
        Server(tmp_path, *flags, listen=listen.format(tmp_path)) as server,
        grpcclient.InferenceServerClient(server.address) as client,
    ):
        client.unregister_system_shared_memory()
        with pytest.raises(InferenceServerException, match=message):
            client.register_system_shared_memory("in", memory.key, 8)


@contextmanager
def as_user(user, address):
    """A client whose connection reaches `address` from a socket of that user's."""

    def pump(source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)

    def forward():
        with listener.accept()[0] as near:
            threading.Thread(target=pump, args=(far, near), daemon=True).start()
            pump(near, far)

    host, port = address.split(":")
    with socket.create_server((host, 0)) as listener, socket.create_connection((host, port)) as far:
        os.fchown(far.fileno(), user, -1)
        threading.Thread(target=forward, daemon=True).start()
        with grpcclient.InferenceServerClient(f"{host}:{listener.getsockname()[1]}") as client:
            yield client
        far.shutdown(socket.SHUT_RDWR)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as a second user")
def test_users_are_kept_apart(server, triton, sync, memory):
    sync.put("w", ints(3, 7))
    triton.register_system_shared_memory("in", memory.key, 64)
    with as_user(OTHER_USER, server.address) as other:
        with pytest.raises(InferenceServerException, match=r"PERMISSION_DENIED.*does not belong"):
            other.register_system_shared_memory("mine", memory.key, 64)
        with pytest.raises(InferenceServerException, match="NOT_FOUND"):
            other.infer("w", shared_input())
        assert not other.get_system_shared_memory_status().regions
        other.unregister_system_shared_memory()
        assert triton.infer("w", shared_input()).as_numpy("D").shape == (2, 7)

        os.chown(memory.path, OTHER_USER, -1)
        other.register_system_shared_memory("in", memory.key, 64)
        assert other.infer("w", shared_input()).as_numpy("D").shape == (2, 7)
        other.unregister_system_shared_memory()
