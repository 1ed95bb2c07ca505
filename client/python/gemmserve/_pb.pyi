from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DataType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DATA_TYPE_UNSPECIFIED: _ClassVar[DataType]
    DATA_TYPE_F16: _ClassVar[DataType]
    DATA_TYPE_BF16: _ClassVar[DataType]
    DATA_TYPE_F32: _ClassVar[DataType]
    DATA_TYPE_F64: _ClassVar[DataType]

class Order(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ORDER_UNSPECIFIED: _ClassVar[Order]
    ORDER_ROW_MAJOR: _ClassVar[Order]
    ORDER_COLUMN_MAJOR: _ClassVar[Order]

class Precision(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PRECISION_UNSPECIFIED: _ClassVar[Precision]
    PRECISION_EXACT: _ClassVar[Precision]
    PRECISION_FAST: _ClassVar[Precision]

class Activation(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ACTIVATION_UNSPECIFIED: _ClassVar[Activation]
    ACTIVATION_RELU: _ClassVar[Activation]
    ACTIVATION_GELU: _ClassVar[Activation]
    ACTIVATION_GELU_TANH: _ClassVar[Activation]
    ACTIVATION_SILU: _ClassVar[Activation]
    ACTIVATION_SIGMOID: _ClassVar[Activation]
    ACTIVATION_TANH: _ClassVar[Activation]

class Priority(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PRIORITY_UNSPECIFIED: _ClassVar[Priority]
    PRIORITY_LOW: _ClassVar[Priority]
    PRIORITY_NORMAL: _ClassVar[Priority]
    PRIORITY_HIGH: _ClassVar[Priority]
DATA_TYPE_UNSPECIFIED: DataType
DATA_TYPE_F16: DataType
DATA_TYPE_BF16: DataType
DATA_TYPE_F32: DataType
DATA_TYPE_F64: DataType
ORDER_UNSPECIFIED: Order
ORDER_ROW_MAJOR: Order
ORDER_COLUMN_MAJOR: Order
PRECISION_UNSPECIFIED: Precision
PRECISION_EXACT: Precision
PRECISION_FAST: Precision
ACTIVATION_UNSPECIFIED: Activation
ACTIVATION_RELU: Activation
ACTIVATION_GELU: Activation
ACTIVATION_GELU_TANH: Activation
ACTIVATION_SILU: Activation
ACTIVATION_SIGMOID: Activation
ACTIVATION_TANH: Activation
PRIORITY_UNSPECIFIED: Priority
PRIORITY_LOW: Priority
PRIORITY_NORMAL: Priority
PRIORITY_HIGH: Priority

class SharedLocation(_message.Message):
    __slots__ = ("region", "offset_bytes")
    REGION_FIELD_NUMBER: _ClassVar[int]
    OFFSET_BYTES_FIELD_NUMBER: _ClassVar[int]
    region: str
    offset_bytes: int
    def __init__(self, region: _Optional[str] = ..., offset_bytes: _Optional[int] = ...) -> None: ...

class Matrix(_message.Message):
    __slots__ = ("type", "rows", "cols", "order", "leading_dimension", "data", "count", "shared")
    TYPE_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    COLS_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    LEADING_DIMENSION_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    SHARED_FIELD_NUMBER: _ClassVar[int]
    type: DataType
    rows: int
    cols: int
    order: Order
    leading_dimension: int
    data: bytes
    count: int
    shared: SharedLocation
    def __init__(self, type: _Optional[_Union[DataType, str]] = ..., rows: _Optional[int] = ..., cols: _Optional[int] = ..., order: _Optional[_Union[Order, str]] = ..., leading_dimension: _Optional[int] = ..., data: _Optional[bytes] = ..., count: _Optional[int] = ..., shared: _Optional[_Union[SharedLocation, _Mapping]] = ...) -> None: ...

class Operand(_message.Message):
    __slots__ = ("matrix", "stored", "held", "version", "range")
    MATRIX_FIELD_NUMBER: _ClassVar[int]
    STORED_FIELD_NUMBER: _ClassVar[int]
    HELD_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    RANGE_FIELD_NUMBER: _ClassVar[int]
    matrix: Matrix
    stored: str
    held: str
    version: int
    range: Range
    def __init__(self, matrix: _Optional[_Union[Matrix, _Mapping]] = ..., stored: _Optional[str] = ..., held: _Optional[str] = ..., version: _Optional[int] = ..., range: _Optional[_Union[Range, _Mapping]] = ...) -> None: ...

class Range(_message.Message):
    __slots__ = ("first", "count")
    FIRST_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    first: int
    count: int
    def __init__(self, first: _Optional[int] = ..., count: _Optional[int] = ...) -> None: ...

class Layer(_message.Message):
    __slots__ = ("b", "transpose_b", "alpha", "beta", "c", "bias", "activation", "normalize")
    B_FIELD_NUMBER: _ClassVar[int]
    TRANSPOSE_B_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    BETA_FIELD_NUMBER: _ClassVar[int]
    C_FIELD_NUMBER: _ClassVar[int]
    BIAS_FIELD_NUMBER: _ClassVar[int]
    ACTIVATION_FIELD_NUMBER: _ClassVar[int]
    NORMALIZE_FIELD_NUMBER: _ClassVar[int]
    b: Operand
    transpose_b: bool
    alpha: float
    beta: float
    c: Matrix
    bias: Operand
    activation: Activation
    normalize: bool
    def __init__(self, b: _Optional[_Union[Operand, _Mapping]] = ..., transpose_b: _Optional[bool] = ..., alpha: _Optional[float] = ..., beta: _Optional[float] = ..., c: _Optional[_Union[Matrix, _Mapping]] = ..., bias: _Optional[_Union[Operand, _Mapping]] = ..., activation: _Optional[_Union[Activation, str]] = ..., normalize: _Optional[bool] = ...) -> None: ...

class MultiplyRequest(_message.Message):
    __slots__ = ("a", "transpose_a", "layers", "output_type", "output_order", "output_leading_dimension", "precision", "priority", "output_shared", "model", "top_k", "indices_shared")
    A_FIELD_NUMBER: _ClassVar[int]
    TRANSPOSE_A_FIELD_NUMBER: _ClassVar[int]
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_TYPE_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_ORDER_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_LEADING_DIMENSION_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_SHARED_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    INDICES_SHARED_FIELD_NUMBER: _ClassVar[int]
    a: Matrix
    transpose_a: bool
    layers: _containers.RepeatedCompositeFieldContainer[Layer]
    output_type: DataType
    output_order: Order
    output_leading_dimension: int
    precision: Precision
    priority: Priority
    output_shared: SharedLocation
    model: FileVersion
    top_k: int
    indices_shared: SharedLocation
    def __init__(self, a: _Optional[_Union[Matrix, _Mapping]] = ..., transpose_a: _Optional[bool] = ..., layers: _Optional[_Iterable[_Union[Layer, _Mapping]]] = ..., output_type: _Optional[_Union[DataType, str]] = ..., output_order: _Optional[_Union[Order, str]] = ..., output_leading_dimension: _Optional[int] = ..., precision: _Optional[_Union[Precision, str]] = ..., priority: _Optional[_Union[Priority, str]] = ..., output_shared: _Optional[_Union[SharedLocation, _Mapping]] = ..., model: _Optional[_Union[FileVersion, _Mapping]] = ..., top_k: _Optional[int] = ..., indices_shared: _Optional[_Union[SharedLocation, _Mapping]] = ...) -> None: ...

class MultiplyResponse(_message.Message):
    __slots__ = ("d", "versions", "indices")
    D_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    d: Matrix
    versions: _containers.RepeatedCompositeFieldContainer[FileVersion]
    indices: bytes
    def __init__(self, d: _Optional[_Union[Matrix, _Mapping]] = ..., versions: _Optional[_Iterable[_Union[FileVersion, _Mapping]]] = ..., indices: _Optional[bytes] = ...) -> None: ...

class MultiplyStreamRequest(_message.Message):
    __slots__ = ("calls",)
    CALLS_FIELD_NUMBER: _ClassVar[int]
    calls: _containers.RepeatedCompositeFieldContainer[StreamCall]
    def __init__(self, calls: _Optional[_Iterable[_Union[StreamCall, _Mapping]]] = ...) -> None: ...

class StreamCall(_message.Message):
    __slots__ = ("id", "request", "timeout_microseconds")
    ID_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_MICROSECONDS_FIELD_NUMBER: _ClassVar[int]
    id: int
    request: MultiplyRequest
    timeout_microseconds: int
    def __init__(self, id: _Optional[int] = ..., request: _Optional[_Union[MultiplyRequest, _Mapping]] = ..., timeout_microseconds: _Optional[int] = ...) -> None: ...

class MultiplyStreamResponse(_message.Message):
    __slots__ = ("results",)
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[StreamResult]
    def __init__(self, results: _Optional[_Iterable[_Union[StreamResult, _Mapping]]] = ...) -> None: ...

class StreamResult(_message.Message):
    __slots__ = ("id", "response", "error")
    ID_FIELD_NUMBER: _ClassVar[int]
    RESPONSE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    id: int
    response: MultiplyResponse
    error: Error
    def __init__(self, id: _Optional[int] = ..., response: _Optional[_Union[MultiplyResponse, _Mapping]] = ..., error: _Optional[_Union[Error, _Mapping]] = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ("code", "message", "details")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    DETAILS_FIELD_NUMBER: _ClassVar[int]
    code: int
    message: str
    details: _containers.RepeatedCompositeFieldContainer[ErrorDetail]
    def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ..., details: _Optional[_Iterable[_Union[ErrorDetail, _Mapping]]] = ...) -> None: ...

class ErrorDetail(_message.Message):
    __slots__ = ("type_url", "value")
    TYPE_URL_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    type_url: str
    value: bytes
    def __init__(self, type_url: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...

class ErrorInfo(_message.Message):
    __slots__ = ("reason", "domain", "metadata")
    class MetadataEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    REASON_FIELD_NUMBER: _ClassVar[int]
    DOMAIN_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    reason: str
    domain: str
    metadata: _containers.ScalarMap[str, str]
    def __init__(self, reason: _Optional[str] = ..., domain: _Optional[str] = ..., metadata: _Optional[_Mapping[str, str]] = ...) -> None: ...

class HoldOperandRequest(_message.Message):
    __slots__ = ("b", "a_type", "precision")
    B_FIELD_NUMBER: _ClassVar[int]
    A_TYPE_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    b: Matrix
    a_type: DataType
    precision: Precision
    def __init__(self, b: _Optional[_Union[Matrix, _Mapping]] = ..., a_type: _Optional[_Union[DataType, str]] = ..., precision: _Optional[_Union[Precision, str]] = ...) -> None: ...

class HoldOperandResponse(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class ShareMemoryRequest(_message.Message):
    __slots__ = ("key",)
    KEY_FIELD_NUMBER: _ClassVar[int]
    key: str
    def __init__(self, key: _Optional[str] = ...) -> None: ...

class ShareMemoryResponse(_message.Message):
    __slots__ = ("challenge", "region")
    CHALLENGE_FIELD_NUMBER: _ClassVar[int]
    REGION_FIELD_NUMBER: _ClassVar[int]
    challenge: bytes
    region: str
    def __init__(self, challenge: _Optional[bytes] = ..., region: _Optional[str] = ...) -> None: ...

class FileVersion(_message.Message):
    __slots__ = ("name", "version")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: int
    def __init__(self, name: _Optional[str] = ..., version: _Optional[int] = ...) -> None: ...

class UploadRequest(_message.Message):
    __slots__ = ("name", "data")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    name: str
    data: bytes
    def __init__(self, name: _Optional[str] = ..., data: _Optional[bytes] = ...) -> None: ...

class UploadResponse(_message.Message):
    __slots__ = ("file",)
    FILE_FIELD_NUMBER: _ClassVar[int]
    file: FileInfo
    def __init__(self, file: _Optional[_Union[FileInfo, _Mapping]] = ...) -> None: ...

class DownloadRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class DownloadResponse(_message.Message):
    __slots__ = ("file", "data")
    FILE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    file: FileVersion
    data: bytes
    def __init__(self, file: _Optional[_Union[FileVersion, _Mapping]] = ..., data: _Optional[bytes] = ...) -> None: ...

class GetFileRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class GetFileResponse(_message.Message):
    __slots__ = ("file",)
    FILE_FIELD_NUMBER: _ClassVar[int]
    file: FileInfo
    def __init__(self, file: _Optional[_Union[FileInfo, _Mapping]] = ...) -> None: ...

class ListFilesRequest(_message.Message):
    __slots__ = ("page_size", "page_token")
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListFilesResponse(_message.Message):
    __slots__ = ("files", "next_page_token")
    FILES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    files: _containers.RepeatedCompositeFieldContainer[FileInfo]
    next_page_token: str
    def __init__(self, files: _Optional[_Iterable[_Union[FileInfo, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class FileInfo(_message.Message):
    __slots__ = ("name", "version", "size_bytes", "tensors", "error", "model")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: int
    size_bytes: int
    tensors: _containers.RepeatedCompositeFieldContainer[TensorInfo]
    error: str
    model: Model
    def __init__(self, name: _Optional[str] = ..., version: _Optional[int] = ..., size_bytes: _Optional[int] = ..., tensors: _Optional[_Iterable[_Union[TensorInfo, _Mapping]]] = ..., error: _Optional[str] = ..., model: _Optional[_Union[Model, _Mapping]] = ...) -> None: ...

class Model(_message.Message):
    __slots__ = ("layers", "top_k", "input_cols", "output_cols", "type")
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    INPUT_COLS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_COLS_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    layers: _containers.RepeatedCompositeFieldContainer[Layer]
    top_k: int
    input_cols: int
    output_cols: int
    type: DataType
    def __init__(self, layers: _Optional[_Iterable[_Union[Layer, _Mapping]]] = ..., top_k: _Optional[int] = ..., input_cols: _Optional[int] = ..., output_cols: _Optional[int] = ..., type: _Optional[_Union[DataType, str]] = ...) -> None: ...

class TensorInfo(_message.Message):
    __slots__ = ("name", "type", "shape")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    name: str
    type: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, name: _Optional[str] = ..., type: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ...) -> None: ...

class DeleteFileRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class DeleteFileResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetServerInfoRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetServerInfoResponse(_message.Message):
    __slots__ = ("version", "device", "device_name", "kernels", "device_memory_bytes", "max_message_bytes", "staging_bytes", "shared_memory", "max_layers", "max_top_k")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_NAME_FIELD_NUMBER: _ClassVar[int]
    KERNELS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_MESSAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    STAGING_BYTES_FIELD_NUMBER: _ClassVar[int]
    SHARED_MEMORY_FIELD_NUMBER: _ClassVar[int]
    MAX_LAYERS_FIELD_NUMBER: _ClassVar[int]
    MAX_TOP_K_FIELD_NUMBER: _ClassVar[int]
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
    def __init__(self, version: _Optional[str] = ..., device: _Optional[str] = ..., device_name: _Optional[str] = ..., kernels: _Optional[str] = ..., device_memory_bytes: _Optional[int] = ..., max_message_bytes: _Optional[int] = ..., staging_bytes: _Optional[int] = ..., shared_memory: _Optional[bool] = ..., max_layers: _Optional[int] = ..., max_top_k: _Optional[int] = ...) -> None: ...
