// What handlers take from, and give back through, a gRPC context.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>

#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "google/protobuf/message.h"
#include "server/batch/job.h"

namespace gemmserve {

// A client is a connection.
ClientId ClientOf(const grpc::ServerContextBase& context);
absl::Time DeadlineOf(const grpc::ServerContextBase& context);

// Whether `address`, as gRPC spells a peer or as --listen takes it, is a Unix socket or on the loopback interface.
bool IsLocalAddress(std::string_view address);

// Consumes `bytes`. A field of 2 bytes can take a hundred once parsed, so a message of very many is refused first.
absl::Status ParseRequest(grpc::ByteBuffer& bytes, google::protobuf::Message& message);

// The call's final status. UNAVAILABLE comes with a jittered time to wait, so that clients do not return all at once.
grpc::Status Conclude(grpc::ServerContextBase& context, const absl::Status& status);

}  // namespace gemmserve
