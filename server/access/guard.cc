#include "server/access/guard.h"

#include <grpc/grpc_security.h>
#include <grpcpp/security/tls_credentials_options.h>

#include <functional>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/access/pem.h"
#include "tensor/file.h"
#include "tensor/text.h"

namespace gemmserve {
namespace {

namespace tls = grpc::experimental;

constexpr int64_t kMostFileBytes = 4 << 20;

bool IsOpenToAll(std::string_view method) {
  return method.starts_with("/grpc.health.v1.Health/") || method == "/inference.GRPCInferenceService/ServerLive" ||
         method == "/inference.GRPCInferenceService/ServerReady";
}

bool ChangesTheStore(std::string_view method) {
  return method == "/gemmserve.v1.GemmService/Upload" || method == "/gemmserve.v1.GemmService/DeleteFile";
}

// A file that a flag names.
struct Source {
  std::string_view flag;
  const std::filesystem::path& path;

  absl::Status About(const absl::Status& status) const {
    if (status.ok()) return status;
    return absl::InvalidArgumentError(absl::StrCat(flag, " ", Quote(path.native()), ": ", status.message()));
  }

  absl::StatusOr<std::string> Read() const {
    std::string text;
    ABSL_RETURN_IF_ERROR(About([&]() -> absl::Status {
      ABSL_ASSIGN_OR_RETURN(const File file, File::Open(path));
      ABSL_ASSIGN_OR_RETURN(const struct stat status, file.Stat());
      if (status.st_size > kMostFileBytes) return absl::InvalidArgumentError("it has more than 4 MiB");
      text.resize(status.st_size);
      return file.ReadAt(0, std::as_writable_bytes(std::span(text)));
    }()));
    return text;
  }

  // An emptied file revokes its tokens, but one that starts empty is a mistake.
  absl::StatusOr<Tokens> ReadTokens(bool starting) const {
    if (path.empty()) return Tokens();
    ABSL_ASSIGN_OR_RETURN(const std::string text, Read());
    absl::StatusOr<Tokens> tokens = Tokens::Parse(text);
    if (!tokens.ok()) return About(tokens.status());
    if (starting && tokens->empty()) return About(absl::InvalidArgumentError("it has no token"));
    return tokens;
  }
};

using Headers = std::span<const grpc_metadata>;

std::string_view ValueOf(Headers headers, std::string_view key) {
  auto view = [](const grpc_slice& slice) {
    return std::string_view(reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(slice)), GRPC_SLICE_LENGTH(slice));
  };
  for (const grpc_metadata& header : headers) {
    if (view(header.key) == key) return view(header.value);
  }
  return {};
}

// Lets in the calls that `check`, if there is one, approves. gRPC's C++ classes take no such check without TLS, and
// copy every header into maps with it.
class CheckedCredentials final : public grpc::ServerCredentials {
 public:
  using Check = std::function<absl::Status(const grpc_auth_context* peer, Headers headers)>;

  CheckedCredentials(grpc_server_credentials* credentials, Check check) : ServerCredentials(credentials) {
    if (!check) return;
    grpc_server_credentials_set_auth_metadata_processor(
        credentials, {Process, [](void* state) { delete static_cast<Check*>(state); }, new Check(std::move(check))});
  }

