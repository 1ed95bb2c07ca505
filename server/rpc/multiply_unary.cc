#include "server/rpc/multiply_unary.h"

#include "server/rpc/call_context.h"

namespace gemmserve {
namespace {

class MultiplyCall final : public UnaryCall {
 public:
  MultiplyCall(UnaryWorker& worker, Service& service) : UnaryCall(worker, Method::kMultiply) { Await(service); }

 private:
  absl::Status Decode(grpc::ByteBuffer& bytes, v1::MultiplyRequest& request) override {
    return ParseRequest(bytes, request);
  }

  absl::StatusOr<grpc::ByteBuffer> Encode(const absl::Status& status, v1::MultiplyResponse response) override {
    if (!status.ok()) return status;
    return wire::Serialize(response);
  }
};

}  // namespace

UnaryCall::Spawn MultiplyCalls(Service& service) {
  return [&service](UnaryWorker& worker) { return new MultiplyCall(worker, service); };
}

}  // namespace gemmserve
