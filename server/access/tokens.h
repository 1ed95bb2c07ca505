// Bearer tokens. No error shows any part of one.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace gemmserve {

class Tokens {
 public:
  // One on each line, so that an old and a new token can be valid together. Blank lines are skipped.
  static absl::StatusOr<Tokens> Parse(std::string_view text);

  bool empty() const { return tokens_.empty(); }
  // The time that this takes depends only on the lengths.
  bool Contains(std::string_view token) const;
  bool Overlaps(const Tokens& other) const;

 private:
  std::vector<std::string> tokens_;
};

// The token in the value of an `authorization` header. Empty if it has another scheme.
std::string_view BearerToken(std::string_view authorization);

}  // namespace gemmserve
