// Serves one MultiplyStream call.
#pragma once

#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include "server/rpc/backend.h"

namespace gemmserve {

// The reactor deletes itself.
grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>* StartMultiplyStream(Backend& backend,
                                                                                 grpc::CallbackServerContext& context);

}  // namespace gemmserve
