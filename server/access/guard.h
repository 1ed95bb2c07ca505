// TLS, client certificates and tokens. The guard sits below every service, and refuses a call on its headers, before
// any message is read. Only health checks are open to all.
#pragma once

#include <grpc/credentials.h>
#include <grpcpp/impl/grpc_library.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/security/tls_certificate_provider.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/access/options.h"
#include "server/access/tokens.h"

namespace gemmserve {

class Guard : public std::enable_shared_from_this<Guard> {
 public:
  static absl::StatusOr<std::shared_ptr<Guard>> Make(const AccessOptions& options);

  // For the port to be guarded.
  std::shared_ptr<grpc::ServerCredentials> MakeCredentials();
  // For a port without TLS that answers nothing but health.
  static std::shared_ptr<grpc::ServerCredentials> MakeProbeCredentials();

  // Reads the files again, from one thread at a time. What cannot be used is reported, and stays as it was.
  absl::Status Refresh();

  int64_t refusals() const { return refusals_; }
  // Of the server's certificate, in seconds since 1970. 0 without TLS.
  int64_t expiry() const { return expiry_; }

 private:
  explicit Guard(AccessOptions options) : options_(std::move(options)) {}
  absl::Status RefreshTokens();
  absl::Status RefreshIdentity();
  absl::Status RefreshClientCa();
  absl::Status Check(const grpc_auth_context* peer, std::span<const grpc_metadata> headers) const;

  const grpc::internal::GrpcLibrary library_;
  const AccessOptions options_;
  bool started_ = false;
  std::atomic<int64_t> refusals_ = 0;
  std::atomic<int64_t> expiry_ = 0;
  mutable absl::Mutex mutex_;
  Tokens tokens_ ABSL_GUARDED_BY(mutex_);
  Tokens admin_tokens_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<grpc::experimental::InMemoryCertificateProvider> certificates_;  // Null without TLS.
  // What that was last given.
  std::string chain_;
  std::string client_ca_;
};

}  // namespace gemmserve
