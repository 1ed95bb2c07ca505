"""The inference protocol below tritonclient: its descriptors, and messages that it would never send."""

import random

import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool
from tritonclient.grpc import service_pb2 as pb

from gemmserve import _wire as wire
from support import assert_same, ints

SERVICE = "inference.GRPCInferenceService"


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.address) as opened:
        yield opened


@pytest.fixture
def infer(channel):
    call = channel.unary_unary(f"/{SERVICE}/ModelInfer", response_deserializer=pb.ModelInferResponse.FromString)
    return lambda request: call(request if isinstance(request, bytes) else request.SerializeToString())


def test_our_fields_are_tritons(channel):
    # ServerReflectionRequest.file_containing_symbol, and then file_descriptor_response.file_descriptor_proto.
    reflect = channel.stream_stream("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo")
    (reply,) = reflect(iter([b"".join(wire.field(4, [SERVICE.encode()]))]))
    pool = descriptor_pool.DescriptorPool()
    pool.Add(descriptor_pb2.FileDescriptorProto.FromString(wire._find(wire._find(memoryview(reply), 4), 1)))

    def compare(ours, theirs):
        for field in ours.fields:
            other = theirs.fields_by_name[field.name]
            assert (field.number, field.type, field.is_repeated) == (other.number, other.type, other.is_repeated)
            if field.message_type:
                compare(field.message_type, other.message_type)
            for value in field.enum_type.values if field.enum_type else ():
                assert value.number == other.enum_type.values_by_name[value.name].number

    ours = pool.FindServiceByName(SERVICE).methods_by_name
    for method in pb.DESCRIPTOR.services_by_name["GRPCInferenceService"].methods:
        assert ours[method.name].client_streaming == method.client_streaming
        compare(ours[method.name].input_type, method.input_type)
        compare(ours[method.name].output_type, method.output_type)


def product(a=None, b=None, raw=(bytes(8), bytes(8))):
    inputs = [
        {"name": "A", "datatype": "FP32", "shape": [1, 2], **(a or {})},
        {"name": "B", "datatype": "FP32", "shape": [2, 1], **(b or {})},
    ]
    return pb.ModelInferRequest(model_name="gemm", inputs=inputs, raw_input_contents=raw)


def test_typed_contents(infer):
    b = {"datatype": "FP64", "contents": {"fp64_contents": [3, 4]}}
    response = infer(product({"contents": {"fp32_contents": [1, 2]}}, b, raw=()))
    assert (response.outputs[0].datatype, response.raw_output_contents) == ("FP64", [np.float64(11).tobytes()])


def test_fields_may_come_in_any_order(infer):
    a, b = ints(1, 3000), ints(3000, 1)
    parts = [
        pb.ModelInferRequest(raw_input_contents=[a.tobytes()]),
        product({"shape": a.shape}, {"shape": b.shape}, raw=[b.tobytes()]),
        pb.ModelInferRequest(id="last"),
    ]
    response = infer(b"".join(part.SerializeToString() for part in parts))
    assert response.id == "last"
    assert_same(np.frombuffer(response.raw_output_contents[0], np.float32), (a @ b)[0])


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (product(raw=[bytes(8)]), "B has no entry"),
        (product(raw=[bytes(8)] * 3), "more entries"),
        (product(raw=[bytes(7), bytes(8)]), r"A has 7 bytes, but FP32 \[1, 2\] takes 8"),
        (product({"contents": {"fp32_contents": [1, 2]}}), "cannot be mixed"),
        (product({"datatype": "FP16"}, raw=()), "must come in raw"),
        (product({"shape": [-1, -2]}), "negative"),
        (product({"shape": [2**61, 2**61]}), "too large"),
        (product({"shape": [2**40, 0]}, {"shape": [0, 1]}, [b"", b""]), "rows"),
        (product({"shape": []}), "0 dimensions"),
        (product({"shape": [1] * 65}), "65 dimensions"),
        (product({"shape": [1] * 2_000_000}), "the limit"),
        (product(b={"name": "A"}), "twice"),
        (product(raw=[b""] * 1000), "the limit"),
        (product().SerializeToString()[:-1], "not a valid"),
        (product().SerializeToString() + b"\x3a\xff\xff\xff\xff\x07", "not a valid"),
        (product().SerializeToString() + b"\x00", "not a valid"),
        (product().SerializeToString() + b"\x78\x01", "field number 15"),
        (pb.ModelInferRequest(id="x" * 2000), "id has 2000 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_messages_are_refused(infer, request_, message):
    with pytest.raises(grpc.RpcError, match=message) as raised:
        infer(request_)
    assert raised.value.code() in (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.RESOURCE_EXHAUSTED)


def test_each_damaged_message_on_a_stream_gets_one_answer(channel):
    request = product()
    request.parameters["top_k"].int64_param = 1
    request.outputs.add(name="INDICES")
    good, choose, messages = request.SerializeToString(), random.Random(0), []
    for _ in range(2000):
        damaged = bytearray(good)
        for _ in range(choose.randint(1, 3)):
            damaged[choose.randrange(len(good))] = choose.choice([0, 1, 2, 127, 255, choose.randrange(256)])
        messages.append(bytes(damaged))
    stream = channel.stream_stream(f"/{SERVICE}/ModelStreamInfer")
    answers = [pb.ModelStreamInferResponse.FromString(reply) for reply in stream(iter([*messages, good]))]
    assert len(answers) == 2001
    assert all(bool(answer.error_message) != bool(answer.infer_response.outputs) for answer in answers)
    assert answers[-1].infer_response.raw_output_contents == [bytes(8)]
