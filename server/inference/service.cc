#include "server/inference/service.h"

#include <string>

#include "absl/status/status_macros.h"
#include "inference/inference.grpc.pb.h"
#include "server/inference/infer_stream.h"
#include "server/inference/translation.h"
#include "server/rpc/handle.h"

namespace gemmserve {
namespace {

using Generated = inference::GRPCInferenceService;
using RawService = WithUnaryMethod<Generated::WithRawCallbackMethod_ModelStreamInfer<Generated::Service>>;
using Context = grpc::ServerContext;
using inference::Empty;
using inference::ModelRequest;

class InferCall final : public UnaryCall {
 public:
  InferCall(UnaryWorker& worker, RawService& service, InferenceBackend& shared)
      : UnaryCall(worker, Method::kModelInfer), shared_(shared) {
    Await(service);
  }

  void Ran(const BatchReport& batch) override { translation_.Ran(batch); }

 private:
  absl::Status Decode(grpc::ByteBuffer& bytes, v1::MultiplyRequest& request) override {
    return translation_.Decode(shared_, context(), bytes, request, *this);
  }

  absl::StatusOr<grpc::ByteBuffer> Encode(const absl::Status& status, v1::MultiplyResponse response) override {
    return translation_.Encode(status, response);
  }

  InferenceBackend& shared_;
  Translation translation_;
};

class Probes final : public inference::GRPCInferenceService::Service {
 public:
  explicit Probes(Service& handlers) : handlers_(handlers) {}

  grpc::Status ServerLive(Context* context, const inference::ServerLiveRequest* request,
                          inference::ServerLiveResponse* response) override {
    return handlers_.ServerLive(context, request, response);
  }
  grpc::Status ServerReady(Context* context, const inference::ServerReadyRequest* request,
                           inference::ServerReadyResponse* response) override {
    return handlers_.ServerReady(context, request, response);
  }

 private:
  Service& handlers_;
};

class Handlers final : public InferenceService, public RawService {
 public:
  explicit Handlers(Backend& backend) : RawService("inference.GRPCInferenceService.ModelInfer"), shared_(backend) {}

  grpc::Service* service() override { return this; }
  grpc::Service* probe_service() override { return &probes_; }
  UnaryCall::Spawn InferCalls() override {
    return [this](UnaryWorker& worker) { return new InferCall(worker, *this, shared_); };
  }
  void set_port(int port) override { shared_.regions.set_port(port); }

  grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>* ModelStreamInfer(
      grpc::CallbackServerContext* context) override {
    return StartInferStream(shared_, *context);
  }

  // These two answer while the server is stopping.
  grpc::Status ServerLive(Context* /*context*/, const inference::ServerLiveRequest* /*request*/,
                          inference::ServerLiveResponse* response) override {
    response->set_live(true);
    return grpc::Status::OK;
  }
  grpc::Status ServerReady(Context* /*context*/, const inference::ServerReadyRequest* /*request*/,
                           inference::ServerReadyResponse* response) override {
    response->set_ready(shared_.backend.gate.Enter() != nullptr);
    return grpc::Status::OK;
  }

  grpc::Status ServerMetadata(Context* context, const inference::ServerMetadataRequest* /*request*/,
                              inference::ServerMetadataResponse* response) override {
    response->set_name("gemmserve");
    response->set_version(kVersion);
    for (const char* extension : {"model_configuration", "parameters", "schedule_policy", "statistics"}) {
      response->add_extensions(extension);
    }
    if (shared_.backend.shares_memory) response->add_extensions("system_shared_memory");
    return Succeed(context);
  }

  grpc::Status ModelReady(Context* context, const ModelRequest* request,
                          inference::ModelReadyResponse* response) override {
    return Run(context, [&] {
      response->set_ready(Find(*request).ok());
      return absl::OkStatus();
    });
  }

  grpc::Status ModelMetadata(Context* context, const ModelRequest* request,
                             inference::ModelMetadataResponse* response) override {
    return Describe(context, *request, [&](const ServedModel& model) { *response = model.Metadata(); });
  }

