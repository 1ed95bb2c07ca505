// The ways in which a load reaches the server.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/options.h"
#include "client/load/workload.h"

namespace gemmserve {

enum class Transport : uint8_t {
  kUnary,      // Prepared messages, one for each call: the least that a client can cost.
  kClient,     // Client::MultiplyAsync: streams for small requests, and row blocks for large ones.
  kShared,     // The same, with A and the result in shared memory.
  kInference,  // As kUnary, in the Open Inference Protocol.
};

struct SenderOptions {
  Transport transport = Transport::kUnary;
  int slots = 1;  // Each has at most one request in flight.
  int connections = 8;
  bool check = true;  // A wrong result is DATA_LOSS.
  SecurityOptions security;
};

class Sender {
 public:
  // Called on any thread as soon as the answer is there. The result is checked only by calling `verdict`, which keeps
  // that out of the latency.
  using Answered = std::function<void(int slot, absl::FunctionRef<absl::Status()> verdict)>;

  static absl::StatusOr<std::unique_ptr<Sender>> Make(const std::string& address, const Workload& workload,
                                                      const SenderOptions& options, Answered answered);
  // No request may be in flight.
  virtual ~Sender() = default;

  virtual void Send(int slot, int weight, int variant) = 0;
};

}  // namespace gemmserve
