// Arrays in .npy and safetensors files. Errors start with the path.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "tensor/array.h"
#include "tensor/file.h"

namespace gemmserve {

// A file, and perhaps one tensor in it.
struct ArrayPath {
  std::filesystem::path file;
  std::optional<std::string> tensor;

  // Reads "PATH" or "PATH:TENSOR". Both parts may contain colons: the file is the longest start that exists.
  static ArrayPath Parse(std::string_view text);
};

// The format is told from the contents. The array is read-only.
absl::StatusOr<Array> LoadArray(const ArrayPath& path);

// A file that is written through memory, so that it may be larger than that. A path that ends in ".safetensors" gets
// that format, and any other .npy. Whatever is at the path stays until Commit.
class ArrayWriter {
 public:
  static absl::StatusOr<ArrayWriter> Create(const std::filesystem::path& path, DType type, const Shape& shape,
                                            std::string_view tensor = "tensor");
  // A file of int64.
  static absl::StatusOr<ArrayWriter> CreateForIndices(const std::filesystem::path& path, const Shape& shape);

  // In C's order.
  const Array& array() const { return array_; }
  IndexArray indices() const { return IndexArray::In(array_); }
  absl::Status Commit();

 private:
  // Without a type, the elements are int64.
  static absl::StatusOr<ArrayWriter> Open(const std::filesystem::path& path, std::optional<DType> type,
                                          const Shape& shape, std::string_view tensor);
  ArrayWriter(std::filesystem::path path, AtomicFile file, Array array)
      : path_(std::move(path)), file_(std::move(file)), array_(std::move(array)) {}

  std::filesystem::path path_;
  AtomicFile file_;
  Array array_;
};

// `status` with the path before its message.
absl::Status AtPath(const std::filesystem::path& path, const absl::Status& status);

}  // namespace gemmserve
