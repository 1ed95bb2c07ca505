#include "server/inference/framing.h"

#include <grpcpp/support/proto_buffer_reader.h>

#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/wire_format_lite.h"
#include "proto/errors.h"
#include "proto/wire.h"
#include "server/rpc/call_context.h"

namespace gemmserve {
namespace {

namespace io = google::protobuf::io;
using Format = google::protobuf::internal::WireFormatLite;

// Far more than the parameters and the tensors of any request that could succeed.
constexpr int kMostFields = 256;

constexpr uint32_t TagOf(int number) { return Format::MakeTag(number, Format::WIRETYPE_LENGTH_DELIMITED); }

// With a tag of one byte.
size_t FieldBytes(size_t bytes) { return 1 + Format::LengthDelimitedSize(bytes); }

void StartField(int number, size_t bytes, io::CodedOutputStream& output) {
  output.WriteTag(TagOf(number));
  output.WriteVarint64(bytes);
}

absl::Status SplitRaw(grpc::ByteBuffer& bytes, std::string& rest, RawTensors& raw) {
  auto invalid = [] { return absl::InvalidArgumentError("the message is not a valid inference.ModelInferRequest"); };
  if (!bytes.Valid()) return invalid();
  grpc::ProtoBufferReader reader(&bytes);
  io::CodedInputStream input(&reader);
  io::StringOutputStream writer(&rest);
  io::CodedOutputStream output(&writer);
  int fields = 0;
  // This reader takes tags and lengths of up to 10 bytes, and protobuf's parser only 5.
  int position = 0;
  auto was_short = [&] { return input.CurrentPosition() - std::exchange(position, input.CurrentPosition()) <= 5; };
  for (; const uint32_t tag = input.ReadTag(); position = input.CurrentPosition()) {
    if (++fields > kMostFields) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the request has more than ", kMostFields, " parameters and tensors, which is the limit"));
    }
    if (Format::GetTagWireType(tag) != Format::WIRETYPE_LENGTH_DELIMITED) {
      if (!Format::SkipField(&input, tag, &output)) return invalid();
      continue;
    }
    int size = 0;
    absl::Cord value;
    if (!was_short() || !input.ReadVarintSizeAsInt(&size) || !was_short() || !input.ReadCord(&value, size))
      return invalid();
    if (tag == TagOf(inference::ModelInferRequest::kRawInputContentsFieldNumber)) {
      raw.push_back(std::move(value));
    } else {
      StartField(Format::GetTagFieldNumber(tag), size, output);
      output.WriteCord(value);
    }
  }
  return input.ConsumedEntireMessage() ? absl::OkStatus() : invalid();
}

}  // namespace

absl::Status ParseInferRequest(grpc::ByteBuffer& bytes, inference::ModelInferRequest& request, RawTensors& raw) {
  std::string rest;
  const absl::Status split = SplitRaw(bytes, rest, raw);
  bytes.Clear();
  ABSL_RETURN_IF_ERROR(split);
  const grpc::Slice slice(rest.data(), rest.size(), grpc::Slice::STATIC_SLICE);
  grpc::ByteBuffer others(&slice, 1);
  ABSL_RETURN_IF_ERROR(ParseRequest(others, request));
  return wire::RefuseUnknownFields(request, "request");
}

grpc::ByteBuffer SerializeInferResponse(const inference::ModelInferResponse& response, const RawTensors& raw,
                                        std::optional<std::string_view> stream_error) {
  size_t size = response.ByteSizeLong();
  for (const absl::Cord& tensor : raw) size += FieldBytes(tensor.size());
  const size_t total = stream_error ? FieldBytes(stream_error->size()) + FieldBytes(size) : size;

  return wire::Write(total, [&](io::CodedOutputStream& output) {
    if (stream_error) {
      StartField(inference::ModelStreamInferResponse::kErrorMessageFieldNumber, stream_error->size(), output);
      output.WriteString(*stream_error);
      StartField(inference::ModelStreamInferResponse::kInferResponseFieldNumber, size, output);
    }
    response.SerializeWithCachedSizes(&output);
    for (const absl::Cord& tensor : raw) {
      StartField(inference::ModelInferResponse::kRawOutputContentsFieldNumber, tensor.size(), output);
      output.WriteCord(tensor);
    }
  });
}

}  // namespace gemmserve
