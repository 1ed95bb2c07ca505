#include "client/load/sender.h"

#include <grpcpp/generic/generic_stub.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "client/cpp/client.h"
#include "client/cpp/connection.h"
#include "client/load/protocol.h"
#include "proto/errors.h"

namespace gemmserve {
namespace {

absl::Status Judge(const Workload& workload, int weight, int variant, const absl::Cord& values,
                   const absl::Cord& indices) {
  return workload.IsRight(weight, variant, values, indices) ? absl::OkStatus()
                                                            : absl::DataLossError("a result is wrong");
}

class UnarySender final : public Sender {
 public:
  UnarySender(const std::string& address, Credentials credentials, const Workload& workload,
              const SenderOptions& options, Answered answered)
      : protocol_(options.transport == Transport::kInference ? Protocol::Inference() : Protocol::Native()),
        connection_(address, {.connections = options.connections}, std::move(credentials)),
        workload_(workload),
        check_(options.check),
        answered_(std::move(answered)),
        calls_(options.slots) {
    for (int weight = 0; weight < workload.spec().weights; ++weight) {
      for (int variant = 0; variant < Workload::kVariants; ++variant) {
        requests_.push_back(protocol_.encode(workload, weight, variant));
      }
    }
    for (size_t i = 0; std::cmp_less(i, options.connections); ++i) stubs_.emplace_back(connection_.channel({i}));
    queues_.resize(std::clamp<size_t>(std::thread::hardware_concurrency() / 2, 1, options.connections));
    for (grpc::CompletionQueue& queue : queues_) threads_.emplace_back([this, &queue] { Serve(queue); });
  }

  ~UnarySender() override {
    for (grpc::CompletionQueue& queue : queues_) queue.Shutdown();
  }

  void Send(int slot, int weight, int variant) override {
    Call& call = *(calls_[slot] = std::make_unique<Call>(slot, weight, variant));
    const size_t channel = slot % stubs_.size();
    connection_.Authorize(call.context);
    call.reader = stubs_[channel].PrepareUnaryCall(&call.context, protocol_.method,
                                                   requests_[weight * Workload::kVariants + variant],
                                                   &queues_[channel % queues_.size()]);
    call.reader->StartCall();
    call.reader->Finish(&call.response, &call.status, &call);
  }

 private:
  struct Call {
    int slot;
    int weight;
    int variant;
    grpc::ClientContext context;
    grpc::ByteBuffer response;
    grpc::Status status;
    std::unique_ptr<grpc::ClientAsyncResponseReader<grpc::ByteBuffer>> reader;
  };

  void Serve(grpc::CompletionQueue& queue) {
    void* tag = nullptr;
    for (bool ok = false; queue.Next(&tag, &ok);) {
      Call& call = *static_cast<Call*>(tag);
      answered_(call.slot, [&]() -> absl::Status {
        if (!call.status.ok() || !check_) return wire::FromGrpc(call.status);
        ABSL_ASSIGN_OR_RETURN(const Protocol::Reply reply, protocol_.decode(call.response));
        return Judge(workload_, call.weight, call.variant, reply.values, reply.indices);
      });
    }
  }

  const Protocol protocol_;
  const Connection connection_;
  const Workload& workload_;
  const bool check_;
  const Answered answered_;
  std::vector<grpc::ByteBuffer> requests_;
  std::vector<grpc::GenericStub> stubs_;
  std::deque<grpc::CompletionQueue> queues_;
  std::vector<std::unique_ptr<Call>> calls_;
  std::vector<std::jthread> threads_;
};

struct Ticket {
  int slot;
  int weight;
  int variant;
};

class ClientSender final : public Sender {
 public:
  ClientSender(const Workload& workload, bool check, Answered answered)
      : workload_(workload), check_(check), answered_(std::move(answered)) {}

  absl::Status Start(const std::string& address, const SenderOptions& options) {
    ABSL_ASSIGN_OR_RETURN(client_,
                          Client::Connect(address, {.connections = options.connections, .security = options.security}));
    const WorkloadSpec& spec = workload_.spec();
    const bool shared = options.transport == Transport::kShared;
    for (int variant = 0; variant < Workload::kVariants; ++variant) {
      const Array a = workload_.a(variant);
      ABSL_ASSIGN_OR_RETURN(operands_.emplace_back(), shared ? client_->AllocateShared(a.type, a.shape) : a);
      if (shared) std::memcpy(operands_.back().data.get(), a.data.get(), a.bytes());
    }
    for (int slot = 0; slot < options.slots; ++slot) {
      const Shape shape = {spec.m, spec.result_cols()};
      ABSL_ASSIGN_OR_RETURN(results_.emplace_back(),
                            shared ? client_->AllocateShared(spec.output, shape) : Array::Allocate(spec.output, shape));
    }
    return absl::OkStatus();
  }

  void Send(int slot, int weight, int variant) override {
    // The arrays are borrowed, so that the client's threads never hold the last reference to one.
    auto borrowed = [](const Array& array) { return Array::Borrow(array.type, array.shape, array.data.get()); };
    MultiplyOptions options{
        .output_type = workload_.spec().output,
        .allocate = [result = &results_[slot], borrowed](DType, const Shape&) { return borrowed(*result); }};
    const Ticket ticket{slot, weight, variant};
    if (workload_.spec().top_k != 0) {
      client_->TopKAsync(borrowed(operands_[variant]), workload_.name(weight), workload_.spec().top_k,
                         std::move(options),
                         [this, ticket](const absl::StatusOr<Result>& result) { Report(ticket, result); });
      return;
    }
    client_->MultiplyAsync(borrowed(operands_[variant]), workload_.name(weight), std::move(options),
                           [this, ticket](absl::StatusOr<Array> d) {
                             Report(ticket, d.ok() ? absl::StatusOr<Result>(Result{*d}) : d.status());
                           });
  }

 private:
  void Report(Ticket ticket, const absl::StatusOr<Result>& result) const {
    answered_(ticket.slot, [&] {
      if (!result.ok() || !check_) return result.status();
      absl::Cord indices;
      if (const std::optional<IndexArray>& array = result->indices) {
        indices = wire::Alias(std::reinterpret_pointer_cast<std::byte>(array->data),
                              static_cast<int64_t>(array->values().size_bytes()));
      }
      return Judge(workload_, ticket.weight, ticket.variant, wire::Alias(result->values.data, result->values.bytes()),
                   indices);
    });
  }

  const Workload& workload_;
  const bool check_;
  const Answered answered_;
  std::unique_ptr<Client> client_;
  std::vector<Array> operands_;
  std::vector<Array> results_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Sender>> Sender::Make(const std::string& address, const Workload& workload,
                                                     const SenderOptions& options, Answered answered) {
  if (options.transport == Transport::kUnary || options.transport == Transport::kInference) {
    ABSL_ASSIGN_OR_RETURN(Credentials credentials, Credentials::Load(options.security));
    return std::make_unique<UnarySender>(address, std::move(credentials), workload, options, std::move(answered));
  }
  auto sender = std::make_unique<ClientSender>(workload, options.check, std::move(answered));
  ABSL_RETURN_IF_ERROR(sender->Start(address, options));
  return sender;
}

}  // namespace gemmserve
