#include "tests/e2e/raw.h"

#include <arpa/inet.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "absl/log/check.h"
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

File Dial(const std::string& address) {
  File socket = File::Adopt(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "open a socket").value();
  const sockaddr_in to{.sin_family = AF_INET,
                       .sin_port = htons(std::stoi(address.substr(address.rfind(':') + 1))),
                       .sin_addr = {htonl(INADDR_LOOPBACK)}};
  PCHECK(connect(socket.descriptor(), reinterpret_cast<const sockaddr*>(&to), sizeof to) == 0);
  return socket;
}

std::string HttpGet(const std::string& address, const std::string& path) {
  const File socket = Dial(address);
  const std::string request = "GET " + path + " HTTP/1.0\r\n\r\n";
  PCHECK(write(socket.descriptor(), request.data(), request.size()) == std::ssize(request));
  std::string answer;
  std::array<char, 4096> buffer{};
  for (ssize_t count = 0; (count = read(socket.descriptor(), buffer.data(), buffer.size())) > 0;)
    answer.append(buffer.data(), count);
  return answer.substr(answer.find("\r\n\r\n") + 4);
}

double MetricIn(const std::string& text, const std::string& series) {
  const std::string start = "\ngemmserve_" + series + " ";
  const size_t position = text.find(start);
  CHECK_NE(position, std::string::npos) << "no series " << series;
  return std::stod(text.substr(position + start.size(), 40));
}

bool Eventually(absl::FunctionRef<bool()> condition) {
  for (const absl::Time give_up = absl::Now() + absl::Minutes(1); absl::Now() < give_up;) {
    if (condition()) return true;
    absl::SleepFor(absl::Milliseconds(10));
  }
  return false;
}

}  // namespace gemmserve::testing
