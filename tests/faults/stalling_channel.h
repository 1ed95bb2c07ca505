// A client that stops halfway through a message but still answers pings, as a proxy does for one that has frozen.
#pragma once

#include <arpa/inet.h>
#include <fcntl.h>
#include <grpcpp/create_channel_posix.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <memory>
#include <string>
#include <thread>

#include "absl/log/check.h"
#include "tensor/file.h"

namespace gemmserve::testing {

// Relays HTTP/2 frames to `server`, but only the first `bytes` of their data.
class StallingChannel {
 public:
  StallingChannel(File server, int64_t bytes) : server_(std::move(server)), left_(bytes) {
    std::array<int, 2> ends{};
    PCHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0);
    PCHECK(fcntl(ends[0], F_SETFL, O_NONBLOCK) == 0);
    channel_ = grpc::CreateInsecureChannelFromFd("stalling", ends[0]);
    relay_ = std::jthread([this, client = File::Adopt(ends[1], "").value()](const std::stop_token& stop) {
      while (!stop.stop_requested() && Relay(client.descriptor(), server_.descriptor())) {
      }
      left_ = 0;
    });
  }

  const std::shared_ptr<grpc::Channel>& get() const { return channel_; }
  // Or the connection has ended.
  bool has_stalled() const { return left_ == 0; }

 private:
  static constexpr size_t kPrefaceBytes = 24;
  static constexpr size_t kHeaderBytes = 9;  // The length in 3 bytes, the type, the flags and the stream.

  static std::string Read(int from, size_t bytes, int flags = MSG_WAITALL) {
    std::string text(bytes, '\0');
    if (bytes > 0) text.resize(std::max<ssize_t>(0, recv(from, text.data(), bytes, flags)));
    return text;
  }
  static bool Write(int to, const std::string& text) {
    return !text.empty() && send(to, text.data(), text.size(), MSG_NOSIGNAL) == std::ssize(text);
  }

  bool Relay(int client, int server) {
    std::array<pollfd, 2> ends = {{{client, POLLIN}, {server, POLLIN}}};
    poll(ends.data(), ends.size(), 20);
    if (ends[1].revents != 0 && !Write(client, Read(server, 4096, 0))) return false;
    if (ends[0].revents == 0) return true;
    if (!std::exchange(has_greeted_, true)) return Write(server, Read(client, kPrefaceBytes));

    std::string header = Read(client, kHeaderBytes);
    if (header.size() != kHeaderBytes) return false;
    uint32_t length_and_type = 0;
    std::memcpy(&length_and_type, header.data(), sizeof length_and_type);
    std::string payload = Read(client, ntohl(length_and_type) >> 8);
    if (header[3] != 0) return Write(server, header + payload);
    if (left_ == 0) return true;
    payload.resize(std::min<size_t>(payload.size(), left_));
    length_and_type = htonl(payload.size() << 8);
    std::memcpy(header.data(), &length_and_type, sizeof length_and_type);
    header[4] = 0;  // The stream does not end.
    const bool written = Write(server, header + payload);
    left_ -= std::ssize(payload);
    return written;
  }

  const File server_;
  std::atomic<int64_t> left_;
  bool has_greeted_ = false;
  std::shared_ptr<grpc::Channel> channel_;
  std::jthread relay_;
};

}  // namespace gemmserve::testing
