// How a client checks its server, and proves who it is.
#pragma once

#include <grpcpp/security/credentials.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/options.h"

namespace gemmserve {

// The default is plaintext, without a token.
struct Credentials {
  // Reads the files. Errors name the file, and never show what is in it.
  static absl::StatusOr<Credentials> Load(const SecurityOptions& options);

  std::shared_ptr<grpc::ChannelCredentials> tls;
  std::string server_name;
  std::string authorization;  // The value of that header.
};

}  // namespace gemmserve
