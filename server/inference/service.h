// inference.GRPCInferenceService. Its requests become those of gemm.proto, and take the same way from there.
#pragma once

#include <memory>

#include "server/rpc/backend.h"
#include "server/rpc/unary_call.h"

namespace gemmserve {

class InferenceService {
 public:
  static std::unique_ptr<InferenceService> Make(Backend& backend);
  virtual ~InferenceService() = default;

  // For grpc::ServerBuilder.
  virtual grpc::Service* service() = 0;
  // For another gRPC server. It has only ServerLive and ServerReady.
  virtual grpc::Service* probe_service() = 0;
  // For each UnaryWorker.
  virtual UnaryCall::Spawn InferCalls() = 0;
  // To be told the port that the server has bound. Until then shared memory is refused.
  virtual void set_port(int port) = 0;
};

}  // namespace gemmserve
