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
#include "absl/synchronization/notification.h"
#include "server/rpc/call_context.h"
#include "server/rpc/multiply_unary.h"
#include "server/rpc/service.h"
#include "tensor/text.h"

namespace gemmserve {
namespace {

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
  RunningServer(const ServerOptions& options, Engine& engine, std::unique_ptr<Store> store)
      : store_(std::move(store)),
        backend_(engine, *store_, options.shared_memory,
                 options.weight_budget_bytes.value_or(engine.info().weight_budget_bytes),
                 [this, notify = options.device_lost](const absl::Status& status) {
                   if (lost_.exchange(true)) return;
                   StopAccepting();
                   if (notify) notify(status);
                 }) {}

  absl::Status ServeMetrics(const std::string& address) {
    try {
      exposer_ = std::make_unique<prometheus::Exposer>(address);
    } catch (const std::exception&) {
      return CannotListen("--metrics-listen", address);
    }
    exposer_->RegisterCollectable(backend_.metrics);
    metrics_address_ = WithPort(address, exposer_->GetListeningPorts().front());
    return absl::OkStatus();
  }

  absl::Status ServeCalls(const std::string& address) {
    static absl::once_flag once;
    absl::call_once(once, [] {
      grpc::EnableDefaultHealthCheckService(true);
      grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    });
    grpc::ServerBuilder builder;
    int port = 0;
    builder.AddListeningPort(address, grpc::InsecureServerCredentials(), &port);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.SetMaxReceiveMessageSize(static_cast<int>(backend_.max_message_bytes()));
    builder.RegisterService(&service_);
    // gRPC's own threads and the lanes need the other cores.
    std::vector<std::unique_ptr<grpc::ServerCompletionQueue>> queues(
        std::clamp(std::thread::hardware_concurrency() * 3 / 8, 1U, 16U));
    for (auto& queue : queues) queue = builder.AddCompletionQueue();
    grpc_ = builder.BuildAndStart();
    if (!grpc_) return CannotListen("--listen", address);
    address_ = WithPort(address, port);
    grpc_->GetHealthCheckService()->SetServingStatus(v1::GemmService::service_full_name(), true);
    for (auto& queue : queues) workers_.emplace_back(backend_, service_, std::move(queue));
    refresher_ = std::jthread([this] {
      while (!stopped_.WaitForNotificationWithTimeout(kRefreshInterval)) {
        store_->Refresh();
        backend_.weights.DropOutdated();
      }
    });
    return absl::OkStatus();
  }

  ~RunningServer() override {
    stopped_.Notify();
    if (!grpc_) return;
    StopAccepting();
    backend_.gate.AwaitEmpty(absl::Now() + kDrainTime);
    // What is still open has no work in progress, or has had its time.
    grpc_->Shutdown(absl::ToChronoTime(absl::Now() + absl::Milliseconds(250)));
    workers_.clear();
    grpc_.reset();
  }

  const std::string& address() const override { return address_; }
  const std::string& metrics_address() const override { return metrics_address_; }

 private:
  void StopAccepting() {
    backend_.gate.Close();
    grpc_->GetHealthCheckService()->Shutdown();
  }

  std::unique_ptr<Store> store_;
  std::atomic<bool> lost_ = false;
  Backend backend_;
  Service service_{backend_};
  std::unique_ptr<prometheus::Exposer> exposer_;
  std::unique_ptr<grpc::Server> grpc_;
  std::list<UnaryWorker> workers_;
  std::string address_;
  std::string metrics_address_;
  absl::Notification stopped_;
  std::jthread refresher_;
};

}  // namespace

absl::Status ServerOptions::Check() const {
  for (const std::string& address : {listen, metrics_listen}) {
    if (allow_unauthenticated || IsLocalAddress(address)) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        Quote(address),
        " is not a loopback HOST:PORT or a Unix socket, and anyone who reaches it could use the server and "
        "change its store; pass --allow-unauthenticated if that is what you want"));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options, Engine& engine) {
  ABSL_RETURN_IF_ERROR(options.Check());
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Store> store, Store::Open(options.store));
  auto server = std::make_unique<RunningServer>(options, engine, std::move(store));
  ABSL_RETURN_IF_ERROR(server->ServeMetrics(options.metrics_listen));
  ABSL_RETURN_IF_ERROR(server->ServeCalls(options.listen));
  return server;
}

}  // namespace gemmserve
