#include "server/access/pem.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <ctime>
#include <memory>

#include "absl/strings/str_cat.h"

namespace gemmserve {
namespace {

template <typename T>
std::unique_ptr<T, void (*)(T*)> Own(T* object, void (*release)(T*)) {
  return {object, release};
}

auto Reader(std::string_view pem) {
  return Own(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free_all);
}

// OpenSSL's default is to ask at the terminal.
int NoPassword(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return -1; }

auto NextCertificate(BIO* reader) { return Own(PEM_read_bio_X509(reader, nullptr, NoPassword, nullptr), X509_free); }

absl::Status Failure(std::string_view problem) {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return absl::InvalidArgumentError(absl::StrCat(problem, " (", reason != nullptr ? reason : "no detail", ")"));
}

}  // namespace

absl::StatusOr<absl::Time> CheckCertificates(std::string_view pem) {
  const auto reader = Reader(pem);
  const auto first = NextCertificate(reader.get());
  std::tm expiry{};
  if (!first || ASN1_TIME_to_tm(X509_get0_notAfter(first.get()), &expiry) != 1) {
    return Failure("it has no certificate in PEM form");
  }
  while (NextCertificate(reader.get())) {
  }
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) return Failure("a certificate is damaged");
  ERR_clear_error();
  return absl::FromTM(expiry, absl::UTCTimeZone());
}

absl::Status CheckKey(std::string_view key, std::string_view chain) {
  const auto parsed = Own(PEM_read_bio_PrivateKey(Reader(key).get(), nullptr, NoPassword, nullptr), EVP_PKEY_free);
  if (!parsed) return Failure("it has no private key in PEM form without a passphrase");
  const auto context = Own(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  if (SSL_CTX_use_cert_and_key(context.get(), NextCertificate(Reader(chain).get()).get(), parsed.get(), nullptr,
                               /*override=*/1) != 1) {
    return Failure("it cannot be used with the first certificate of --tls-cert");
  }
  return absl::OkStatus();
}

}  // namespace gemmserve