 private:
  static void Process(void* state, grpc_auth_context* peer, const grpc_metadata* headers, size_t count,
                      grpc_process_auth_metadata_done_cb done, void* call) {
    const absl::Status status = (*static_cast<Check*>(state))(peer, {headers, count});
    done(call, nullptr, 0, nullptr, 0, static_cast<grpc_status_code>(status.code()), absl::StatusMessageAsCStr(status));
  }
};

// The handshake has already failed if the certificate is not trusted.
bool HasCertificate(const grpc_auth_context* peer) {
  grpc_auth_property_iterator found = grpc_auth_context_find_properties_by_name(peer, GRPC_X509_PEM_CERT_PROPERTY_NAME);
  return grpc_auth_property_iterator_next(&found) != nullptr;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Guard>> Guard::Make(const AccessOptions& options) {
  if (options.tls_cert.empty() != options.tls_key.empty()) {
    return absl::InvalidArgumentError("--tls-cert and --tls-key must be given together");
  }
  if (!options.tls_client_ca.empty() && options.tls_cert.empty()) {
    return absl::InvalidArgumentError("--tls-client-ca needs --tls-cert and --tls-key");
  }
  std::shared_ptr<Guard> guard(new Guard(options));
  if (!options.tls_cert.empty()) guard->certificates_ = std::make_shared<tls::InMemoryCertificateProvider>();
  ABSL_RETURN_IF_ERROR(guard->Refresh());
  guard->started_ = true;
  return guard;
}

absl::Status Guard::Refresh() {
  absl::Status status = RefreshTokens();
  if (certificates_) status.Update(RefreshIdentity());
  if (!options_.tls_client_ca.empty()) status.Update(RefreshClientCa());
  return status;
}

absl::Status Guard::RefreshTokens() {
  const Source admin_source{"--admin-token-file", options_.admin_token_file};
  absl::StatusOr<Tokens> plain = Source{"--token-file", options_.token_file}.ReadTokens(!started_);
  absl::StatusOr<Tokens> admin = admin_source.ReadTokens(!started_);
  if (!started_ && plain.ok() && admin.ok() && admin->Overlaps(*plain)) {
    return admin_source.About(absl::InvalidArgumentError("it shares a token with --token-file; give it its own"));
  }
  const absl::MutexLock lock(mutex_);
  if (plain.ok()) tokens_ = *plain;
  if (admin.ok()) admin_tokens_ = *admin;
  return plain.ok() ? admin.status() : plain.status();
}

absl::Status Guard::RefreshIdentity() {
  const Source chain_source{"--tls-cert", options_.tls_cert};
  const Source key_source{"--tls-key", options_.tls_key};
  ABSL_ASSIGN_OR_RETURN(std::string chain, chain_source.Read());
  if (started_ && chain == chain_) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(std::string key, key_source.Read());
  const absl::StatusOr<absl::Time> expiry = CheckCertificates(chain);
  ABSL_RETURN_IF_ERROR(chain_source.About(expiry.status()));
  ABSL_RETURN_IF_ERROR(key_source.About(CheckKey(key, chain)));
  ABSL_RETURN_IF_ERROR(chain_source.About(
      certificates_->UpdateIdentityKeyCertPair(std::vector<tls::IdentityKeyOrSignerCertPair>{{key, chain}})));
  chain_ = std::move(chain);
  expiry_ = absl::ToUnixSeconds(*expiry);
  return absl::OkStatus();
}

absl::Status Guard::RefreshClientCa() {
  const Source source{"--tls-client-ca", options_.tls_client_ca};
  ABSL_ASSIGN_OR_RETURN(std::string roots, source.Read());
  if (started_ && roots == client_ca_) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(source.About(CheckCertificates(roots).status()));
  ABSL_RETURN_IF_ERROR(source.About(certificates_->UpdateRoot(roots)));
  client_ca_ = std::move(roots);
  return absl::OkStatus();
}

absl::Status Guard::Check(const grpc_auth_context* peer, std::span<const grpc_metadata> headers) const {
  const std::string_view method = ValueOf(headers, ":path");
  const std::string_view token = BearerToken(ValueOf(headers, "authorization"));
  if (IsOpenToAll(method)) return absl::OkStatus();
  if (!options_.tls_client_ca.empty() && !HasCertificate(peer)) {
    return absl::UnauthenticatedError("this server needs a client certificate");
  }
  const absl::ReaderMutexLock lock(mutex_);
  if (admin_tokens_.Contains(token)) return absl::OkStatus();
  if (!options_.token_file.empty() && !tokens_.Contains(token)) {
    return absl::UnauthenticatedError(token.empty() ? "this server needs a token, as `authorization: Bearer TOKEN`"
                                                    : "the token is not valid");
  }
  if (!options_.admin_token_file.empty() && ChangesTheStore(method)) {
    return absl::PermissionDeniedError("changing the store needs the admin token");
  }
  return absl::OkStatus();
}

std::shared_ptr<grpc::ServerCredentials> Guard::MakeCredentials() {
  grpc_server_credentials* credentials = nullptr;
  if (certificates_) {
    auto options = tls::TlsServerCredentialsOptions::Create(certificates_).value();
    if (!options_.tls_client_ca.empty()) {
      options.set_root_certificate_provider(certificates_);
      // Not required at the handshake, so that probes reach the health service without one.
      options.set_cert_request_type(GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY);
    }
    credentials = grpc_tls_server_credentials_create(options.c_credentials_options());
  } else {
    credentials = grpc_insecure_server_credentials_create();
  }
  if (!options_.is_closed() && options_.admin_token_file.empty()) {
    return std::make_shared<CheckedCredentials>(credentials, nullptr);
  }
  return std::make_shared<CheckedCredentials>(
      credentials, [guard = shared_from_this()](const grpc_auth_context* peer, Headers headers) {
        absl::Status status = guard->Check(peer, headers);
        if (!status.ok()) ++guard->refusals_;
        return status;
      });
}

std::shared_ptr<grpc::ServerCredentials> Guard::MakeProbeCredentials() {
  return std::make_shared<CheckedCredentials>(
      grpc_insecure_server_credentials_create(), [](const grpc_auth_context* /*peer*/, Headers headers) {
        return IsOpenToAll(ValueOf(headers, ":path"))
                   ? absl::OkStatus()
                   : absl::UnimplementedError("this port answers only health checks");
      });
}

}  // namespace gemmserve
