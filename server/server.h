// A running server: gRPC, health, reflection and metrics around one engine and one store.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/access/options.h"
#include "server/engine/engine.h"

namespace gemmserve {

struct ServerOptions {
  std::string listen = "127.0.0.1:50051";  // Port 0 takes any that is free.
  std::string metrics_listen = "127.0.0.1:9464";
  std::string health_listen;  // Answers health alone, without TLS. Empty for none.
  std::filesystem::path store;
  std::optional<int64_t> store_limit_bytes;
  std::optional<int64_t> weight_budget_bytes;  // The default is the engine's.
  AccessOptions access;
  bool allow_unauthenticated = false;
  bool shared_memory = false;
  // After this a connection takes no more calls, so that its client looks for replicas again.
  absl::Duration connection_age = absl::Minutes(5);
  // How long a client may leave the server waiting.
  absl::Duration stall_time = absl::Minutes(1);
  // A batch that takes longer means that the device is lost. The default is a minute on a GPU, and 30 on the CPU.
  std::optional<absl::Duration> hang_time;
  // Told what an operator should know, from any thread.
  std::function<void(std::string_view)> warn = [](std::string_view) {};
  // Called once, from any thread, when the device is lost and health has been turned off. It must not stop the server
  // itself.
  std::function<void(const absl::Status&)> device_lost;

  // Refuses what would open the server to other hosts by accident.
  absl::Status Check() const;
};

class Server {
 public:
  // How long the calls in progress get to finish when the server stops.
  static constexpr absl::Duration kDrainTime = absl::Seconds(20);
  // How often the store, the tokens and the certificates are checked for changes.
  static constexpr absl::Duration kRefreshInterval = absl::Seconds(1);

  // `engine` must outlive the server.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options, Engine& engine);

  // Turns health off, refuses new calls, and waits for those in progress.
  virtual ~Server() = default;

  // With the ports that were bound.
  virtual const std::string& address() const = 0;
  virtual const std::string& metrics_address() const = 0;
  virtual const std::string& health_address() const = 0;
};

}  // namespace gemmserve
