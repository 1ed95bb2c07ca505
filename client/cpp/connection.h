// The channels to a server or its replicas, and the rule for retries.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "client/cpp/credentials.h"
#include "client/cpp/options.h"
#include "proto/wire.h"

namespace gemmserve {

using Stub = v1::GemmService::Stub;

// The payload of each message, where a file or an operand travels in several.
inline constexpr size_t kPieceBytes = 1 << 20;

// A channel with connections of its own, which takes messages of any size. Calls go to each of the address's replicas
// in turn, unless it is `sticky`: then all go to one, for as long as that connection lasts.
std::shared_ptr<grpc::Channel> MakeChannel(const std::string& address, const Credentials& credentials = {},
                                           bool sticky = false);

// One of a Connection's channels.
struct Route {
  size_t index = 0;  // Any number.
  bool sticky = false;
};

// Thread-safe. A channel connects when it is first used.
class Connection {
 public:
  Connection(std::string address, const ClientOptions& options, Credentials credentials);

  const ClientOptions& options() const { return options_; }
  const std::shared_ptr<grpc::Channel>& channel(Route route = {}) const { return channels_[Position(route)]; }
  Stub& stub(Route route) const { return *stubs_[Position(route)]; }

  // Adds the token.
  void Authorize(grpc::ClientContext& context) const;

  // Makes `call`, which must be safe to repeat, until it succeeds or there is no point in another try.
  using Call = absl::FunctionRef<absl::Status(Stub&, grpc::ClientContext&)>;
  absl::Status Retry(Call call, absl::Time deadline = absl::InfiniteFuture(), Route route = {});

  // Says, if that is what `status` means, that nothing answers at the address.
  absl::Status Explain(const absl::Status& status, Route route = {}) const;

 private:
  size_t Position(Route route) const { return route.index % options_.connections * 2 + (route.sticky ? 1 : 0); }
  bool IsConnected(Route route) const { return channel(route)->GetState(false) == GRPC_CHANNEL_READY; }

  const std::string address_;
  const ClientOptions options_;
  const Credentials credentials_;
  std::vector<std::shared_ptr<grpc::Channel>> channels_;
  std::vector<std::unique_ptr<Stub>> stubs_;
  std::atomic<bool> has_answered_ = false;
};

}  // namespace gemmserve
