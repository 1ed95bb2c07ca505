import gzip
import io
import json
import pickle

import numpy as np
import pytest
import safetensors.numpy
from ml_dtypes import bfloat16

import gemmserve
from support import assert_same, ints


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def npz(array):
    file = io.BytesIO()
    np.savez(file, array)
    return file.getvalue()


def raw_safetensors(header, data):
    text = json.dumps(header).encode()
    text += b" " * (len(text) % 2 == 0)  # So that the data is not aligned.
    return len(text).to_bytes(8, "little") + text + data


def entry(kind, shape, *offsets):
    return {"dtype": kind, "shape": shape, "data_offsets": offsets}


SAVERS = {
    "plain": npy,
    "fortran": lambda w: npy(np.asfortranarray(w)),
    "big-endian": lambda w: npy(w.astype(">f8")),
    "version 2": lambda w: npy(w, (2, 0)),
    "version 3": lambda w: npy(w, (3, 0)),
    "integers": lambda w: npy(w.astype(">i8")),
    "booleans": lambda w: npy(w.astype(bool)),
    "metadata": lambda w: safetensors.numpy.save({"w": w}, {"format": "pt"}),
    "unaligned": lambda w: raw_safetensors({"w": entry("F64", w.shape, 0, w.nbytes)}, w.tobytes()),
}


@pytest.mark.parametrize("saver", SAVERS)
@pytest.mark.parametrize("shape", [(4,), (4, 3), (2, 4, 3), (4, 0)])
def test_each_file_gives_the_clean_result(sync, tmp_path, saver, shape):
    a, w = ints(5, 4), (ints(*shape) > 0).astype(float)
    path = tmp_path / "poids créés ici"
    path.write_bytes(SAVERS[saver](w))
    assert_same(gemmserve.load(path), w)
    assert_same(sync.multiply(a, path), a @ w)
    sync.put("w", str(path))
    assert_same(sync.multiply(a, "w"), a @ w)


def test_a_checkpoint_may_hold_types_that_are_not_used(sync, tmp_path):
    w = ints(2, 2, dtype=bfloat16)
    header = {"packed": entry("F4", [2], 0, 1), "w": entry("BF16", [2, 2], 1, 9), "step": entry("I64", [], 9, 17)}
    path = tmp_path / "model.safetensors"
    path.write_bytes(raw_safetensors(header, b"." + w.tobytes() + bytes(8)))
    assert_same(gemmserve.load(path, "w"), w)
    sync.put("model", path)
    assert_same(sync.multiply(w, "model/w"), (w @ w).astype(bfloat16))
    with pytest.raises(gemmserve.InvalidArgumentError, match="'F4'"):
        gemmserve.load(path, "packed")
    with pytest.raises(gemmserve.InvalidArgumentError, match="name one of 'packed', 'step', 'w'"):
        gemmserve.load(path)


W = np.ones((3, 3))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (npy(W)[:-1], "truncated"),
        (npy(W)[:40], "truncated"),
        (npy(W) * 2, "bytes after its array"),
        (safetensors.numpy.save({"w": W})[:-1], "truncated.*again"),
        (safetensors.numpy.save({"w": W})[:20], "truncated"),
        (raw_safetensors({"w": entry("F32", [2], 0, 4)}, bytes(4)), "disagree"),
        (raw_safetensors({"w": entry("F32", [1], 4, 8)}, bytes(8)), "gap"),
        (raw_safetensors({"w": 3}, b""), "missing"),
        (b"\xff\xff\xff\xff\0\0\0\0{", "the limit"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (pickle.dumps(W), "pickle"),
        (npz(W), r"\.npz.*numpy\.load"),
        (gzip.compress(npy(W)), "decompress"),
        (npy(W * 1j), r"complex.*\.real"),
        (npy(W.astype(object)), "pickled"),
        (npy(W.astype(bfloat16)), "bfloat16"),
        (npy(np.zeros(2, "f4,f4")), "structured"),
        (npy(np.array([2**53 + 1])), "exactly"),
        (b"1,2,3\n4,5,6\n", "neither"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_name_the_cause(sync, tmp_path, data, message):
    path = tmp_path / "w.bin"
    path.write_bytes(data)
    for use in (gemmserve.load, lambda path: sync.put("bad", path)):
        with pytest.raises(gemmserve.InvalidArgumentError, match=rf"w\.bin.*{message}"):
            use(path)
