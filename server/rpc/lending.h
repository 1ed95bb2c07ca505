// The calls through which a client lends the server something for as long as the call stays open. A client that dies
// leaves nothing behind.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "proto/wire.h"
#include "server/rpc/backend.h"

namespace gemmserve {

// The name under which requests find the thing, until this dies.
using Loan = std::shared_ptr<const std::string>;

using HoldStream = grpc::ServerReaderWriter<v1::HoldOperandResponse, v1::HoldOperandRequest>;
using ShareStream = grpc::ServerReaderWriter<v1::ShareMemoryResponse, v1::ShareMemoryRequest>;

// These return once the client has been told the name.
absl::StatusOr<Loan> ReceiveOperand(Backend& backend, const grpc::ServerContext& context, HoldStream& stream);
absl::StatusOr<Loan> ReceiveRegion(Backend& backend, const grpc::ServerContext& context, ShareStream& stream);

template <typename Response, typename Request>
void AwaitEnd(grpc::ServerReaderWriter<Response, Request>& stream) {
  for (Request ignored; stream.Read(&ignored);) {
  }
}

}  // namespace gemmserve
