// Pieces of messages.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace gemmserve {

// A user's text, fit for a log or a terminal: in quotes, without control characters, and of bounded length.
inline std::string Quote(std::string_view text) {
  size_t length = 256;
  while (length > 0 && length < text.size() && (text[length] & 0xc0) == 0x80) --length;  // Not within a character.
  return absl::StrCat("\"", absl::Utf8SafeCHexEscape(text.substr(0, length)), length < text.size() ? "...\"" : "\"");
}

// Such as "[3, 4]".
inline std::string FormatShape(std::span<const int64_t> shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

}  // namespace gemmserve
