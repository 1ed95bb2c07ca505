"""The messages of gemm.proto.

They are built from its descriptor, in a pool of their own, so they neither tie the package to one release of protobuf
nor clash with code that a user has generated. tools/python-proto.sh writes the descriptor and _pb.pyi.
"""

from importlib.resources import files

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_files = descriptor_pb2.FileDescriptorSet.FromString(files("gemmserve").joinpath("gemm.binpb").read_bytes())
DESCRIPTOR = descriptor_pool.DescriptorPool().AddSerializedFile(_files.file[0].SerializeToString())

for _name, _message in DESCRIPTOR.message_types_by_name.items():
    globals()[_name] = message_factory.GetMessageClass(_message)
for _enum in DESCRIPTOR.enum_types_by_name.values():
    globals().update({value.name: value.number for value in _enum.values})
    globals()[_enum.name] = int
