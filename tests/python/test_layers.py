import math

import numpy as np
import pytest

import gemmserve
from gemmserve import Layer
from support import assert_same, best, ints

ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "gelu-tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "silu": lambda x: x / (1 + np.exp(-x)),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
}


@pytest.fixture(params=[200, 2 << 20], ids=["blocks", "whole"], autouse=True)
def _cut(request, block_bytes):
    block_bytes(request.param)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_bias_activation_and_normalisation(sync, activation):
    a, w, bias = ints(9, 6, dtype=float), ints(30, 6), ints(30)
    sync.put("head", {"w": w, "bias": bias})
    expected = ACTIVATIONS[activation](a @ w.T / 4 + bias)
    options = {"transpose_b": True, "alpha": 0.25, "activation": activation}
    np.testing.assert_allclose(sync.multiply(a, w, bias=bias, **options), expected, atol=1e-12)
    np.testing.assert_allclose(
        sync.multiply(a, "head/w", bias="head/bias", normalize=True, **options),
        expected / np.linalg.norm(expected, axis=1, keepdims=True),
        atol=1e-12,
    )


@pytest.mark.parametrize("bias_type", [np.float16, np.float32, np.float64])
def test_a_bias_widens_the_result(sync, bias_type):
    a, b, bias = ints(20, 6, dtype=np.float16), ints(6, 5, dtype=np.float16), ints(5, dtype=bias_type)
    assert_same(sync.multiply(a, b, bias=bias), a @ b + bias)


@pytest.mark.parametrize("shapes", [((7,), (7, 40)), ((11, 7), (7, 40)), ((2, 1, 5, 7), (3, 7, 40)), ((0, 7), (7, 9))])
@pytest.mark.parametrize("k", [1, 6, 10**30])
def test_top_k(client, shapes, k):
    a, b = (ints(*shape) for shape in shapes)
    client.put("corpus", b)
    expected = best(a @ b, k)
    for operand in (b, "corpus"):
        found = client.top_k(a, operand, k)
        assert_same(found.values, expected[0])
        assert_same(found.indices, expected[1])


def test_a_large_top_k(sync):
    a, b = ints(2, 7), ints(7, 9000)
    for actual, expected in zip(sync.top_k(a, b, 8000), best(a @ b, 8000), strict=True):
        assert_same(actual, expected)


def test_a_chain_of_sent_stored_and_held_layers(client):
    a, w1, w2, w3 = ints(2, 9, 4, dtype=np.float16), ints(4, 6), ints(2, 5, 6), ints(5, 8, dtype=float)
    c, bias = ints(9, 6), ints(5)
    client.put("middle", w2)
    with client.hold(w3) as held:
        layers = [Layer(w1, c=c, activation="relu"), Layer("middle", transpose_b=True, bias=bias), Layer(held, alpha=2)]
        expected = 2 * (np.maximum(a @ w1 + c, 0) @ w2.swapaxes(1, 2) + bias) @ w3
        assert_same(client.run(layers, a), expected)
        assert_same(client.run(layers, a, top_k=3).indices, best(expected, 3)[1])


def test_models(client):
    a, w1, bias, w2 = ints(3, 7, 4), ints(6, 4), ints(6), ints(6, 9)
    layers = [Layer(w1, transpose_b=True, bias=bias, activation="relu"), Layer(w2, alpha=0.5)]
    expected = np.maximum(a @ w1.T + bias, 0) @ w2 / 2
    model = client.put_model("mlp", layers).model
    assert (model.input_cols, model.output_cols, model.dtype, model.top_k) == (4, 9, np.float32, 0)
    assert_same(client.run("mlp", a), expected)
    assert_same(client.run(model.layers, a), expected)
    assert_same(client.run("mlp", a[0, 0], out_dtype=np.float64), expected[0, 0].astype(float))

    client.put_model("mlp", layers, top_k=2)
    assert_same(client.run("mlp", a).indices, best(expected, 2)[1])
    assert_same(client.run("mlp", a, top_k=5).values, best(expected, 5)[0])
    client.put("plain", w2)
    assert_same(client.run("plain", w1, transpose_a=True), w1.T @ w2)


def test_refusals_name_the_layer(client):
    a, layers = ints(2, 4), [Layer(ints(4, 6)), Layer(ints(3, 6))]
    with pytest.raises(gemmserve.InvalidArgumentError, match=r"layers\[1\].b \(3, 6\).*transpose_b=True"):
        client.run(layers, a)
    with pytest.raises(gemmserve.Error, match=r"layers\[1\]"):
        client.put_model("bad", layers)
    with pytest.raises(gemmserve.InvalidArgumentError, match=r"layers\[0\] must be an array"):
        client.put_model("bad", [Layer("stored")])
    client.put("two", {"x": a, "y": a})
    with pytest.raises(gemmserve.FailedPreconditionError, match="put_model"):
        client.run("two", a)
    client.put("one", a)
    with pytest.raises(gemmserve.InvalidArgumentError, match="takes 2 columns"):
        client.run("one", a)
    with pytest.raises(gemmserve.InvalidArgumentError, match="at least 1"):
        client.top_k(a, a.T, 0)


def test_top_k_into_shared_memory(sync):
    a, b = sync.shared_empty((50, 7), np.float32), ints(7, 40)
    a[:] = ints(50, 7)
    out = sync.shared_empty((50, 4), np.float32), sync.shared_empty((50, 4), np.int64)
    sync.top_k(a, b, 4, out=out)
    for actual, expected in zip(out, best(a @ b, 4), strict=True):
        assert_same(actual, expected)
