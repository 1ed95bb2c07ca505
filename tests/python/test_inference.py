"""The inference protocol, through the real tritonclient."""

import asyncio
import queue

import numpy as np
import pytest
import tritonclient.grpc as grpcclient
import tritonclient.grpc.aio
from ml_dtypes import bfloat16
from tritonclient.utils import InferenceServerException

from gemmserve import Layer
from support import Server, assert_same, best, ints
from triton_support import tensors


def test_the_server_and_its_models_describe_themselves(triton, sync):
    assert triton.is_server_live()
    assert triton.is_server_ready()
    about = triton.get_server_metadata()
    assert (about.name, about.version) == ("gemmserve", sync.info().version)
    assert {"statistics", "system_shared_memory"} <= set(about.extensions)

    version = str(sync.put_model("ranker", [Layer(ints(4, 9, dtype=np.float16))], top_k=3).version)
    sync.put("two", {"x": ints(2), "y": ints(2)})
    metadata, config = triton.get_model_metadata("ranker"), triton.get_model_config("ranker", version).config
    assert metadata.versions == [version]
    assert [(x.name, x.datatype, x.shape) for x in [*metadata.inputs, *metadata.outputs]] == [
        ("A", "FP16", [-1, 4]),
        ("D", "FP16", [-1, 3]),
        ("INDICES", "INT64", [-1, 3]),
    ]
    assert config.max_batch_size > 0
    assert [(x.name, x.dims) for x in [*config.input, *config.output]] == [("A", [4]), ("D", [3]), ("INDICES", [3])]
    assert [x.name for x in triton.get_model_config("gemm").config.input if x.optional] == ["C", "BIAS"]

    ready = [triton.is_model_ready(*x) for x in [("gemm",), ("ranker", version), ("ranker", "1"), ("two",), ("../x",)]]
    assert ready == [True, True, False, False, False]
    index = {model.name: model for model in triton.get_model_repository_index().models}
    assert [index[name].state for name in ("gemm", "ranker", "two")] == ["READY", "READY", "UNAVAILABLE"]
    assert index["ranker"].version == version
    assert index["two"].reason


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(40,), (3, 40), (2, 3, 40), (0, 40), (20000, 40)])
def test_a_stored_matrix_gives_the_bits_of_the_native_call(triton, sync, dtype, shape):
    random = np.random.default_rng(0)
    a, w = random.normal(size=shape).astype(dtype), random.normal(size=(40, 50)).astype(dtype)
    if a.size > 1000:  # OpenBLAS rounds differently in blocks of other sizes.
        a, w = ints(*shape, dtype=dtype), ints(40, 50, dtype=dtype)
    version = sync.put("w", w).version
    result = triton.infer("w", tensors(A=a), request_id="é-1")
    assert_same(result.as_numpy("D"), sync.multiply(a, "w"))
    response = result.get_response()
    assert (response.id, response.model_name, response.model_version) == ("é-1", "w", str(version))


def test_models_and_top_k(triton, sync):
    a, w1, bias, w2 = ints(5, 4), ints(4, 6), ints(6), ints(6, 9)
    version = sync.put_model("mlp", [Layer(w1, bias=bias, activation="relu"), Layer(w2)], top_k=2).version
    scores = np.maximum(a @ w1 + bias, 0) @ w2
    for k, parameters in [(2, {}), (4, {"top_k": 4}), (9, {"top_k": "100"})]:
        result = triton.infer("mlp", tensors(A=a), str(version), parameters=parameters, priority=1, timeout=10**8)
        assert_same(result.as_numpy("D"), best(scores, k)[0])
        assert_same(result.as_numpy("INDICES"), best(scores, k)[1])
    result = triton.infer("mlp", tensors(A=a), outputs=[grpcclient.InferRequestedOutput("INDICES")])
    assert result.as_numpy("D") is None
    assert_same(result.as_numpy("INDICES"), best(scores, 2)[1])


