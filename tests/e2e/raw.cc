#include "tests/e2e/raw.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>

#include "absl/time/clock.h"
#include "proto/errors.h"

namespace gemmserve::testing {

std::shared_ptr<grpc::Channel> RawChannel(const std::string& address,
                                          const std::shared_ptr<grpc::ChannelCredentials>& credentials,
                                          grpc::ChannelArguments arguments) {
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetMaxReceiveMessageSize(-1);
  return grpc::CreateCustomChannel(address, credentials, arguments);
}

absl::StatusOr<std::string> RawCall(const std::shared_ptr<grpc::Channel>& channel, const std::string& method,
                                    const std::string& message, const std::string& authorization) {
  grpc::CompletionQueue queue;
  auto done = [&queue] {
    void* tag = nullptr;
    bool ok = false;
    return queue.Next(&tag, &ok) && ok;
  };
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(absl::Now() + absl::Minutes(1)));
  if (!authorization.empty()) context.AddMetadata("authorization", authorization);
  const auto call = grpc::GenericStub(channel).PrepareCall(&context, method, &queue);
  call->StartCall(&queue);
  done();
  const grpc::Slice sent(message);
  call->WriteLast({&sent, 1}, {}, &queue);
  done();
  std::string answer;
  for (grpc::ByteBuffer bytes; call->Read(&bytes, &queue), done();) {
    grpc::Slice whole;
    if (bytes.DumpToSingleSlice(&whole).ok()) answer.append(whole.begin(), whole.end());
  }
  grpc::Status status;
  call->Finish(&status, &queue);
  done();
  if (!status.ok()) return wire::FromGrpc(status);
  return answer;
}

bool IsServing(const std::shared_ptr<grpc::Channel>& channel) {
  return RawCall(channel, "/grpc.health.v1.Health/Check").value_or("") == "\x08\x01";
}

bool Eventually(absl::FunctionRef<bool()> condition) {
  for (const absl::Time give_up = absl::Now() + absl::Minutes(1); absl::Now() < give_up;) {
    if (condition()) return true;
    absl::SleepFor(absl::Milliseconds(10));
  }
  return false;
}

}  // namespace gemmserve::testing
