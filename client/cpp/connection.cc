#include "client/cpp/connection.h"

#include <grpcpp/create_channel.h>

#include <algorithm>
#include <utility>

#include "absl/random/random.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "proto/errors.h"
#include "tensor/text.h"

namespace gemmserve {
namespace {

std::optional<absl::Duration> Pushback(const grpc::ClientContext& context) {
  const auto& trailers = context.GetServerTrailingMetadata();
  const auto found = trailers.find({wire::kPushbackKey.data(), wire::kPushbackKey.size()});
  int milliseconds = 0;
  if (found == trailers.end() || !absl::SimpleAtoi({found->second.data(), found->second.size()}, &milliseconds))
    return {};
  return absl::Milliseconds(milliseconds);
}

}  // namespace

std::shared_ptr<grpc::Channel> MakeChannel(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetMaxReceiveMessageSize(-1);
  // gRPC retries only what fits its buffer, and pays for that on every call.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

Connection::Connection(std::string address, const ClientOptions& options)
    : address_(std::move(address)), options_(options) {
  for (int i = 0; i < options.connections; ++i) {
    stubs_.push_back(v1::GemmService::NewStub(channels_.emplace_back(MakeChannel(address_))));
  }
}

// This client never cancels, so CANCELLED comes from a server that is shutting down.
bool Connection::IsTransient(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsCancelled(status);
}

absl::Status Connection::Explain(const absl::Status& status) const {
  if (!absl::IsUnavailable(status) || channel()->GetState(false) == GRPC_CHANNEL_READY) return status;
  return absl::UnavailableError(absl::StrCat("no gemmserve answers at ", Quote(address_), " (", status.message(), ")"));
}

absl::Status Connection::Retry(Call call, absl::Time deadline, size_t channel) {
  absl::Time give_up = absl::InfiniteFuture();
  for (absl::Duration backoff = absl::Milliseconds(10);; backoff = std::min(2 * backoff, absl::Milliseconds(500))) {
    grpc::ClientContext context;
    context.set_deadline(absl::ToChronoTime(deadline));
    absl::Status status = call(stub(channel), context);
    if (!IsTransient(status)) {
      if (!has_answered_) has_answered_ = true;
      return status;
    }
    if (channels_[channel % channels_.size()]->GetState(false) == GRPC_CHANNEL_READY) has_answered_ = true;
    thread_local absl::InsecureBitGen random;
    const absl::Duration wait = Pushback(context).value_or(backoff * absl::Uniform(random, 0.5, 1.5));
    give_up = std::min({give_up, deadline, absl::Now() + options_.retry_time});
    if (!has_answered_ || absl::Now() + wait >= give_up) return Explain(status);
    absl::SleepFor(wait);
  }
}

}  // namespace gemmserve