@pytest.mark.parametrize(("a_lead", "b_lead"), [((), ()), ((2, 3), ()), ((), (2,)), ((2, 3), (2, 3))])
@pytest.mark.parametrize("transposed", [False, True])
def test_the_built_in_model(triton, a_lead, b_lead, transposed):
    a, b, bias = ints(*a_lead, 4, 5), ints(*b_lead, 5, 6), ints(6)
    c = ints(*(a @ b).shape)
    given = {"A": a.swapaxes(-1, -2), "B": b.swapaxes(-1, -2)} if transposed else {"A": a, "B": b}
    parameters = {"transpose_a": transposed, "transpose_b": transposed}
    assert_same(triton.infer("gemm", tensors(C=c, **given), parameters=parameters).as_numpy("D"), a @ b + c)
    parameters |= {"alpha": 0.5, "beta": -2, "activation": "relu", "out_dtype": "FP16", "precision": "fast"}
    result = triton.infer("gemm", tensors(BIAS=bias, C=c, **given), parameters=parameters)
    assert_same(result.as_numpy("D"), np.maximum(a @ b / 2 - 2 * c + bias, 0).astype(np.float16))


def test_normalisation(triton):
    inputs = tensors(A=np.float64([[3, 4]]), B=np.eye(2))
    result = triton.infer("gemm", inputs, parameters={"normalize": "true"})
    np.testing.assert_allclose(result.as_numpy("D"), [[0.6, 0.8]], rtol=1e-15)


A, B = np.ones((2, 3), np.float32), np.ones((3, 4), np.float32)


@pytest.mark.parametrize(
    ("model", "inputs", "options", "message"),
    [
        ("absent", {"A": A}, {}, 'NOT_FOUND.*"absent"'),
        ("../up", {"A": A}, {}, "INVALID_ARGUMENT.*name"),
        ("w", {"A": A}, {"model_version": "1"}, "NOT_FOUND.*leave the version empty"),
        ("w", {"A": B}, {}, r"A is \[3, 4\].*takes 3 columns"),
        ("w", {"INPUT0": A}, {}, '"INPUT0" is not one of the model\'s: A$'),
        ("w", {}, {}, "A is missing"),
        ("w", {"A": A.astype(np.int32)}, {}, '"INT32", and must be FP16'),
        ("w", {"A": A}, {"sequence_id": 3}, '"sequence_.*not supported'),
        ("w", {"A": A}, {"priority": 4}, '"priority" must be an integer from 0 to 3'),
        ("w", {"A": A}, {"parameters": {"alpha": 2}}, '"alpha" is not supported for a stored model'),
        ("w", {"A": A}, {"parameters": {"top_k": -1}}, '"top_k" must be an integer'),
        ("w", {"A": A}, {"outputs": [grpcclient.InferRequestedOutput("D", class_count=2)]}, "classification.*top_k"),
        ("w", {"A": A}, {"outputs": [grpcclient.InferRequestedOutput("INDICES")]}, "INDICES with a top_k"),
        ("gemm", {"A": A}, {}, "B is missing"),
        ("gemm", {"A": A, "B": B.T}, {}, "2 x 3.*4 x 3.*with transpose_b"),
        ("gemm", {"A": A, "B": B, "C": A}, {}, r"C is \[2, 3\], but the product is \[2, 4\]"),
        ("gemm", {"A": A, "B": B, "BIAS": A[0]}, {}, "bias"),
        ("gemm", {"A": np.stack([A] * 2), "B": np.stack([B] * 3)}, {}, "leading dimensions"),
        ("gemm", {"A": A, "B": B}, {"parameters": {"activation": "swish"}}, "one of none, relu, gelu"),
        ("gemm", {"A": A, "B": B}, {"parameters": {"gamma": 1}}, '"gamma" is not supported'),
        ("gemm", {"A": np.ones((10**5, 1)), "B": np.ones((1, 10**5))}, {}, "RESOURCE_EXHAUSTED"),
    ],
)
def test_refusals_name_their_cause(triton, sync, model, inputs, options, message):
    sync.put("w", B)
    with pytest.raises(InferenceServerException, match=message):
        triton.infer(model, tensors(**inputs), **options)


