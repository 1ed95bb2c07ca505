#include "server/inference/peer_users.h"

#include <arpa/inet.h>

#include <fstream>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "server/rpc/call_context.h"

namespace gemmserve {
namespace {

// Columns of /proc/net/tcp.
constexpr size_t kLocal = 1;
constexpr size_t kRemote = 2;
constexpr size_t kState = 3;
constexpr size_t kUser = 7;
// A socket that has been closed shows the user 0, so only this state counts.
constexpr std::string_view kEstablished = "01";

// How /proc/net/tcp and tcp6 could spell a loopback peer: 32-bit words in the host's order, and the port.
absl::flat_hash_set<std::string> Spellings(std::string_view peer) {
  const size_t colon = peer.rfind(':');
  int port = 0;
  if (!IsLocalAddress(peer) || !peer.starts_with("ipv") || !absl::SimpleAtoi(peer.substr(colon + 1), &port)) return {};
  auto spell = [port](uint32_t third, uint32_t fourth) {
    return absl::StrFormat("%016d%08X%08X:%04X", 0, htonl(third), fourth, port);
  };
  if (peer.starts_with("ipv6:")) return {spell(0, htonl(1))};
  const in_addr_t host = inet_addr(std::string(absl::StripPrefix(peer.substr(0, colon), "ipv4:")).c_str());
  return {absl::StrFormat("%08X:%04X", host, port), spell(0xffff, host)};
}

std::optional<uid_t> SocketOwner(std::string_view peer, int server_port) {
  const absl::flat_hash_set<std::string> spellings = Spellings(peer);
  if (spellings.empty()) return {};
  const std::string server = absl::StrFormat(":%04X", server_port);
  absl::flat_hash_set<uid_t> users;
  for (const char* path : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    std::ifstream table(path);
    for (std::string line; std::getline(table, line);) {
      const std::vector<std::string_view> row = absl::StrSplit(line, ' ', absl::SkipEmpty());
      uid_t user = 0;
      if (row.size() > kUser && spellings.contains(row[kLocal]) && row[kRemote].ends_with(server) &&
          row[kState] == kEstablished && absl::SimpleAtoi(row[kUser], &user)) {
        users.insert(user);
      }
    }
  }
  return users.size() == 1 ? std::optional(*users.begin()) : std::nullopt;
}

}  // namespace

absl::StatusOr<uid_t> PeerUsers::Of(const grpc::ServerContextBase& context) {
  // c_call() only reads.
  grpc_call* call = const_cast<grpc::ServerContextBase&>(context).c_call();  // NOLINT(*-const-cast)
  const Connection connection(grpc_call_auth_context(call), grpc_auth_context_release);
  {
    const absl::ReaderMutexLock lock(mutex_);
    if (const auto found = known_.find(connection); found != known_.end()) return found->second;
  }
  const std::optional<uid_t> user = SocketOwner(context.peer(), port_);
  if (!user) {
    return absl::PermissionDeniedError(
        "system shared memory is for clients that connect by TCP on loopback, since the server must know their user");
  }
  const absl::MutexLock lock(mutex_);
  if (known_.size() == kMostConnections) known_.clear();
  if (connection) known_.emplace(connection, *user);
  return *user;
}

}  // namespace gemmserve
