"""Shorthand for tritonclient."""

import tritonclient.grpc as grpcclient
from tritonclient.utils import np_to_triton_dtype


def tensors(**arrays):
    return [
        grpcclient.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
        for name, array in arrays.items()
    ]
