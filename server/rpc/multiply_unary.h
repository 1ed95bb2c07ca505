// Serves Multiply from one completion queue, on a thread of its own.
#pragma once

#include <grpcpp/completion_queue.h>

#include <memory>
#include <thread>

#include "server/rpc/service.h"

namespace gemmserve {

class UnaryWorker {
 public:
  UnaryWorker(Backend& backend, Service& service, std::unique_ptr<grpc::ServerCompletionQueue> queue);
  // The gRPC server must have shut down. Waits for the calls that are still running.
  ~UnaryWorker();

 private:
  class Call;
  void Serve();

  Backend& backend_;
  Service& service_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  int calls_ = 0;  // Waiting for a request, or running one. Used by the thread alone.
  std::jthread thread_;
};

}  // namespace gemmserve
