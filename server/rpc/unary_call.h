// Unary calls that multiply, served from completion queues. A method adds only its messages.
#pragma once

#include <grpcpp/completion_queue.h>
#include <grpcpp/server_context.h>

#include <atomic>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "server/rpc/multiplication.h"
#include "server/rpc/stall_timer.h"
#include "server/rpc/streak.h"
#include "server/rpc/unary_method.h"

namespace gemmserve {

class UnaryWorker;

// Deletes itself. Only Encode and IsCancelled run on other threads than the worker's.
class UnaryCall : public Multiplication {
 public:
  // Makes a call of one method, which waits for a request.
  using Spawn = std::function<UnaryCall*(UnaryWorker&)>;

  ~UnaryCall() override;
  bool IsCancelled() const final { return cancelled_; }

 protected:
  UnaryCall(UnaryWorker& worker, Method method);

  // For a derived constructor, whose service is a WithUnaryMethod.
  void Await(auto& service) { service.RequestCall(context_, stream_, queue(), &opened_); }
  const grpc::ServerContext& context() const { return context_; }

  // Consumes `bytes`. The client, the arrival and the deadline are set, and it may bring the deadline forward.
  virtual absl::Status Decode(grpc::ByteBuffer& bytes, v1::MultiplyRequest& request) = 0;
  // Called once, for failures too. An error is what the client gets.
  virtual absl::StatusOr<grpc::ByteBuffer> Encode(const absl::Status& status, v1::MultiplyResponse response) = 0;

 private:
  friend class UnaryWorker;
  struct Tag {
    UnaryCall* call;
    void (UnaryCall::*handler)(bool ok);
  };

  grpc::ServerCompletionQueue* queue() const;
  void OnOpened(bool ok);
  void OnArrived(bool ok);
  void Reply(const absl::Status& status, v1::MultiplyResponse response) final;
  void OnDone(bool ok);
  void OnLastEvents(bool ok);

  UnaryWorker& worker_;
  const Spawn* spawn_ = nullptr;
  Gate::Pass pass_;
  grpc::ServerContext context_;
  StallTimer stall_;
  grpc::ByteBuffer bytes_;
  UnaryStream stream_{&context_};
  Tag opened_{this, &UnaryCall::OnOpened};
  Tag arrived_{this, &UnaryCall::OnArrived};
  Tag done_{this, &UnaryCall::OnDone};
  Tag sent_{this, &UnaryCall::OnLastEvents};
  int events_left_ = 2;
  std::atomic<bool> cancelled_ = false;
};

// Serves `methods` from one completion queue, on a thread of its own.
class UnaryWorker {
 public:
  UnaryWorker(Backend& backend, std::vector<UnaryCall::Spawn> methods,
              std::unique_ptr<grpc::ServerCompletionQueue> queue);
  // The gRPC server must have shut down. Waits for the calls that are still running.
  ~UnaryWorker() = default;

 private:
  friend class UnaryCall;
  void Add(const UnaryCall::Spawn& spawn) { spawn(*this)->spawn_ = &spawn; }
  void Serve();
  // As CompletionQueue::Next.
  bool Next(void** event, bool* ok);

  Backend& backend_;
  const std::vector<UnaryCall::Spawn> methods_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  int calls_ = 0;  // Waiting for a request, or running one. Used by the thread alone.
  Streak streak_;  // As is this.
  std::jthread thread_;
};

}  // namespace gemmserve
