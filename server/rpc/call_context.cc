#include "server/rpc/call_context.h"

#include <arpa/inet.h>

#include <string>

#include "absl/hash/hash.h"
#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "proto/errors.h"

namespace gemmserve {

ClientId ClientOf(const grpc::ServerContextBase& context) { return absl::HashOf(context.peer()); }

absl::Time DeadlineOf(const grpc::ServerContextBase& context) {
  const auto deadline = context.deadline();
  return deadline == decltype(deadline)::max() ? absl::InfiniteFuture() : absl::FromChrono(deadline);
}

bool IsLocalAddress(std::string_view address) {
  if (address.starts_with("unix:") || address.starts_with("unix-abstract:")) return true;
  if (!absl::ConsumePrefix(&address, "ipv4:")) absl::ConsumePrefix(&address, "ipv6:");
  const std::string host =
      absl::StrReplaceAll(address.substr(0, address.rfind(':')), {{"[", ""}, {"]", ""}, {"%5B", ""}, {"%5D", ""}});
  in_addr v4{};
  in6_addr v6{};
  if (inet_pton(AF_INET, host.c_str(), &v4) == 1) return ntohl(v4.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  if (inet_pton(AF_INET6, host.c_str(), &v6) == 1) return IN6_IS_ADDR_LOOPBACK(&v6);
  return host == "localhost";
}

grpc::Status Conclude(grpc::ServerContextBase& context, const absl::Status& status) {
  if (absl::IsUnavailable(status)) {
    thread_local absl::InsecureBitGen random;
    context.AddTrailingMetadata(std::string(wire::kPushbackKey), absl::StrCat(absl::Uniform(random, 10, 50)));
  }
  return wire::ToGrpc(status);
}

}  // namespace gemmserve
