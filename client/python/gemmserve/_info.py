"""What a server says about itself and its files."""

from dataclasses import dataclass, fields

from gemmserve import _pb as pb
from gemmserve import _wire as wire
from gemmserve._arrays import DType, Shape
from gemmserve._queries import Activation, Layer, Precision, Priority

ACTIVATIONS: dict[Activation | None, pb.Activation] = {
    None: pb.ACTIVATION_UNSPECIFIED,
    "relu": pb.ACTIVATION_RELU,
    "gelu": pb.ACTIVATION_GELU,
    "gelu-tanh": pb.ACTIVATION_GELU_TANH,
    "silu": pb.ACTIVATION_SILU,
    "sigmoid": pb.ACTIVATION_SIGMOID,
    "tanh": pb.ACTIVATION_TANH,
}
PRECISIONS: dict[Precision, pb.Precision] = {"exact": pb.PRECISION_UNSPECIFIED, "fast": pb.PRECISION_FAST}
PRIORITIES: dict[Priority, pb.Priority] = {
    "low": pb.PRIORITY_LOW,
    "normal": pb.PRIORITY_UNSPECIFIED,
    "high": pb.PRIORITY_HIGH,
}
_ACTIVATION_NAMES = {number: name for name, number in ACTIVATIONS.items()}
_DTYPES = {number: dtype for dtype, number in wire.TYPES.items()}


@dataclass(frozen=True)
class TensorInfo:
    type: str
    """As safetensors spells it. F16, BF16, F32 and F64 can be multiplied."""
    shape: Shape


@dataclass(frozen=True)
class ModelInfo:
    layers: list[Layer]
    top_k: int
    """0 if the model gives its whole result."""
    input_cols: int
    output_cols: int
    dtype: DType


@dataclass(frozen=True)
class FileInfo:
    name: str
    version: int
    size_bytes: int
    tensors: dict[str, TensorInfo]
    model: ModelInfo | None
    error: str
    """Why the file cannot be served. Empty if it can."""


@dataclass(frozen=True)
class ServerInfo:
    version: str
    device: str
    device_name: str
    kernels: str
    device_memory_bytes: int
    max_message_bytes: int
    staging_bytes: int
    shared_memory: bool
    max_layers: int
    max_top_k: int


def _layer(layer: pb.Layer) -> Layer:
    return Layer(
        layer.b.stored,
        transpose_b=layer.transpose_b,
        alpha=layer.alpha if layer.HasField("alpha") else 1,
        bias=layer.bias.stored or None,
        activation=_ACTIVATION_NAMES.get(layer.activation),
        normalize=layer.normalize,
    )


def file_info(file: pb.FileInfo) -> FileInfo:
    tensors = {tensor.name: TensorInfo(tensor.type, tuple(tensor.shape)) for tensor in file.tensors}
    model = None
    if file.HasField("model"):
        given = file.model
        layers = list(map(_layer, given.layers))
        model = ModelInfo(layers, given.top_k, given.input_cols, given.output_cols, _DTYPES[given.type])
    return FileInfo(file.name, file.version, file.size_bytes, tensors, model, file.error)


def server_info(response: pb.GetServerInfoResponse) -> ServerInfo:
    return ServerInfo(*(getattr(response, field.name) for field in fields(ServerInfo)))
