// The limit of the transport: raw gRPC that copies each request once and answers with as many bytes as the result would
// have. Usage: echo_server REPLY_BYTES
#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "proto/wire.h"

namespace gemmserve::bench {
namespace {

using Service = v1::GemmService::WithRawMethod_Multiply<v1::GemmService::Service>;

struct Call {
  Call(Service& service, grpc::ServerCompletionQueue& queue) {
    service.RequestMultiply(&context, &request, &responder, &queue, &queue, this);
  }
  grpc::ServerContext context;
  grpc::ByteBuffer request;
  grpc::ServerAsyncResponseWriter<grpc::ByteBuffer> responder{&context};
  bool answered = false;
};

void Serve(Service& service, grpc::ServerCompletionQueue& queue, const std::string& reply) {
  for (int i = 0; i < 64; ++i) new Call(service, queue);
  std::vector<uint8_t> copy;
  std::vector<grpc::Slice> slices;
  void* tag = nullptr;
  for (bool ok = false; queue.Next(&tag, &ok);) {
    auto* call = static_cast<Call*>(tag);
    if (call->answered || !ok) {
      delete call;
      continue;
    }
    copy.resize(call->request.Length());
    CHECK(call->request.Dump(&slices).ok());
    uint8_t* to = copy.data();
    for (const grpc::Slice& slice : slices) to = std::copy_n(slice.begin(), slice.size(), to);
    slices.clear();
    call->request.Clear();
    call->answered = true;
    const grpc::Slice slice(reply.data(), reply.size(), grpc::Slice::STATIC_SLICE);
    call->responder.Finish(grpc::ByteBuffer(&slice, 1), grpc::Status::OK, call);
    new Call(service, queue);
  }
}

}  // namespace
}  // namespace gemmserve::bench

int main(int argc, char** argv) {
  size_t bytes = 0;
  QCHECK(argc == 2 && absl::SimpleAtoi(argv[1], &bytes)) << "usage: echo_server REPLY_BYTES";
  const std::string reply(bytes, 'x');
  gemmserve::bench::Service service;
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.SetMaxReceiveMessageSize(-1);
  builder.RegisterService(&service);
  std::vector<std::unique_ptr<grpc::ServerCompletionQueue>> queues(
      std::max(1U, std::thread::hardware_concurrency() * 3 / 8));
  for (auto& queue : queues) queue = builder.AddCompletionQueue();
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  std::vector<std::jthread> threads;
  threads.reserve(queues.size());
  for (auto& queue : queues)
    threads.emplace_back(gemmserve::bench::Serve, std::ref(service), std::ref(*queue), std::cref(reply));
  absl::FPrintF(stderr, "serving on 127.0.0.1:%d\n", port);
}
