import asyncio
import ctypes
import inspect
import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ml_dtypes import bfloat16

import gemmserve
from support import assert_same, best, ints

TYPES = [np.float16, bfloat16, np.float32, np.float64]
LAYOUTS = [
    lambda x: x,
    lambda x: np.array(x, order="F"),
    lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    lambda x: x[::-1].copy()[::-1],
    lambda x: x.astype(x.dtype.newbyteorder(">")),
    lambda x: np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
]


@pytest.mark.parametrize(("a_type", "b_type"), list(itertools.product(TYPES, TYPES)))
def test_types_promote(client, a_type, b_type):
    a, b = ints(3, 9, dtype=a_type), ints(9, 4, dtype=b_type)
    promoted = a_type if a_type == b_type else np.float64 if np.float64 in (a_type, b_type) else np.float32
    assert_same(client.multiply(a, b), (a.astype(float) @ b.astype(float)).astype(promoted))


@pytest.mark.parametrize("size", [64, 700, 2 << 20])
@pytest.mark.parametrize("source", ["sent", "stored", "held"])
def test_random_shapes_and_layouts_match_numpy(sync, block_bytes, size, source):
    block_bytes(size)
    random = np.random.default_rng(size)

    def some_of(lead):
        return [side if random.random() < 0.6 else 1 for side in lead[random.integers(len(lead) + 1) :]]

    def laid_out(x, transposed=False):
        x = x.swapaxes(-1, -2).copy() if transposed and x.ndim > 1 else x
        return LAYOUTS[random.integers(len(LAYOUTS))](x) if x.ndim else x

    for _ in range(60):
        m, n, k, *lead = random.choice([0, 1, 2, 3, 5], random.integers(3, 7), p=[0.03, 0.17, 0.3, 0.3, 0.2])
        a = ints(k) if random.random() < 0.15 else ints(*some_of(lead), m, k)
        b = ints(k) if random.random() < 0.15 else ints(*some_of(lead), k, n)
        c = ints(*some_of((a @ b).shape)) if random.random() < 0.5 else None
        transpose_a, transpose_b = random.random(2) < 0.3
        operand = laid_out(b, transpose_b)
        if source == "stored":
            operand = sync.put("b", operand).name
        elif source == "held":
            operand = sync.hold(operand)
        by_columns = random.random() < 0.3
        result = sync.multiply(
            laid_out(a, transpose_a),
            operand,
            transpose_a=transpose_a,
            transpose_b=transpose_b,
            alpha=2,
            c=c if c is None else laid_out(c),
            out_order="F" if by_columns else "C",
        )
        if by_columns and min(a.ndim, b.ndim) > 1 and m > 1 and result.size:
            assert result.strides[-2] == result.itemsize
        assert_same(result, (2 * (a @ b) + (0 if c is None else c)).astype(np.float32))


def test_a_result_may_be_column_major(client):
    a, w = ints(6, 9), ints(9, 4)
    client.put("w", w)
    for _ in range(2):  # A repeated call must not take a row-major shortcut.
        for result in (client.multiply(a, "w", out_order="F"), client.run("w", a, out_order="F")):
            assert result.flags.f_contiguous
            assert_same(result, a @ w)
    for options, cause in [
        ({"out_order": "K"}, "one of 'C', 'F'"),
        ({"out_order": "F", "top_k": 2}, "row-major"),
        ({"out_order": "F", "out": np.empty((6, 4), np.float32)}, "order of its own"),
    ]:
        with pytest.raises(gemmserve.InvalidArgumentError, match=cause):
            client.run("w", a, **options)


def test_carries_more_than_a_message_holds(client):
    a, b = ints(9000, 1024), ints(1024, 8)
    assert min(a.nbytes, 9000 * 1024 * 4) > client.info().max_message_bytes
    assert_same(client.multiply(a, b), a @ b)
    assert_same(client.multiply(b, a, transpose_a=True, transpose_b=True), (a @ b).T)
    assert_same(client.multiply(a[:, :1], b[:, :1], transpose_b=True), a[:, :1] @ b[:, :1].T)


