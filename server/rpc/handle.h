// For calls that have a thread of their own.
#pragma once

#include "absl/functional/function_ref.h"
#include "server/rpc/backend.h"
#include "server/rpc/call_context.h"

namespace gemmserve {

// Runs `body` inside the gate, and accounts for it.
inline grpc::Status Handle(Backend& backend, Method method, grpc::ServerContext& context,
                           absl::FunctionRef<absl::Status()> body) {
  ++backend.calls_begun;
  const Gate::Pass pass = backend.gate.Enter();
  const absl::Status status = pass ? body() : StoppingError();
  backend.Account(method, status);
  return Conclude(context, status);
}

}  // namespace gemmserve
