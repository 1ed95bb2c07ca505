// Certificates for tests of TLS, valid for a day.
#pragma once

#include <filesystem>
#include <string>

namespace gemmserve::testing {

// In PEM.
struct Certificate {
  // An authority, which signs itself.
  static Certificate MakeCa(const std::string& name = "test CA");
  // For a server or a client.
  Certificate Issue(const std::string& names = "DNS:localhost,IP:127.0.0.1") const;

  // These write one part, and return `path`.
  std::filesystem::path SaveCert(const std::filesystem::path& path) const;
  std::filesystem::path SaveKey(const std::filesystem::path& path) const;

  std::string cert;
  std::string key;
};

}  // namespace gemmserve::testing
