#include "client/load/protocol.h"

#include <array>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "inference/inference.pb.h"
#include "proto/wire.h"

namespace gemmserve {
namespace {

grpc::ByteBuffer EncodeNative(const Workload& workload, int weight, int variant) {
  const Array a = workload.a(variant);
  v1::MultiplyRequest request;
  wire::EncodeLayout({a.stack().first}, Order::kRowMajor, *request.mutable_a());
  request.mutable_a()->set_data(wire::Alias(a.data, a.bytes()));
  request.add_layers()->mutable_b()->set_stored(workload.name(weight));
  request.set_output_type(wire::Encode(workload.spec().output));
  request.set_top_k(workload.spec().top_k);
  return wire::Serialize(request);
}

absl::StatusOr<Protocol::Reply> DecodeNative(grpc::ByteBuffer& bytes) {
  v1::MultiplyResponse response;
  ABSL_RETURN_IF_ERROR(wire::Parse(bytes, response));
  return Protocol::Reply{response.d().data(), response.indices()};
}

std::string_view InferenceName(DType type) {
  return std::array{"FP16", "BF16", "FP32", "FP64"}[static_cast<int>(type)];
}

grpc::ByteBuffer EncodeInference(const Workload& workload, int weight, int variant) {
  const WorkloadSpec& spec = workload.spec();
  const Array a = workload.a(variant);
  inference::ModelInferRequest request;
  request.set_model_name(workload.name(weight));
  auto& input = *request.add_inputs();
  input.set_name("A");
  input.set_datatype(InferenceName(spec.type));
  input.mutable_shape()->Assign(a.shape.begin(), a.shape.end());
  request.add_raw_input_contents(std::string_view(reinterpret_cast<const char*>(a.data.get()), a.bytes()));
  auto& parameters = *request.mutable_parameters();
  if (spec.output != spec.type) parameters["out_dtype"].set_string_param(InferenceName(spec.output));
  if (spec.top_k != 0) parameters["top_k"].set_int64_param(spec.top_k);
  return wire::Serialize(request);
}

absl::StatusOr<Protocol::Reply> DecodeInference(grpc::ByteBuffer& bytes) {
  inference::ModelInferResponse response;
  ABSL_RETURN_IF_ERROR(wire::Parse(bytes, response));
  auto take = [&](int i) {
    return i < response.raw_output_contents_size() ? absl::Cord(std::move(*response.mutable_raw_output_contents(i)))
                                                   : absl::Cord();
  };
  return Protocol::Reply{take(0), take(1)};
}

}  // namespace

Protocol Protocol::Native() { return {"/gemmserve.v1.GemmService/Multiply", EncodeNative, DecodeNative}; }

Protocol Protocol::Inference() {
  return {"/inference.GRPCInferenceService/ModelInfer", EncodeInference, DecodeInference};
}

}  // namespace gemmserve
