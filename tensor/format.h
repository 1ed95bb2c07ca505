// Tells what a file is from its first bytes.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "tensor/file.h"

namespace gemmserve {

enum class FileFormat : uint8_t { kNpy, kSafetensors };

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// Any other file is FAILED_PRECONDITION, with what it seems to be and how to convert it.
absl::StatusOr<FileFormat> DetectFormat(const File& file);

}  // namespace gemmserve
