#include "tensor/array_file.h"

#include <fcntl.h>

#include <system_error>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "tensor/encoding.h"
#include "tensor/format.h"
#include "tensor/npy.h"
#include "tensor/safetensors.h"
#include "tensor/text.h"

namespace gemmserve {
namespace {

absl::StatusOr<Array> Load(const ArrayPath& path) {
  ABSL_ASSIGN_OR_RETURN(const File file, File::Open(path.file));
  ABSL_ASSIGN_OR_RETURN(const FileFormat format, DetectFormat(file));
  if (format == FileFormat::kNpy) {
    if (path.tensor) return absl::InvalidArgumentError("an .npy file holds one array, which has no name");
    return ReadNpy(file);
  }
  ABSL_ASSIGN_OR_RETURN(const SafetensorsHeader header, SafetensorsHeader::Read(file));
  ABSL_ASSIGN_OR_RETURN(const TensorEntry* entry, header.Find(path.tensor));
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<std::byte> mapped, file.Map(entry->offset + entry->bytes, false));
  const std::shared_ptr<std::byte> elements(mapped, mapped.get() + entry->offset);
  if (const std::optional<int> bytes = SizeOfSafetensorsInteger(entry->type)) {
    ABSL_RETURN_IF_ERROR(entry->CheckSize(*bytes));
    return DecodeArray({absl::ascii_tolower(entry->type[0]), *bytes}, entry->shape, Order::kRowMajor, elements);
  }
  ABSL_ASSIGN_OR_RETURN(const DType type, TypeOfSafetensorsName(entry->type));
  return Array{type, entry->shape, Order::kRowMajor, elements};
}

}  // namespace

absl::Status AtPath(const std::filesystem::path& path, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(Quote(path.native()), ": ", status.message())};
}

ArrayPath ArrayPath::Parse(std::string_view text) {
  std::error_code ignored;
  if (std::filesystem::exists(text, ignored)) return {text};
  for (size_t colon = text.rfind(':'); colon != std::string_view::npos && colon > 0;
       colon = text.rfind(':', colon - 1)) {
    if (std::filesystem::exists(text.substr(0, colon), ignored)) {
      return {text.substr(0, colon), std::string(text.substr(colon + 1))};
    }
  }
  return {text};
}

absl::StatusOr<Array> LoadArray(const ArrayPath& path) {
  absl::StatusOr<Array> array = Load(path);
  if (!array.ok()) return AtPath(path.file, array.status());
  return array;
}

absl::StatusOr<ArrayWriter> ArrayWriter::Create(const std::filesystem::path& path, DType type, const Shape& shape,
                                                std::string_view tensor) {
  return Open(path, type, shape, tensor);
}

absl::StatusOr<ArrayWriter> ArrayWriter::CreateForIndices(const std::filesystem::path& path, const Shape& shape) {
  return Open(path, std::nullopt, shape, "indices");
}

absl::StatusOr<ArrayWriter> ArrayWriter::Open(const std::filesystem::path& path, std::optional<DType> type,
                                              const Shape& shape, std::string_view tensor) {
  const DType storage = type.value_or(DType::kF64);
  absl::StatusOr<ArrayWriter> writer = [&]() -> absl::StatusOr<ArrayWriter> {
    const std::optional<int64_t> bytes = CheckedProduct(shape, SizeOf(storage));
    if (!bytes) return absl::ResourceExhaustedError(absl::StrCat("no file can hold ", FormatShape(shape)));
    const TensorEntry entry{std::string(tensor), std::string(type ? SafetensorsName(*type) : "I64"), shape, 0, *bytes};
    ABSL_ASSIGN_OR_RETURN(const std::string header, path.extension() == ".safetensors"
                                                        ? EncodeSafetensorsHeader({&entry, 1})
                                                    : type ? EncodeNpyHeader(*type, shape, Order::kRowMajor)
                                                           : EncodeNpyIndexHeader(shape));
    ABSL_ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::CreateOutput(path));
    ABSL_RETURN_IF_ERROR(file.Append(header));
    // A full disk is an error here, and would be a SIGBUS later.
    const int64_t size = std::ssize(header) + *bytes;
    ABSL_RETURN_IF_ERROR(absl::ErrnoToStatus(posix_fallocate(file.file().descriptor(), 0, size),
                                             absl::StrCat("cannot reserve ", size, " bytes")));
    ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<std::byte> mapped, file.file().Map(size, /*writable=*/true));
    return ArrayWriter(path, std::move(file),
                       {storage, shape, Order::kRowMajor, {mapped, mapped.get() + header.size()}});
  }();
  if (!writer.ok()) return AtPath(path, writer.status());
  return writer;
}

absl::Status ArrayWriter::Commit() { return AtPath(path_, file_.Commit(AtomicFile::Durability::kCached)); }

}  // namespace gemmserve
