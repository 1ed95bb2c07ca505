// gRPC and HTTP as any client has them, without the help of ours.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/security/credentials.h>

#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "tensor/file.h"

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

// A TCP connection to the port of `address`, on loopback.
File Dial(const std::string& address);

// The body of the answer to a GET on loopback.
std::string HttpGet(const std::string& address, const std::string& path);
double MetricIn(const std::string& text, const std::string& series);

// Polls for up to a minute.
bool Eventually(absl::FunctionRef<bool()> condition);

}  // namespace gemmserve::testing
