// Serves one unary method of a generated service raw, from completion queues.
//
// gRPC hands over a unary call only once its whole request has arrived, so a client could stop halfway for ever. The
// method is served as a stream of one message each way instead, which is the same on the wire.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/async_stream.h>
#include <grpcpp/support/byte_buffer.h>

#include <string_view>

#include "google/protobuf/descriptor.h"

namespace gemmserve {

using UnaryStream = grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

template <typename Generated>
class WithUnaryMethod : public Generated {
 public:
  explicit WithUnaryMethod(std::string_view full_name)
      : index_(google::protobuf::DescriptorPool::generated_pool()->FindMethodByName(full_name)->index()) {
    this->MarkMethodStreamed(index_, nullptr);
    this->MarkMethodRaw(index_);
  }

  // `queue` gives `tag` when the headers of a call have arrived.
  void RequestCall(grpc::ServerContext& context, UnaryStream& stream, grpc::ServerCompletionQueue* queue, void* tag) {
    this->RequestAsyncBidiStreaming(index_, &context, &stream, queue, queue, tag);
  }

 private:
  const int index_;
};

}  // namespace gemmserve
