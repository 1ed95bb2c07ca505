// Serves one ModelStreamInfer call. Responses keep the order of their requests, as Triton's do.
#pragma once

#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include "server/inference/translation.h"

namespace gemmserve {

// The reactor deletes itself.
grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>* StartInferStream(InferenceBackend& shared,
                                                                              grpc::CallbackServerContext& context);

}  // namespace gemmserve
