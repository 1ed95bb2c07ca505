// Connections to a server on loopback that say only what a test tells them to.
#pragma once

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <string_view>

#include "absl/log/check.h"
#include "tensor/file.h"

namespace gemmserve::testing {

// The preface, empty settings, and the acknowledgement of the server's.
inline constexpr std::string_view kHttp2Greeting = {
    "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
    "\0\0\0\4\0\0\0\0\0"
    "\0\0\0\4\1\0\0\0\0",
    42};

inline void Send(const File& socket, std::string_view bytes) {
  PCHECK(send(socket.descriptor(), bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes));
}

// Drops what the server has sent.
inline bool HasEnded(const File& socket) {
  std::array<char, 4096> ignored{};
  const ssize_t count = recv(socket.descriptor(), ignored.data(), ignored.size(), MSG_DONTWAIT);
  return count == 0 || (count < 0 && errno != EAGAIN);
}

}  // namespace gemmserve::testing
