#include "server/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>
#include <prometheus/exposer.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <list>
#include <thread>
#include <utility>

#include "absl/base/call_once.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/access/guard.h"
#include "server/inference/service.h"
#include "server/rpc/call_context.h"
#include "server/rpc/multiply_unary.h"
#include "server/rpc/service.h"
#include "server/ticker.h"
#include "server/transport.h"
#include "tensor/text.h"

namespace gemmserve {
namespace {

constexpr absl::Duration kPatrolInterval = absl::Milliseconds(50);

std::string WithPort(std::string_view address, int port) {
  if (address.starts_with("unix")) return std::string(address);
  return absl::StrCat(address.substr(0, address.rfind(':')), ":", port);
}

absl::Status CannotListen(std::string_view flag, std::string_view address) {
  return absl::FailedPreconditionError(
      absl::StrCat("cannot listen on ", Quote(address),
                   ": another program has it, or it is not HOST:PORT on this machine; choose another with ", flag));
}

class RunningServer final : public Server {
 public:
  RunningServer(const ServerOptions& options, Engine& engine, std::shared_ptr<Guard> guard,
                std::unique_ptr<Store> store)
      : options_(options),
        guard_(std::move(guard)),
        store_(std::move(store)),
        backend_(engine, *store_,
                 {.shares_memory = options.shared_memory,
                  .weight_budget_bytes = options.weight_budget_bytes.value_or(engine.info().weight_budget_bytes),
                  .stall_time = options.stall_time,
                  .hang_time = options.hang_time.value_or(absl::Minutes(engine.info().is_quick ? 1 : 30)),
                  .device_lost = [this](const absl::Status& status) { OnDeviceLost(status); }}) {
    backend_.metrics->Watch("access_refusals_total", "Calls refused for their token, or for want of a certificate.",
                            [this] { return guard_->refusals(); });
    backend_.metrics->Watch("tls_certificate_expiry_timestamp_seconds",
                            "When the server's certificate expires. 0 without TLS.",
                            [this] { return guard_->expiry(); });
  }

  absl::Status ServeMetrics() {
    try {
      exposer_ = std::make_unique<prometheus::Exposer>(options_.metrics_listen);
    } catch (const std::exception&) {
      return CannotListen("--metrics-listen", options_.metrics_listen);
    }
    exposer_->RegisterCollectable(backend_.metrics);
    metrics_address_ = WithPort(options_.metrics_listen, exposer_->GetListeningPorts().front());
    return absl::OkStatus();
  }

  absl::Status ServeCalls() {
    if (IsTaken(options_.listen)) return CannotListen("--listen", options_.listen);
    grpc::ServerBuilder builder;
    int port = 0;
    builder.AddListeningPort(options_.listen, guard_->MakeCredentials(), &port);
    LimitTransport({.message_bytes = backend_.max_message_bytes(),
                    .connection_age = options_.connection_age,
                    .stall_time = options_.stall_time},
                   memory_, builder);
    builder.RegisterService(&service_);
    builder.RegisterService(inference_->service());
    // gRPC's own threads and the lanes need the other cores.
    std::vector<std::unique_ptr<grpc::ServerCompletionQueue>> queues(
        std::clamp(std::thread::hardware_concurrency() * 3 / 8, 1U, 16U));
    for (auto& queue : queues) queue = builder.AddCompletionQueue();
    grpc_ = builder.BuildAndStart();
    if (!grpc_) return CannotListen("--listen", options_.listen);
    address_ = WithPort(options_.listen, port);
    inference_->set_port(port);
    for (const grpc::Server* server : servers()) {
      for (const char* name : {"", v1::GemmService::service_full_name()}) {
        server->GetHealthCheckService()->SetServingStatus(name, true);
      }
    }
    const std::vector<UnaryCall::Spawn> methods = {MultiplyCalls(service_), inference_->InferCalls()};
    for (auto& queue : queues) workers_.emplace_back(backend_, methods, std::move(queue));

    // Each has a thread, since a slow disk must not hold up the others.
    tickers_.emplace_back(kPatrolInterval, [this] {
      backend_.Patrol(kPatrolInterval);
      memory_.Advance(kPatrolInterval, backend_.calls_begun);
    });
    tickers_.emplace_back(kRefreshInterval, [this] {
      store_->Refresh();
      backend_.weights.DropOutdated();
    });
    tickers_.emplace_back(kRefreshInterval, [this, last = absl::OkStatus()]() mutable {
      const absl::Status status = guard_->Refresh();
      if (std::exchange(last, status) == status || status.ok()) return;
      options_.warn(absl::StrCat(status.message(), "; what it held before stays in use"));
    });
    return absl::OkStatus();
  }