def test_calls_that_are_not_supported_say_so(triton):
    for call, name in [
        (lambda: triton.load_model("w"), "RepositoryModelLoad"),
        (lambda: triton.unload_model("w"), "RepositoryModelUnload"),
        (lambda: triton.register_cuda_shared_memory("x", b"", 0, 1), "CudaSharedMemoryRegister"),
        (triton.get_trace_settings, "TraceSetting"),
        (triton.get_log_settings, "LogSettings"),
    ]:
        with pytest.raises(InferenceServerException, match=f"UNIMPLEMENTED.*{name} is not supported"):
            call()


def test_a_stream_keeps_its_order_and_outlives_errors(triton, sync):
    w, answers = ints(300, 300), queue.SimpleQueue()
    sync.put("w", w)
    inputs = [ints(2000 if i % 20 == 0 else 1, 299 if i % 7 == 3 else 300) for i in range(100)]
    triton.start_stream(lambda result, error: answers.put(error or result))
    for i, a in enumerate(inputs):
        triton.async_stream_infer("w", tensors(A=a), request_id=str(i), enable_empty_final_response=True)
    triton.stop_stream()
    for i, a in enumerate(inputs):
        answer = answers.get_nowait()
        if i % 7 == 3:
            assert "takes 300 columns" in str(answer)
        else:
            assert answer.get_response().id == str(i)
            assert answer.get_response().parameters["triton_final_response"].bool_param
            assert_same(answer.as_numpy("D"), a @ w)


def test_asyncio(server, sync):
    w, inputs = ints(5, 6), [ints(2, 5) for _ in range(50)]
    sync.put("w", w)

    async def requests():
        for a in inputs:
            yield {"model_name": "w", "inputs": tensors(A=a)}

    async def main():
        async with tritonclient.grpc.aio.InferenceServerClient(server.address) as client:
            results = await asyncio.gather(*(client.infer("w", tensors(A=a)) for a in inputs))
            return results + [result async for result, _ in client.stream_infer(requests())]

    for a, result in zip(inputs * 2, asyncio.run(main()), strict=True):
        assert_same(result.as_numpy("D"), a @ w)


def test_statistics(triton, sync):
    version = sync.put("counted", ints(3, 4)).version
    for _ in range(5):
        triton.infer("counted", tensors(A=ints(2, 3)))
    with pytest.raises(InferenceServerException):
        triton.infer("counted", tensors(A=ints(2, 2)))
    (model,) = triton.get_inference_statistics("counted").model_stats
    times = model.inference_stats
    assert (model.version, model.inference_count, model.execution_count) == (str(version), 10, 5)
    assert (times.success.count, times.fail.count, times.queue.count) == (5, 1, 5)
    assert times.success.ns > times.queue.ns > 0
    assert model in triton.get_inference_statistics().model_stats
    sync.put("counted", ints(3, 5))
    assert triton.get_inference_statistics("counted").model_stats[0].inference_count == 0


def test_the_token_guards_all_but_the_probes(tmp_path):
    (tmp_path / "token").write_text("a-token-0123456789")
    with (
        Server(tmp_path, "--token-file", tmp_path / "token") as server,
        grpcclient.InferenceServerClient(server.address) as client,
    ):
        assert client.is_server_ready()
        for call in (lambda: client.infer("gemm", tensors(A=A, B=B)), client.get_model_repository_index):
            with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
                call()
        result = client.infer("gemm", tensors(A=A, B=B), headers={"authorization": "Bearer a-token-0123456789"})
        assert_same(result.as_numpy("D"), A @ B)
