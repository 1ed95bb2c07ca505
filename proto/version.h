// The release of the server and of gemmctl.
#pragma once

#include <string_view>

namespace gemmserve {

inline constexpr std::string_view kVersion = "0.1.0";

}  // namespace gemmserve
