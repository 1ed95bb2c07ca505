// Turns one ModelInferRequest into a MultiplyRequest, and the outcome of that into the reply.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>

#include <cstdint>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "server/inference/inputs.h"
#include "server/inference/statistics.h"
#include "server/rpc/backend.h"

namespace gemmserve {

// What the calls of the inference protocol share.
struct InferenceBackend {
  explicit InferenceBackend(Backend& backend) : backend(backend), regions(backend) {}

  Backend& backend;
  NamedRegions regions;
  Statistics statistics;
};

class Translation {
 public:
  // Consumes `bytes`. The job's arrival is set, and a timeout brings its deadline forward.
  absl::Status Decode(InferenceBackend& shared, const grpc::ServerContextBase& context, grpc::ByteBuffer& bytes,
                      v1::MultiplyRequest& request, Job& job);

  void Ran(const BatchReport& batch) { tally_.Ran(batch); }

  // One of these is called once, whether or not Decode was.
  absl::StatusOr<grpc::ByteBuffer> Encode(const absl::Status& status, const v1::MultiplyResponse& response);
  grpc::ByteBuffer EncodeForStream(const absl::Status& status, const v1::MultiplyResponse& response);

 private:
  enum class Output : uint8_t { kD, kIndices };

  absl::Status ChooseOutputs(const inference::ModelInferRequest& from, DType type, NamedRegions& regions,
                             const grpc::ServerContextBase& context, v1::MultiplyRequest& to);
  void Describe(const absl::Status& status, const v1::MultiplyResponse& from, inference::ModelInferResponse& to,
                RawTensors& raw);

  std::string id_;
  std::string model_;
  int64_t version_ = 0;
  Shape shape_;  // Of each output.
  bool has_top_k_ = false;
  absl::InlinedVector<Output, 2> outputs_;  // Those that were asked for. None means all.
  RequestTally tally_;
};

}  // namespace gemmserve