  grpc::Status ModelConfig(Context* context, const ModelRequest* request,
                           inference::ModelConfigResponse* response) override {
    return Describe(context, *request, [&](const ServedModel& model) { *response->mutable_config() = model.Config(); });
  }

  grpc::Status ModelStatistics(Context* context, const ModelRequest* request,
                               inference::ModelStatisticsResponse* response) override {
    if (request->name().empty()) {
      shared_.statistics.ReportAll(*response);
      return Succeed(context);
    }
    return Describe(context, *request, [&](const ServedModel& model) {
      shared_.statistics.Of(model)->Report(*response->add_model_stats());
    });
  }

  grpc::Status RepositoryIndex(Context* context, const inference::RepositoryIndexRequest* request,
                               inference::RepositoryIndexResponse* response) override {
    return Run(context, [&] { return ServedModel::Index(shared_.backend.store, *request, *response); });
  }

  grpc::Status SystemSharedMemoryStatus(Context* context, const inference::RegionRequest* request,
                                        inference::SystemSharedMemoryStatusResponse* response) override {
    return Run(context, [&] { return shared_.regions.Describe(*context, request->name(), *response); });
  }

  grpc::Status SystemSharedMemoryRegister(Context* context, const inference::Region* request,
                                          Empty* /*response*/) override {
    return Run(context, [&] { return shared_.regions.Register(*context, *request); });
  }

  grpc::Status SystemSharedMemoryUnregister(Context* context, const inference::RegionRequest* request,
                                            Empty* /*response*/) override {
    shared_.regions.Unregister(*context, request->name());
    return Succeed(context);
  }

  grpc::Status CudaSharedMemoryStatus(Context* context, const Empty* /*request*/, Empty* /*response*/) override {
    return Succeed(context);
  }
  grpc::Status CudaSharedMemoryUnregister(Context* context, const Empty* /*request*/, Empty* /*response*/) override {
    return Succeed(context);
  }
  grpc::Status CudaSharedMemoryRegister(Context* context, const Empty* /*request*/, Empty* /*response*/) override {
    return Refuse(context, "CudaSharedMemoryRegister is not supported; use system shared memory");
  }
  grpc::Status RepositoryModelLoad(Context* context, const Empty* /*request*/, Empty* /*response*/) override {
    return Refuse(context,
                  "RepositoryModelLoad is not supported; a model in the store is loaded when it is first used");
  }
  grpc::Status RepositoryModelUnload(Context* context, const Empty* /*request*/, Empty* /*response*/) override {
    return Refuse(context, "RepositoryModelUnload is not supported; delete the model with gemmctl rm");
  }
  grpc::Status TraceSetting(Context* context, const Empty* /*request*/, Empty* /*response*/) override {
    return Refuse(context, "TraceSetting is not supported; see ModelStatistics and the Prometheus metrics");
  }
  grpc::Status LogSettings(Context* context, const Empty* /*request*/, Empty* /*response*/) override {
    return Refuse(context, "LogSettings is not supported");
  }

 private:
  grpc::Status Run(Context* context, absl::FunctionRef<absl::Status()> body) {
    return Handle(shared_.backend, Method::kInferenceOther, *context, body);
  }
  grpc::Status Succeed(Context* context) { return Run(context, absl::OkStatus); }
  grpc::Status Refuse(Context* context, std::string_view why) {
    return Run(context, [why] { return absl::UnimplementedError(why); });
  }

  // What is on disk now.
  absl::StatusOr<ServedModel> Find(const ModelRequest& request) {
    shared_.backend.store.Refresh(request.name());
    return ServedModel::Find(shared_.backend.store, request.name(), request.version());
  }
  grpc::Status Describe(Context* context, const ModelRequest& request,
                        absl::FunctionRef<void(const ServedModel&)> describe) {
    return Run(context, [&]() -> absl::Status {
      ABSL_ASSIGN_OR_RETURN(const ServedModel model, Find(request));
      describe(model);
      return absl::OkStatus();
    });
  }

  InferenceBackend shared_;
  Probes probes_{*this};
};

}  // namespace

std::unique_ptr<InferenceService> InferenceService::Make(Backend& backend) {
  return std::make_unique<Handlers>(backend);
}

}  // namespace gemmserve
