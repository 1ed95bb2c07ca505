// gRPC as any client has it, without the help of ours.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/security/credentials.h>

#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace gemmserve::testing {

// A connection of its own, which takes replies of any size.
std::shared_ptr<grpc::Channel> RawChannel(
    const std::string& address,
    const std::shared_ptr<grpc::ChannelCredentials>& credentials = grpc::InsecureChannelCredentials(),
    grpc::ChannelArguments arguments = {});

// Sends one message to `method`, of any kind, and returns all that comes back.
absl::StatusOr<std::string> RawCall(const std::shared_ptr<grpc::Channel>& channel, const std::string& method,
                                    const std::string& message = "", const std::string& authorization = "");

// Whether the standard health service says SERVING.
bool IsServing(const std::shared_ptr<grpc::Channel>& channel);

// Polls for up to a minute.
bool Eventually(absl::FunctionRef<bool()> condition);

}  // namespace gemmserve::testing
