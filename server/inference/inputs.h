// The input tensors of an inference request, as the matrices of a MultiplyRequest.
#pragma once

#include "absl/status/statusor.h"
#include "inference/inference.pb.h"
#include "proto/wire.h"
#include "server/inference/framing.h"
#include "server/inference/models.h"
#include "server/inference/regions.h"
#include "tensor/shape.h"

namespace gemmserve {

// What the last layer gives, before any top-k.
struct ResultForm {
  Shape shape;
  DType type;  // Unless the request names one.
};

// Moves the tensors of `from` and `raw` to `to`, whose options are set.
absl::StatusOr<ResultForm> TranslateInputs(const inference::ModelInferRequest& from, RawTensors& raw,
                                           const ServedModel& model, NamedRegions& regions,
                                           const grpc::ServerContextBase& context, v1::MultiplyRequest& to);

}  // namespace gemmserve
