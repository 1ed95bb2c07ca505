#include "server/transport.h"

#include <netdb.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/strip.h"
#include "tensor/file.h"

namespace gemmserve {
namespace {

int Clamped(int64_t value) { return static_cast<int>(std::min<int64_t>(value, INT_MAX)); }
int Milliseconds(absl::Duration time) { return Clamped(absl::ToInt64Milliseconds(time)); }

bool AnswersAt(std::string_view path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  const absl::StatusOr<File> probe = File::Adopt(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "");
  return probe.ok() &&
         (connect(probe->descriptor(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0 || errno == EAGAIN);
}

bool IsBound(const addrinfo& address) {
  const absl::StatusOr<File> probe = File::Adopt(socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0), "");
  const int on = 1;
  return probe.ok() && setsockopt(probe->descriptor(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
         bind(probe->descriptor(), address.ai_addr, address.ai_addrlen) != 0 && errno == EADDRINUSE;
}

}  // namespace

TransportMemory::TransportMemory(int64_t staging_bytes) : bytes_(2 * staging_bytes + (128 << 20)) {
  quota_.Resize(bytes_).SetMaxThreads(kMostCallThreads);
}

void TransportMemory::Advance(absl::Duration elapsed, int64_t calls_begun) {
  // gRPC goes on refusing for about 5 s after it has room again.
  constexpr absl::Duration kPatience = absl::Seconds(8);
  constexpr absl::Duration kMoment = absl::Milliseconds(250);
  const bool calls_have_begun = std::exchange(calls_begun_, calls_begun) != calls_begun;
  silence_ = calls_have_begun || silence_ > kPatience + kMoment ? absl::ZeroDuration() : silence_ + elapsed;
  quota_.Resize(silence_ > kPatience ? bytes_ / 8 * 7 : bytes_);
}

void LimitTransport(const TransportLimits& limits, const TransportMemory& memory, grpc::ServerBuilder& builder) {
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // gRPC's refusal cannot say what to do instead, so a message that is somewhat too large gets as far as validation.
  builder.SetMaxReceiveMessageSize(Clamped(2 * limits.message_bytes));
  builder.SetResourceQuota(memory.quota());
  builder.AddChannelArgument(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS, kMostConnections);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMostCallsOnAConnection);
  // The quota bounds a burst. These would cancel part of one at random, from 1000 calls on.
  builder.AddChannelArgument(GRPC_ARG_SERVER_MAX_PENDING_REQUESTS, INT_MAX);
  builder.AddChannelArgument(GRPC_ARG_SERVER_MAX_PENDING_REQUESTS_HARD_LIMIT, INT_MAX);

  // Without a grace period, an old connection takes no new calls and lasts for as long as its open ones.
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS, Milliseconds(limits.connection_age));
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, Milliseconds(limits.stall_time));
  // These find a client that is frozen, or whose network is gone.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, Milliseconds(limits.stall_time));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, Milliseconds(limits.stall_time));
  builder.AddChannelArgument("grpc.http2.ping_timeout_ms", Milliseconds(limits.stall_time));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5000);
}

bool IsTaken(std::string_view address) {
  if (absl::ConsumePrefix(&address, "unix:")) return AnswersAt(address);
  const size_t colon = address.rfind(':');
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (colon == std::string_view::npos || address.starts_with("unix-abstract:") || address.starts_with('[') ||
      getaddrinfo(std::string(address.substr(0, colon)).c_str(), std::string(address.substr(colon + 1)).c_str(), &hints,
                  &found) != 0) {
    return false;
  }
  const absl::Cleanup release = [found] { freeaddrinfo(found); };
  for (const addrinfo* one = found; one != nullptr; one = one->ai_next) {
    if (IsBound(*one)) return true;
  }
  return false;
}

}  // namespace gemmserve
