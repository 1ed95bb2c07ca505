// Checks certificates and keys before gRPC is given them. Given a bad pair, it would stop accepting connections.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace gemmserve {

// `pem` has at least one certificate, and none is cut short. Returns when the first expires.
absl::StatusOr<absl::Time> CheckCertificates(std::string_view pem);

// `key` is the private key of the first certificate in `chain`, and TLS can use the two.
absl::Status CheckKey(std::string_view key, std::string_view chain);

}  // namespace gemmserve
