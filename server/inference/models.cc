#include "server/inference/models.h"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "proto/errors.h"
#include "tensor/text.h"

namespace gemmserve {
namespace {

constexpr int64_t kAnySize = -1;
constexpr std::array kConfigTypes = {inference::TYPE_FP16, inference::TYPE_BF16, inference::TYPE_FP32,
                                     inference::TYPE_FP64};

template <typename Tensor>
Tensor& Add(google::protobuf::RepeatedPtrField<Tensor>& tensors, std::string_view name, inference::DataType type,
            std::initializer_list<int64_t> dims) {
  Tensor& tensor = *tensors.Add();
  tensor.set_name(name);
  tensor.set_data_type(type);
  tensor.mutable_dims()->Assign(dims.begin(), dims.end());
  return tensor;
}

void Describe(const auto& tensor, bool has_batch, inference::TensorMetadata& metadata) {
  metadata.set_name(tensor.name());
  metadata.set_datatype(absl::StripPrefix(inference::DataType_Name(tensor.data_type()), "TYPE_"));
  if (has_batch) metadata.add_shape(kAnySize);
  metadata.mutable_shape()->MergeFrom(tensor.dims());
}

}  // namespace

std::string_view DatatypeName(DType type) { return std::array{"FP16", "BF16", "FP32", "FP64"}[static_cast<int>(type)]; }

std::optional<DType> TypeOfDatatype(std::string_view name) {
  const auto* found = std::ranges::find(kDTypes, name, DatatypeName);
  return found == kDTypes.end() ? std::nullopt : std::optional(*found);
}

absl::StatusOr<ServedModel> ServedModel::Find(Store& store, std::string_view name, std::string_view version) {
  ServedModel model;
  auto has_version = [&] { return version.empty() || version == absl::StrCat(model.version()); };
  if (name != kBuiltInModel) {
    ABSL_ASSIGN_OR_RETURN(model.file_, store.Get(name));
    if (!has_version()) {
      // The client may know of a replacement, made through another server, that this one has not noticed yet.
      store.Refresh(name);
      ABSL_ASSIGN_OR_RETURN(model.file_, store.Get(name));
    }
    ABSL_RETURN_IF_ERROR(AboutFile(name, model.file_->model.status()));
    model.model_ = &*model.file_->model;
  }
  if (has_version()) return model;
  return absl::NotFoundError(absl::StrCat("model ", Quote(name), " has the version ", model.version(), ", not ",
                                          Quote(version), "; leave the version empty for the current one"));
}

absl::Status ServedModel::Index(const Store& store, const inference::RepositoryIndexRequest& request,
                                inference::RepositoryIndexResponse& response) {
  if (!request.repository_name().empty()) {
    return wire::InvalidField("repository_name", "must be empty, since the server has one store");
  }
  auto add = [&](std::string_view name, int64_t version, const absl::Status& status) {
    if (request.ready() && !status.ok()) return;
    inference::ModelIndex& entry = *response.add_models();
    entry.set_name(name);
    if (version != 0) entry.set_version(absl::StrCat(version));
    entry.set_state(status.ok() ? "READY" : "UNAVAILABLE");
    entry.set_reason(status.message());
  };
  add(kBuiltInModel, ServedModel().version(), absl::OkStatus());
  ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> names, store.Names());
  for (const std::string& name : names) {
    const absl::StatusOr<std::shared_ptr<const StoredFile>> file = store.Read(name);
    if (absl::IsNotFound(file.status())) continue;
    if (!file.ok()) {
      add(name, 0, file.status());
    } else {
      add(name, (*file)->version,
          name == kBuiltInModel ? absl::AlreadyExistsError("the built-in model has this name; rename the file")
                                : (*file)->model.status());
    }
  }
  return absl::OkStatus();
}

inference::ModelConfig ServedModel::Config() const {
  inference::ModelConfig config;
  config.set_name(name());
  config.set_platform("gemmserve");
  auto& inputs = *config.mutable_input();
  auto& outputs = *config.mutable_output();
  if (model_ == nullptr) {
    Add(inputs, "A", inference::TYPE_FP32, {kAnySize, kAnySize});
    Add(inputs, "B", inference::TYPE_FP32, {kAnySize, kAnySize});
    Add(inputs, "C", inference::TYPE_FP32, {kAnySize, kAnySize}).set_optional(true);
    Add(inputs, "BIAS", inference::TYPE_FP32, {kAnySize}).set_optional(true);
    Add(outputs, "D", inference::TYPE_FP32, {kAnySize, kAnySize});
    return config;
  }
  const ModelSignature& signature = model_->signature;
  const inference::DataType type = kConfigTypes[static_cast<int>(signature.type)];
  const int64_t cols = model_->top_k == 0 ? signature.output_cols : std::min(model_->top_k, signature.output_cols);
  config.set_max_batch_size(kMaxDimension);
  config.mutable_dynamic_batching()->set_priority_levels(3);
  config.mutable_dynamic_batching()->set_default_priority_level(2);
  Add(inputs, "A", type, {signature.input_cols});
  Add(outputs, "D", type, {cols});
  if (model_->top_k != 0) Add(outputs, "INDICES", inference::TYPE_INT64, {cols});
  return config;
}

inference::ModelMetadataResponse ServedModel::Metadata() const {
  const inference::ModelConfig config = Config();
  inference::ModelMetadataResponse metadata;
  metadata.set_name(config.name());
  metadata.add_versions(absl::StrCat(version()));
  metadata.set_platform(config.platform());
  for (const auto& input : config.input()) Describe(input, config.max_batch_size() > 0, *metadata.add_inputs());
  for (const auto& output : config.output()) Describe(output, config.max_batch_size() > 0, *metadata.add_outputs());
  return metadata;
}

}  // namespace gemmserve
