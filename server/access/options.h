// The files that say who may call the server. An empty path means none.
#pragma once

#include <filesystem>

namespace gemmserve {

struct AccessOptions {
  std::filesystem::path token_file;
  std::filesystem::path admin_token_file;  // If there is one, only its tokens may change the store.
  std::filesystem::path tls_cert;
  std::filesystem::path tls_key;
  std::filesystem::path tls_client_ca;

  // Whether every caller must prove who it is.
  bool is_closed() const { return !token_file.empty() || !tls_client_ca.empty(); }
};

}  // namespace gemmserve
