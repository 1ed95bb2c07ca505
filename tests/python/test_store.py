import os
import threading

import numpy as np
import pytest
import safetensors.numpy
from ml_dtypes import bfloat16

import gemmserve
from gemmserve import Stored, _store
from support import Server, assert_same, ints


def test_what_is_put_comes_back(client, tmp_path):
    tensors = {
        "é/weight": ints(700, 900).T,
        "half": ints(3, dtype=bfloat16),
        "ids": np.arange(3),
        "scalar": np.array(2.0),
        "empty": ints(0, 4),
        "wide": ints(2, 300_000),
    }
    info = client.put("naïve name", tensors)
    assert info.tensors["half"] == gemmserve.TensorInfo("BF16", (3,))
    assert info == client.describe("naïve name")
    assert info in client.list_files()
    client.download("naïve name", tmp_path / "saved.safetensors")
    for found in (client.get_all("naïve name"), safetensors.numpy.load_file(tmp_path / "saved.safetensors")):
        assert found.keys() == tensors.keys()
        for name, tensor in tensors.items():
            assert_same(found[name], tensor)
    assert_same(client.get("naïve name/é/weight"), tensors["é/weight"])
    with pytest.raises(gemmserve.InvalidArgumentError, match="6 tensors; name one"):
        client.get("naïve name")
    with pytest.raises(gemmserve.FailedPreconditionError, match="I64"):
        client.multiply(ints(3), "naïve name/ids")
    with pytest.raises(gemmserve.NotFoundError, match="'half'"):
        client.multiply(ints(3), "naïve name/hlaf")

    client.delete("naïve name")
    for call in (client.delete, client.get, client.describe, lambda name: client.multiply(ints(3), name)):
        with pytest.raises(gemmserve.NotFoundError, match="naïve name"):
            call("naïve name")


@pytest.mark.parametrize("name", ["../up", "", ".hidden", "bad\udcff"])
def test_names_that_are_not_files_are_refused(client, name):
    with pytest.raises(gemmserve.InvalidArgumentError, match="name"):
        client.put(name, ints(2000, 2000))


def test_lists_go_beyond_a_page(tmp_path):
    data = safetensors.numpy.save({"w": ints(1, 1)})
    for i in range(1100):
        (tmp_path / f"{i:04}.safetensors").write_bytes(data[:-1] if i == 5 else data)
    with Server(tmp_path) as server, gemmserve.Client(server.address) as client:
        files = client.list_files()
    assert [file.name for file in files] == [f"{i:04}" for i in range(1100)]
    assert [file.name for file in files if file.error] == ["0005"]


def test_a_failed_download_leaves_the_old_file(client, tmp_path):
    path = tmp_path / "w.safetensors"
    path.write_text("old")
    with pytest.raises(gemmserve.NotFoundError):
        client.download("absent", path)
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", [path.name])


def test_changes_by_another_client_are_followed(client, sync):
    for k, n in [(3, 4), (3, 5), (6, 5), (6, 0), (6, 2)]:
        a, b = ints(2, k), ints(k, n)
        sync.put("changing", b)
        for _ in range(3):
            assert_same(client.multiply(a, "changing"), a @ b)
    sync.delete("changing")
    with pytest.raises(gemmserve.NotFoundError):
        client.multiply(a, "changing")


def test_versions_and_ranges(client, block_bytes):
    block_bytes(100)
    a, stack = ints(4, 3), ints(2, 3, 3, 5)
    version = client.put("stack", stack).version
    assert_same(client.multiply(a, Stored("stack", version)), a @ stack)
    for matrices in (range(2, 5), range(4, 5)):
        assert_same(client.multiply(a, Stored("stack", matrices=matrices)), a @ stack.reshape(6, 3, 5)[matrices])
    with pytest.raises(gemmserve.InvalidArgumentError, match="no consecutive matrices"):
        client.multiply(a, Stored("stack", matrices=range(5, 7)))
    client.put("stack", -stack)
    with pytest.raises(gemmserve.VersionError):
        client.multiply(a, Stored("stack", version))


def test_all_blocks_see_one_version(sync, server, block_bytes):
    block_bytes(400)
    a, done, seen = np.ones((200, 4), np.float32), threading.Event(), set()

    def swap():
        with gemmserve.Client(server.address) as other:
            for value in range(1, 1_000_000):
                other.put("swapped", np.full((4, 4), value, np.float32))
                if done.wait(0.03):
                    return

    sync.put("swapped", np.zeros((4, 4), np.float32))
    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        while len(seen) < 10:
            (value,) = np.unique(sync.multiply(a, "swapped"))
            seen.add(value)
    finally:
        done.set()
        swapper.join()


def test_small_tensors_share_the_messages_of_an_upload(sync):
    tensors = {str(i): ints(size) for i, size in enumerate([3] * 2000 + [0, 300_000, 1, 200_000, 200_000])}
    assert len(list(_store._runs(_store.contents_of(tensors)))) == 4
    sync.put("many", tensors)
    for name, array in sync.get_all("many").items():
        assert_same(array, tensors.pop(name))
    assert not tensors
