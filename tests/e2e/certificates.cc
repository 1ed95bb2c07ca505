#include "tests/e2e/certificates.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <atomic>
#include <memory>

#include "absl/log/check.h"
#include "tests/support/process.h"

namespace gemmserve::testing {
namespace {

template <typename T>
std::shared_ptr<T> Own(T* object, void (*release)(T*)) {
  CHECK(object != nullptr);
  return {object, release};
}

std::shared_ptr<BIO> Reader(const std::string& pem) { return Own(BIO_new_mem_buf(pem.c_str(), -1), BIO_free_all); }

std::string Written(auto write) {
  const auto memory = Own(BIO_new(BIO_s_mem()), BIO_free_all);
  CHECK_EQ(write(memory.get()), 1);
  std::string text(BIO_ctrl_pending(memory.get()), '\0');
  BIO_read(memory.get(), text.data(), static_cast<int>(text.size()));
  return text;
}

Certificate Make(const std::string& name, int extension, const std::string& value, const Certificate* issuer) {
  static std::atomic<int> serial = 0;
  const auto key = Own(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), EVP_PKEY_free);
  const auto cert = Own(X509_new(), X509_free);
  const auto subject = Own(X509_NAME_new(), X509_NAME_free);
  X509_NAME_add_entry_by_txt(subject.get(), "CN", MBSTRING_UTF8, reinterpret_cast<const unsigned char*>(name.c_str()),
                             -1, -1, 0);
  X509_set_subject_name(cert.get(), subject.get());
  X509_set_version(cert.get(), X509_VERSION_3);
  ASN1_INTEGER_set(X509_get_serialNumber(cert.get()), ++serial);
  X509_gmtime_adj(X509_getm_notBefore(cert.get()), -60);
  X509_gmtime_adj(X509_getm_notAfter(cert.get()), 24 * 3600);
  X509_set_pubkey(cert.get(), key.get());
  X509_add_ext(cert.get(),
               Own(X509V3_EXT_conf_nid(nullptr, nullptr, extension, value.c_str()), X509_EXTENSION_free).get(), -1);

  auto signer = cert;
  auto signing_key = key;
  if (issuer != nullptr) {
    signer = Own(PEM_read_bio_X509(Reader(issuer->cert).get(), nullptr, nullptr, nullptr), X509_free);
    signing_key = Own(PEM_read_bio_PrivateKey(Reader(issuer->key).get(), nullptr, nullptr, nullptr), EVP_PKEY_free);
  }
  X509_set_issuer_name(cert.get(), X509_get_subject_name(signer.get()));
  CHECK_GT(X509_sign(cert.get(), signing_key.get(), EVP_sha256()), 0);
  return {Written([&](BIO* out) { return PEM_write_bio_X509(out, cert.get()); }), Written([&](BIO* out) {
            return PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
          })};
}

}  // namespace

Certificate Certificate::MakeCa(const std::string& name) {
  return Make(name, NID_basic_constraints, "critical,CA:TRUE", nullptr);
}

Certificate Certificate::Issue(const std::string& names) const {
  return Make("test peer", NID_subject_alt_name, names, this);
}

std::filesystem::path Certificate::SaveCert(const std::filesystem::path& path) const {
  WriteWholeFile(path, cert);
  return path;
}

std::filesystem::path Certificate::SaveKey(const std::filesystem::path& path) const {
  WriteWholeFile(path, key);
  return path;
}

}  // namespace gemmserve::testing
