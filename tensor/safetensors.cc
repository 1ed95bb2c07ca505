#include "tensor/safetensors.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "tensor/format.h"
#include "tensor/text.h"

namespace gemmserve {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kMetadataKey = "__metadata__";
// Each takes up to a hundred bytes once parsed. The longest header of tensors has fewer.
constexpr int64_t kMostBrackets = 1 << 20;

absl::Status Damaged(const auto&... parts) { return absl::FailedPreconditionError(absl::StrCat(parts...)); }

std::optional<Shape> ParseSizes(const Json& object, const char* key) {
  const auto list = object.find(key);
  if (list == object.end() || !list->is_array() || list->size() > kMaxRank) return {};
  Shape sizes;
  for (const Json& size : *list) {
    if (!size.is_number_unsigned() || size.get<uint64_t>() > uint64_t{1} << 62) return {};
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

absl::StatusOr<TensorEntry> ParseEntry(const std::string& name, const Json& description, int64_t data_offset) {
  const auto type = description.find("dtype");
  std::optional<Shape> shape = ParseSizes(description, "shape");
  const std::optional<Shape> range = ParseSizes(description, "data_offsets");
  if (type == description.end() || !type->is_string()) return Damaged("tensor ", Quote(name), " has no valid dtype");
  if (!shape || !CheckedProduct(*shape, 8)) return Damaged("tensor ", Quote(name), " has no valid shape");
  if (!range || range->size() != 2 || range->front() > range->back()) {
    return Damaged("tensor ", Quote(name), " has no valid data_offsets");
  }
  TensorEntry entry{name, type->get<std::string>(), *std::move(shape), data_offset + range->front(),
                    range->back() - range->front()};
  const absl::StatusOr<DType> known = TypeOfSafetensorsName(entry.type);
  ABSL_RETURN_IF_ERROR(known.ok() ? entry.CheckSize(SizeOf(*known)) : absl::OkStatus());
  return entry;
}

// Where the tensors end, if they follow each other from `begin`.
absl::StatusOr<int64_t> EndOf(std::span<const TensorEntry> tensors, int64_t begin) {
  std::vector<const TensorEntry*> by_offset;
  for (const TensorEntry& tensor : tensors) by_offset.push_back(&tensor);
  std::ranges::sort(by_offset, {}, [](const TensorEntry* tensor) { return std::pair(tensor->offset, tensor->bytes); });
  for (const TensorEntry* tensor : by_offset) {
    if (tensor->offset != begin) {
      return Damaged("tensor ", Quote(tensor->name), tensor->offset < begin ? " overlaps another" : " follows a gap");
    }
    begin += tensor->bytes;
  }
  return begin;
}

}  // namespace

absl::Status TensorEntry::CheckSize(int64_t element_bytes) const {
  if (CheckedProduct(shape, element_bytes) == bytes) return absl::OkStatus();
  return Damaged("tensor ", Quote(name), " has ", bytes, " bytes, which is not the size of ", type, " ",
                 FormatShape(shape));
}

absl::StatusOr<SafetensorsHeader> SafetensorsHeader::Read(const File& file) {
  ABSL_ASSIGN_OR_RETURN(const struct stat status, file.Stat());
  ABSL_ASSIGN_OR_RETURN(SafetensorsHeader header, Parse(file));
  const int64_t extra = status.st_size - header.file_bytes_;
  if (extra < 0)
    return Damaged("the file is truncated: it has ", status.st_size, " of ", header.file_bytes_,
                   " bytes; copy or download it again");
  if (extra > 0) return Damaged("the file has ", extra, " bytes after its last tensor");
  return header;
}

absl::StatusOr<int64_t> SafetensorsHeader::StatedSize(const File& file) {
  ABSL_ASSIGN_OR_RETURN(const SafetensorsHeader header, Parse(file));
  return header.file_bytes_;
}

absl::StatusOr<SafetensorsHeader> SafetensorsHeader::Parse(const File& file) {
  ABSL_ASSIGN_OR_RETURN(const FileFormat format, DetectFormat(file));
  if (format != FileFormat::kSafetensors)
    return Damaged("it is an .npy file, not safetensors; gemmctl put converts it");
  int64_t length = 0;
  ABSL_RETURN_IF_ERROR(file.ReadAt(0, std::as_writable_bytes(std::span(&length, 1))));
  if (length > kMaxSafetensorsHeaderBytes) {
    return Damaged("the header has ", length, " bytes, and the limit is ", kMaxSafetensorsHeaderBytes);
  }
  std::string text(length, '\0');
  ABSL_RETURN_IF_ERROR(file.ReadAt(sizeof length, std::as_writable_bytes(std::span(text))));
  if (std::ranges::count_if(text, [](char c) { return c == '[' || c == '{'; }) > kMostBrackets) {
    return Damaged("the header has more than ", kMostBrackets, " lists and objects, which is the limit");
  }
  const Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) return Damaged("the header is not valid JSON");

  const int64_t data_offset = int64_t{sizeof length} + length;
  SafetensorsHeader header;
  for (const auto& [name, description] : json.items()) {
    if (name != kMetadataKey) {
      ABSL_ASSIGN_OR_RETURN(header.tensors_.emplace_back(), ParseEntry(name, description, data_offset));
    } else if (description.is_object()) {
      // The format allows only strings, but some writers put more there.
      for (const auto& [key, value] : description.items()) {
        header.metadata_[key] = value.is_string() ? value.get<std::string>() : "";
      }
    }
  }
  ABSL_ASSIGN_OR_RETURN(header.file_bytes_, EndOf(header.tensors_, data_offset));
  return header;
}

absl::StatusOr<const TensorEntry*> SafetensorsHeader::Find(std::optional<std::string_view> name) const {
  if (!name && tensors_.size() == 1) return tensors_.data();
  if (tensors_.empty()) return absl::NotFoundError("the file holds no tensors");
  auto near = std::ranges::lower_bound(tensors_, name.value_or(""), {},
                                       [](const TensorEntry& tensor) { return std::string_view(tensor.name); });
  if (name && near != tensors_.end() && near->name == *name) return &*near;

  constexpr ptrdiff_t kListed = 4;
  near -= std::min(near - tensors_.begin(), std::max(kListed / 2, kListed - (tensors_.end() - near)));
  const std::string names =
      absl::StrJoin(near, near + std::min(kListed, tensors_.end() - near), ", ",
                    [](std::string* out, const TensorEntry& tensor) { out->append(Quote(tensor.name)); });
  if (name)
    return absl::NotFoundError(absl::StrCat("the file has no tensor ", Quote(*name), "; it has ", names,
                                            std::ssize(tensors_) > kListed ? " and others" : ""));
  return absl::InvalidArgumentError(
      absl::StrCat("the file holds ", tensors_.size(), " tensors; name one, such as ", names));
}

std::string_view SafetensorsName(DType type) { return std::array{"F16", "BF16", "F32", "F64"}[static_cast<int>(type)]; }

absl::StatusOr<DType> TypeOfSafetensorsName(std::string_view type) {
  for (const DType known : kDTypes) {
    if (SafetensorsName(known) == type) return known;
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "the tensor's type is ", Quote(type), "; only F16, BF16, F32 and F64 can be multiplied, so ",
      SizeOfSafetensorsInteger(type) ? "store it by itself, as with `gemmctl put NAME FILE:TENSOR`, which converts it"
                                     : "convert it to one of those"));
}

std::optional<int> SizeOfSafetensorsInteger(std::string_view type) {
  if (type == "BOOL") return 1;
  for (const int bytes : {1, 2, 4, 8}) {
    if (type == absl::StrCat("I", 8 * bytes) || type == absl::StrCat("U", 8 * bytes)) return bytes;
  }
  return {};
}

std::string EncodeSafetensorsHeader(std::span<const TensorEntry> tensors, const Metadata& metadata) {
  Json json = Json::object();
  if (!metadata.empty()) json[kMetadataKey] = metadata;
  int64_t offset = 0;
  for (const TensorEntry& tensor : tensors) {
    json[tensor.name] = {
        {"dtype", tensor.type}, {"shape", tensor.shape}, {"data_offsets", {offset, offset + tensor.bytes}}};
    offset += tensor.bytes;
  }
  std::string text = json.dump(-1, ' ', false, Json::error_handler_t::replace);
  text.resize(RoundUp(text.size(), 8), ' ');
  const uint64_t length = text.size();
  return absl::StrCat(std::string_view(reinterpret_cast<const char*>(&length), sizeof length), text);
}

}  // namespace gemmserve