def test_a_row_larger_than_a_message_is_explained(sync):
    row = np.zeros(sync.info().max_message_bytes // 8 + 1)
    with pytest.raises(gemmserve.LimitError, match=r"one row .* --staging-mib"):
        sync.multiply([[1.0]], row[None])


def test_a_large_b_is_sent_once(sync, server):
    a, b = ints(2000, 300), ints(300, 300)
    before = server.count("HoldOperand"), server.count("Multiply")
    assert_same(sync.multiply(a, b), a @ b)
    assert server.count("HoldOperand") == before[0] + 1
    assert server.count("Multiply") > before[1] + 1


def test_a_held_operand_is_sent_once_for_each_use(client, server):
    a, b = ints(2, 3), ints(3, 3)
    before = server.count("HoldOperand")
    with client.hold(b) as held:
        for _ in range(3):
            assert_same(client.multiply(a, held), a @ b)
            assert_same(client.multiply(a, held, transpose_b=True), a @ b.T)
            assert_same(client.multiply(a, held, out_dtype="f64"), (a @ b).astype(float))
    assert server.count("HoldOperand") == before + 3
    with pytest.raises(gemmserve.InvalidArgumentError, match="closed"):
        client.multiply(a, held)


def test_held_operands_are_given_back(sync):
    a = ints(1, 2)
    for _ in range(300):  # The server holds 256.
        b = ints(2, 2)
        assert_same(sync.multiply(a, sync.hold(b)), a @ b)


def test_integers_booleans_and_lists_become_f64(client):
    assert_same(client.multiply([[1, 2]], [3, 4]), np.array([11.0]))
    assert_same(client.multiply(np.array([True, False, True]), np.arange(3, dtype=np.uint8)), np.float64(2))
    assert client.multiply([2**62, -(2**63)], [1, 0]) == 2.0**62


def test_options_reach_the_server(client):
    a, b = np.float32([[1 + 2**-20]]), np.float32([[1]])
    assert client.multiply(a, b, priority="high") == a
    assert client.multiply(a, b, precision="fast", priority="low") == 1
    assert_same(client.multiply(b, b, c=b, beta=-3, out_dtype=bfloat16), np.array([[-2]], bfloat16))
    assert client.multiply(b, b, c=[[np.nan]], beta=0) == 1


def test_out_may_have_any_layout_and_be_an_operand(client, block_bytes):
    block_bytes(100)
    a, b = ints(6, 6), ints(6, 6)
    for out in (np.empty((6, 6), np.float32), np.empty((6, 6), np.float16, order="F"), np.empty((6, 9))[:, :6]):
        assert client.multiply(a, b, out=out) is out
        assert_same(out, (a @ b).astype(out.dtype))
    expected = a.T @ b + a
    assert_same(client.multiply(a, b, transpose_a=True, c=a, out=a), expected)


class Tensor:
    """A DLPack producer, as PyTorch's tensors are."""

    def __init__(self, array, device=1, requires_grad=False):
        self.array, self.device, self.requires_grad = array, device, requires_grad

    def detach(self):
        return Tensor(self.array)

    def __dlpack_device__(self):
        return self.device, 0

    def __dlpack__(self):
        assert not self.requires_grad
        if self.array.dtype != bfloat16:
            return self.array.__dlpack__()
        capsule = self.array.view(np.uint16).__dlpack__()
        pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        ctypes.c_uint8.from_address(pointer(capsule, b"dltensor") + 20).value = 4
        return capsule


@pytest.mark.parametrize("dtype", TYPES)
def test_dlpack(client, dtype):
    a, b = ints(3, 5, dtype=dtype), ints(4, 5, dtype=dtype)
    client.put("tensors", {"w": Tensor(b.T, requires_grad=True)})
    assert_same(client.multiply(Tensor(a), "tensors"), (a @ b.T).astype(dtype))


def test_pytorch(sync):
    torch = pytest.importorskip("torch", reason="PyTorch is too large to install for one test")
    a, w = ints(3, 5), ints(4, 5)
    for theirs, ours in zip((torch.float16, torch.bfloat16, torch.float32, torch.float64), TYPES, strict=True):
        linear = torch.nn.Linear(5, 4, bias=False, dtype=theirs)
        linear.weight.data.copy_(torch.from_numpy(w))
        sync.put("linear", linear.state_dict())
        for b in (linear.weight.T, gemmserve.Stored("linear")):
            result = sync.multiply(torch.from_numpy(a).to(theirs), b, transpose_b=isinstance(b, tuple))
            assert_same(result, (a @ w.T).astype(ours))


@pytest.mark.parametrize(
    ("a", "b", "options", "message"),
    [
        (ints(2, 3), ints(4, 3), {}, r"a \(2, 3\) by b \(4, 3\).*with transpose_b=True"),
        (ints(2, 3), ints(3, 4), {"transpose_b": True}, "without transpose_b"),
        (ints(3, 2), ints(3, 4), {}, "with transpose_a=True"),
        (ints(2, 2, 2), ints(3, 2, 2), {}, "do not broadcast"),
        (2.0, ints(2, 2), {}, "scalar"),
        (ints(2, 2), ints(2, 2), {"c": ints(3, 2)}, r"c is \(3, 2\)"),
        (ints(2, 2), ints(2, 2), {"beta": 2}, "there is no c"),
        (ints(2, 2), ints(2, 2), {"bias": ints(3)}, r"bias is \(3,\).* 2 columns"),
        (ints(2, 2), ints(2, 2), {"activation": "GELU"}, "'gelu-tanh'"),
        (ints(2, 2), ints(2, 2), {"precision": "tf32"}, "'exact', 'fast'"),
        (ints(2, 2), ints(2, 2), {"out_dtype": "int8"}, "must be float16"),
        (ints(2, 2), ints(2, 2), {"out": ints(2, 3)}, r"float32 \(2, 2\)"),
        (ints(2, 2), ints(2, 2), {"alpha": 1e300}, "outside the range of FP32"),
        ([1j], [1], {}, "complex"),
        ([2**53 + 1], [1], {}, "9007199254740993"),
        ([2**63 - 1], [1], {}, "cannot hold exactly"),
        (np.ma.array([1.0], mask=True), [1], {}, "masked"),
        ([[1], [1, 2]], [1], {}, "not an array"),
        ("x.npy", [1], {}, "pathlib.Path"),
        (Tensor(ints(1), device=2), [1], {}, r"\.cpu\(\)"),
    ],
)
def test_refusals_say_what_to_do(client, a, b, options, message):
    with pytest.raises(gemmserve.InvalidArgumentError, match=message) as raised:
        client.multiply(a, b, **options)
    assert isinstance(raised.value, ValueError)
    assert vars(pickle.loads(pickle.dumps(raised.value))) == vars(raised.value)


def test_many_small_products_share_streams(client, server):
    weights = [ints(8, 5), ints(8, 3)]
    client.put("first", weights[0])
    inputs = [ints(i % 4, 8) for i in range(700)] + [ints(20000, 8)]
    before = server.count("MultiplyStream")
    results = client.multiply_many([(a, weights[1] if i % 2 else "first") for i, a in enumerate(inputs)], alpha=3)
    assert server.count("MultiplyStream") == before + 525  # The others are empty or large.
    for i, (a, result) in enumerate(zip(inputs, results, strict=True)):
        assert_same(result, 3 * a @ weights[i % 2])
    assert client.multiply_many([]) == []
    with pytest.raises(gemmserve.NotFoundError, match="absent"):
        client.multiply_many([(inputs[1], "first"), (inputs[1], "absent")])


def test_concurrent_tasks_share_streams_and_fail_alone(server):
    b, inputs = ints(8, 5), [ints(2, 8) for _ in range(600)]

    async def main():
        async with gemmserve.AsyncClient(server.address) as client:
            await client.put("w", b)
            tasks = [
                asyncio.create_task(client.multiply(a, "w", alpha=1e300 if i == 7 else 1)) for i, a in enumerate(inputs)
            ]
            await asyncio.sleep(0)
            tasks[9].cancel()
            return await asyncio.gather(*tasks, return_exceptions=True)

    before = server.count("MultiplyStream")
    results = asyncio.run(main())
    assert server.count("MultiplyStream") >= before + 597
    assert isinstance(results[7], gemmserve.InvalidArgumentError)
    assert isinstance(results[9], asyncio.CancelledError)
    for i in set(range(600)) - {7, 9}:
        assert_same(results[i], inputs[i] @ b)


def test_a_cancelled_task_sends_no_more_blocks(server, block_bytes):
    block_bytes(16)
    before = server.count("Multiply")

    async def main():
        async with gemmserve.AsyncClient(server.address) as client:
            await client.put("w", ints(2, 2))
            task = asyncio.create_task(client.multiply(ints(1_000_000, 2), "w"))
            while server.count("Multiply") == before:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            task.cancel()
            await asyncio.wait([task])
            sent = server.count("Multiply")
            await asyncio.sleep(0.5)
            assert server.count("Multiply") <= sent + 8

    asyncio.run(main())


def test_threads_share_a_client(sync, block_bytes):
    block_bytes(1000)
    pairs = [(ints(i, 12), ints(12, 7)) for i in range(100)]
    with ThreadPoolExecutor(12) as pool:
        for (a, b), result in zip(pairs, pool.map(lambda pair: sync.multiply(*pair), pairs), strict=True):
            assert_same(result, a @ b)


def test_both_clients_have_the_same_methods():
    def methods(kind):
        names = [name for name in vars(kind) if not name.startswith("_")]
        return {name: list(inspect.signature(getattr(kind, name)).parameters) for name in [*names, "__init__"]}

    assert methods(gemmserve.Client) == methods(gemmserve.AsyncClient)
    assert methods(gemmserve.Client)["top_k"][:4] == ["self", "a", "b", "k"]


def test_repeated_calls_see_their_own_arguments(client):
    b = ints(6, 6)
    client.put("w", b)
    for layout in LAYOUTS * 2:
        for dtype in (np.float32, np.float64, np.int32):
            a = ints(2, 6, 6, dtype=dtype)
            assert_same(client.multiply(layout(a), "w"), a @ b)
            assert_same(client.multiply(layout(a), "w", alpha=2, timeout=1e12), 2 * a @ b)
            assert_same(client.multiply(layout(a), "w", transpose_a=True), a.swapaxes(1, 2) @ b)
            assert_same(client.run("w", layout(a)), a @ b)
            assert_same(client.top_k(layout(a), "w", 2).values, best(a @ b, 2)[0])
            assert client.multiply(a, "w").flags.writeable
