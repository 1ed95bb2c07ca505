#include "server/access/tokens.h"

#include <openssl/crypto.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace gemmserve {
namespace {

// gRPC starts to refuse calls at 8 KiB of headers.
constexpr size_t kMostTokenBytes = 4096;

}  // namespace

absl::StatusOr<Tokens> Tokens::Parse(std::string_view text) {
  Tokens parsed;
  int number = 0;
  for (const std::string_view line : absl::StrSplit(absl::StripPrefix(text, "\xef\xbb\xbf"), '\n')) {
    ++number;
    const std::string_view token = absl::StripAsciiWhitespace(line);
    if (token.size() > kMostTokenBytes || !std::ranges::all_of(token, absl::ascii_isgraph)) {
      return absl::InvalidArgumentError(absl::StrCat("line ", number, " is not a token, which has at most ",
                                                     kMostTokenBytes,
                                                     " ASCII characters and no spaces; save the file as UTF-8"));
    }
    if (!token.empty()) parsed.tokens_.emplace_back(token);
  }
  return parsed;
}

bool Tokens::Contains(std::string_view token) const {
  bool found = false;
  for (const std::string& known : tokens_) {
    found |= known.size() == token.size() && CRYPTO_memcmp(known.data(), token.data(), token.size()) == 0;
  }
  return found;
}

bool Tokens::Overlaps(const Tokens& other) const {
  return std::ranges::any_of(tokens_, [&](const std::string& token) { return other.Contains(token); });
}

std::string_view BearerToken(std::string_view authorization) {
  constexpr std::string_view kScheme = "Bearer ";
  if (!absl::StartsWithIgnoreCase(authorization, kScheme)) return {};
  return absl::StripAsciiWhitespace(authorization.substr(kScheme.size()));
}

}  // namespace gemmserve
