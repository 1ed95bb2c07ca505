// A workload's requests and replies as the bytes of a unary call, in each protocol that the server speaks.
#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <string>

#include "absl/status/statusor.h"
#include "client/load/workload.h"

namespace gemmserve {

struct Protocol {
  struct Reply {
    absl::Cord values;
    absl::Cord indices;
  };

  static Protocol Native();
  // The Open Inference Protocol, to which a file of one matrix is a model.
  static Protocol Inference();

  std::string method;
  grpc::ByteBuffer (*encode)(const Workload& workload, int weight, int variant);
  // Consumes `bytes`.
  absl::StatusOr<Reply> (*decode)(grpc::ByteBuffer& bytes);
};

}  // namespace gemmserve
