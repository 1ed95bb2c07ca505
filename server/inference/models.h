// The models of the inference protocol: those of the store, and the built-in one, whose weights are inputs.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "inference/inference.pb.h"
#include "server/store/store.h"

namespace gemmserve {

inline constexpr std::string_view kBuiltInModel = "gemm";

// As the protocol spells a type.
std::string_view DatatypeName(DType type);
std::optional<DType> TypeOfDatatype(std::string_view name);

class ServedModel {
 public:
  // An empty `version` takes the current one.
  static absl::StatusOr<ServedModel> Find(Store& store, std::string_view name, std::string_view version);
  static absl::Status Index(const Store& store, const inference::RepositoryIndexRequest& request,
                            inference::RepositoryIndexResponse& response);

  std::string_view name() const { return file_ ? std::string_view(file_->name) : kBuiltInModel; }
  int64_t version() const { return file_ ? file_->version : 1; }
  // Null for the built-in one.
  const StoredModel* stored() const { return model_; }

  inference::ModelConfig Config() const;
  inference::ModelMetadataResponse Metadata() const;

 private:
  std::shared_ptr<const StoredFile> file_;
  const StoredModel* model_ = nullptr;
};

}  // namespace gemmserve
