// Moves files to and from the store.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "client/cpp/catalog.h"
#include "client/cpp/connection.h"
#include "tensor/model.h"

namespace gemmserve {

// Safetensors files as cords that refer to the arrays, or to the mapped file. A model must fit the tensors.
absl::StatusOr<absl::Cord> SafetensorsOf(const std::map<std::string, Array>& tensors, const Model* model = nullptr);
absl::StatusOr<absl::Cord> MapSafetensors(const std::filesystem::path& path);

absl::StatusOr<v1::FileInfo> Upload(Connection& connection, const std::string& name, const absl::Cord& file,
                                    const Progress& progress);
absl::Status DownloadFile(Connection& connection, const std::string& name, const std::filesystem::path& path);
// ABORTED if the tensor is no longer as described.
absl::Status DownloadTensor(Connection& connection, const Stored& tensor, const Array& array);

}  // namespace gemmserve
