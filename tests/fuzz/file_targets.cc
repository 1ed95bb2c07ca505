#include <sys/mman.h>

#include <algorithm>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "tensor/format.h"
#include "tensor/model.h"
#include "tensor/npy.h"
#include "tests/fuzz/targets.h"

namespace gemmserve::testing {
namespace {

const std::vector<TensorEntry>& SampleTensors() {
  static const std::vector<TensorEntry> tensors = {
      {"b", "F16", {2}, 0, 4}, {"s", "BF16", {2, 3, 3}, 0, 36}, {"w", "F32", {3, 2}, 0, 24}};
  return tensors;
}

File FileOf(std::string_view bytes) {
  File file = File::Adopt(memfd_create("input", MFD_CLOEXEC), "make a file").value();
  CHECK_OK(file.WriteAt(0, std::as_bytes(std::span(bytes))));
  return file;
}

// Messages are printed, so they may not carry the input's control characters, or grow with it.
bool IsAccepted(const absl::Status& status) {
  CHECK(std::ranges::none_of(status.message(), [](char c) { return c >= 0 && c < ' '; })) << status;
  CHECK_LT(status.message().size(), 8192U) << status;
  CHECK(!absl::IsInternal(status)) << status;
  return status.ok();
}

bool RunNpy(std::string_view input) {
  const File file = FileOf(input);
  const absl::StatusOr<FileFormat> format = DetectFormat(file);
  if (!IsAccepted(format.status()) || *format != FileFormat::kNpy) return false;
  const absl::StatusOr<Array> array = ReadNpy(file);
  if (!IsAccepted(array.status())) return false;
  // A boolean becomes 8 bytes.
  CHECK_LE(array->bytes(), 8 * std::ssize(input));
  const Array rows = InRowMajorOrder(*array).value();
  const std::string_view elements(reinterpret_cast<const char*>(rows.data.get()), rows.bytes());
  const Array again =
      ReadNpy(FileOf(absl::StrCat(EncodeNpyHeader(rows.type, rows.shape, rows.order).value(), elements))).value();
  CHECK(again.shape == array->shape && again.type == array->type);
  return true;
}

bool RunSafetensors(std::string_view input) {
  const absl::StatusOr<SafetensorsHeader> header = SafetensorsHeader::Read(FileOf(input));
  if (!IsAccepted(header.status())) return false;
  for (const TensorEntry& tensor : header->tensors()) {
    CHECK(tensor.offset >= 8 && tensor.bytes >= 0 && tensor.bytes <= std::ssize(input) - tensor.offset);
    CHECK_EQ(header->Find(tensor.name).value(), &tensor);
  }
  IsAccepted(header->Find("absent").status());
  IsAccepted(header->Find({}).status());
  return IsAccepted(Model::Of(*header).status());
}

bool RunModel(std::string_view input) {
  const absl::StatusOr<Model> model = Model::Parse(input);
  if (!IsAccepted(model.status())) return false;
  CHECK_EQ(Model::Parse(model->ToJson()).value().ToJson(), model->ToJson());
  const absl::StatusOr<ModelSignature> signature = model->Signature(SampleTensors());
  if (!IsAccepted(signature.status())) return false;
  CHECK(!model->layers.empty() && std::ssize(model->layers) <= kMaxLayers);
  CHECK(model->top_k >= 0 && std::min(model->top_k, signature->output_cols) <= kMaxTopK);
  return true;
}

std::string Npy(char version, std::string_view type, std::string_view fortran, std::string_view shape, size_t bytes) {
  const std::string text =
      absl::StrCat("{'descr': '", type, "', 'fortran_order': ", fortran, ", 'shape': ", shape, "}\n");
  std::string prefix = {version, 0, static_cast<char>(text.size()), 0};
  prefix.resize(version == 1 ? 4 : 6);
  return absl::StrCat(kNpyMagic, prefix, text, std::string(bytes, '\1'));
}

}  // namespace

std::string SampleCheckpoint(const std::string& model_json) {
  Metadata metadata = {{"format", "pt"}};
  if (!model_json.empty()) metadata.emplace(kModelKey, model_json);
  return EncodeSafetensorsHeader(SampleTensors(), metadata) + std::string(64, '\x3c');
}

std::vector<FuzzTarget> FileTargets() {
  return {
      {"npy",
       RunNpy,
       {Npy(1, "<f4", "False", "(2, 3)", 24), Npy(2, ">f2", "True", "(2, 1, 3)", 12),
        Npy(3, "<i4", "False", "(3L,)", 12), Npy(1, "|b1", "True", "(0, 5)", 0), Npy(1, "<f8", "False", "()", 8)}},
      {"safetensors", RunSafetensors, {SampleCheckpoint(""), SampleCheckpoint(std::string(kSampleModel))}},
      {"model",
       RunModel,
       {std::string(kSampleModel), R"({"format":1,"layers":[{"weight":"w"}]})",
        R"({"format":1,"top_k":1222222222222,"layers":[{"weight":"w"}]})"}},
  };
}

}  // namespace gemmserve::testing