  // They have a gRPC server of their own, since one whose buffers are full resets calls of any kind.
  absl::Status ServeProbes() {
    if (options_.health_listen.empty()) return absl::OkStatus();
    if (IsTaken(options_.health_listen)) return CannotListen("--health-listen", options_.health_listen);
    grpc::ServerBuilder builder;
    int port = 0;
    builder.AddListeningPort(options_.health_listen, Guard::MakeProbeCredentials(), &port);
    LimitTransport(
        {.message_bytes = 4096, .connection_age = options_.connection_age, .stall_time = options_.stall_time},
        TransportMemory(0), builder);
    builder.RegisterService(inference_->probe_service());
    probes_ = builder.BuildAndStart();
    if (!probes_) return CannotListen("--health-listen", options_.health_listen);
    health_address_ = WithPort(options_.health_listen, port);
    probes_->GetHealthCheckService()->SetServingStatus(false);
    return absl::OkStatus();
  }

  ~RunningServer() override {
    StopAccepting();
    backend_.gate.AwaitEmpty(absl::Now() + kDrainTime);
    // What is still open has no work in progress, or has had its time.
    const auto deadline = absl::ToChronoTime(absl::Now() + absl::Milliseconds(250));
    for (grpc::Server* server : servers()) server->Shutdown(deadline);
    workers_.clear();
    tickers_.clear();
    grpc_.reset();
  }

  const std::string& address() const override { return address_; }
  const std::string& metrics_address() const override { return metrics_address_; }
  const std::string& health_address() const override { return health_address_; }

 private:
  // Those that have started.
  std::vector<grpc::Server*> servers() const {
    std::vector<grpc::Server*> all = {grpc_.get(), probes_.get()};
    std::erase(all, nullptr);
    return all;
  }

  void StopAccepting() {
    backend_.gate.Close();
    for (const grpc::Server* server : servers()) server->GetHealthCheckService()->Shutdown();
  }

  void OnDeviceLost(const absl::Status& status) {
    if (lost_.exchange(true)) return;
    StopAccepting();
    if (options_.device_lost) options_.device_lost(status);
  }

  const ServerOptions options_;
  std::shared_ptr<Guard> guard_;
  std::unique_ptr<Store> store_;
  std::atomic<bool> lost_ = false;
  Backend backend_;
  TransportMemory memory_{backend_.staging_bytes};
  Service service_{backend_};
  const std::unique_ptr<InferenceService> inference_ = InferenceService::Make(backend_);
  std::unique_ptr<prometheus::Exposer> exposer_;
  std::unique_ptr<grpc::Server> probes_;
  std::unique_ptr<grpc::Server> grpc_;
  std::list<UnaryWorker> workers_;
  std::list<Ticker> tickers_;
  std::string address_;
  std::string metrics_address_;
  std::string health_address_;
};

}  // namespace

absl::Status ServerOptions::Check() const {
  if (allow_unauthenticated || access.is_closed()) return absl::OkStatus();
  for (const std::string& address : {listen, metrics_listen, health_listen.empty() ? listen : health_listen}) {
    if (IsLocalAddress(address)) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        Quote(address),
        " is not a loopback HOST:PORT or a Unix socket, and anyone who reaches it could use the server; pass "
        "--token-file or --tls-client-ca, or --allow-unauthenticated if that is what you want"));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options, Engine& engine) {
  ABSL_RETURN_IF_ERROR(options.Check());
  ABSL_ASSIGN_OR_RETURN(std::shared_ptr<Guard> guard, Guard::Make(options.access));
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Store> store, Store::Open(options.store, options.store_limit_bytes));
  auto server = std::make_unique<RunningServer>(options, engine, std::move(guard), std::move(store));
  ABSL_RETURN_IF_ERROR(server->ServeMetrics());
  static absl::once_flag once;
  absl::call_once(once, [] {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  });
  ABSL_RETURN_IF_ERROR(server->ServeProbes());
  ABSL_RETURN_IF_ERROR(server->ServeCalls());
  return server;
}

}  // namespace gemmserve
