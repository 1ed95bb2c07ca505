// The safetensors format: the length of a JSON header, the header, and the tensors' bytes.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "tensor/dtype.h"
#include "tensor/file.h"
#include "tensor/shape.h"

namespace gemmserve {

inline constexpr int64_t kMaxSafetensorsHeaderBytes = 16 << 20;

struct TensorEntry {
  std::string name;
  std::string type;  // As the format spells it. Any type may be listed.
  Shape shape;
  int64_t offset = 0;  // From the start of the file.
  int64_t bytes = 0;

  // FAILED_PRECONDITION unless `bytes` agrees with the shape.
  absl::Status CheckSize(int64_t element_bytes) const;
};

using Metadata = std::map<std::string, std::string, std::less<>>;

class SafetensorsHeader {
 public:
  // FAILED_PRECONDITION, with the cause, unless the tensors cover the rest of the file exactly.
  static absl::StatusOr<SafetensorsHeader> Read(const File& file);
  // The size that `file` will have when it is whole. Only its header need be there.
  static absl::StatusOr<int64_t> StatedSize(const File& file);

  // In the order of their names.
  const std::vector<TensorEntry>& tensors() const { return tensors_; }
  const Metadata& metadata() const { return metadata_; }

  // Without a name, the file's only tensor. The errors list some of the names that there are.
  absl::StatusOr<const TensorEntry*> Find(std::optional<std::string_view> name) const;

 private:
  // Looks at nothing after the header.
  static absl::StatusOr<SafetensorsHeader> Parse(const File& file);

  int64_t file_bytes_ = 0;
  std::vector<TensorEntry> tensors_;
  Metadata metadata_;
};

std::string_view SafetensorsName(DType type);
// INVALID_ARGUMENT if tensors of that type cannot be multiplied.
absl::StatusOr<DType> TypeOfSafetensorsName(std::string_view type);
// For the integers and BOOL alone.
std::optional<int> SizeOfSafetensorsInteger(std::string_view type);

// What comes before the bytes of `tensors`, which follow in that order. Their offsets are ignored.
std::string EncodeSafetensorsHeader(std::span<const TensorEntry> tensors, const Metadata& metadata = {});

}  // namespace gemmserve
