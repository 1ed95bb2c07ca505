// The channels to a server, and the rule for retries.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "client/cpp/options.h"
#include "proto/wire.h"

namespace gemmserve {

using Stub = v1::GemmService::Stub;

// A channel with a connection of its own, which takes messages of any size.
std::shared_ptr<grpc::Channel> MakeChannel(const std::string& address);

// Thread-safe.
class Connection {
 public:
  Connection(std::string address, const ClientOptions& options);

  const ClientOptions& options() const { return options_; }
  const std::shared_ptr<grpc::Channel>& channel() const { return channels_.front(); }
  Stub& stub(size_t index) const { return *stubs_[index % stubs_.size()]; }

  // Makes `call`, which must be safe to repeat, until it succeeds or there is no point in another try.
  using Call = absl::FunctionRef<absl::Status(Stub&, grpc::ClientContext&)>;
  absl::Status Retry(Call call, absl::Time deadline = absl::InfiniteFuture(), size_t channel = 0);

  // Whether the server never saw the call, or refused it for now.
  static bool IsTransient(const absl::Status& status);

  // Says, if that is what `status` means, that nothing answers at the address.
  absl::Status Explain(const absl::Status& status) const;

 private:
  const std::string address_;
  const ClientOptions options_;
  std::vector<std::shared_ptr<grpc::Channel>> channels_;
  std::vector<std::unique_ptr<Stub>> stubs_;
  std::atomic<bool> has_answered_ = false;
};

}  // namespace gemmserve
