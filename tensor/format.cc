#include "tensor/format.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"

namespace gemmserve {

absl::StatusOr<FileFormat> DetectFormat(const File& file) {
  ABSL_ASSIGN_OR_RETURN(const struct stat status, file.Stat());
  std::string start(std::min<int64_t>(status.st_size, 32), '\0');
  ABSL_RETURN_IF_ERROR(file.ReadAt(0, std::as_writable_bytes(std::span(start))));
  if (start.empty()) return absl::FailedPreconditionError("the file is empty");
  if (start.starts_with(kNpyMagic)) return FileFormat::kNpy;
  // The length of a header, which is far below 2^32, and then JSON.
  if (start.size() > 8 && start.substr(4, 4) == std::string(4, '\0') && start[8] == '{')
    return FileFormat::kSafetensors;

  constexpr auto kForeign = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"version https://git-lfs", "it is a Git LFS pointer, not the data; run `git lfs pull`"},
      {"PK\x03\x04",
       "it is a zip archive, such as an .npz or a PyTorch checkpoint; save one array with numpy.save, or several with "
       "safetensors' save_file"},
      {"\x80", "it is a Python pickle; load it in Python, and save it with numpy.save or safetensors' save_file"},
      {"\x1f\x8b", "it is compressed with gzip; decompress it first"},
      {"\x89HDF", "it is an HDF5 file; read it with h5py, and save it with numpy.save"},
      {"GGUF", "it is a GGUF file; use the model's safetensors files"},
  });
  for (const auto& [magic, explanation] : kForeign) {
    if (start.starts_with(magic)) return absl::FailedPreconditionError(explanation);
  }
  return absl::FailedPreconditionError(
      start.size() <= 8 ? "the file is truncated: it is too short for a header; copy or download it again"
                        : "it is neither an .npy nor a safetensors file");
}

}  // namespace gemmserve
