// Finds the Bs and biases of one request: in the request, among the held operands, or in the store.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "proto/wire.h"
#include "server/rpc/backend.h"
#include "server/rpc/validate.h"

namespace gemmserve {

class Operands {
 public:
  // Gives `job` its layers, with their options and the layouts of their operands. The result is the request's top_k, or
  // its model's.
  absl::StatusOr<int64_t> Find(Backend& backend, const v1::MultiplyRequest& request, Job& job);

  // Once the layers have their types, works out the forms in which the stored operands are wanted.
  absl::Status FixTypes();

  std::span<const WantedWeights> wanted() const { return wanted_; }
  // Gives the job's operands what the cache found for wanted().
  void Attach(const WeightCache::Found& found) const;

  // One version of each.
  std::span<const std::shared_ptr<const StoredFile>> files() const { return files_; }

 private:
  struct Use {
    const JobLayer* layer;
    JobOperand* operand;
  };
  struct HeldUse {
    const JobLayer* layer;
    DType type;
    LayerField field;
  };

  absl::StatusOr<std::shared_ptr<const StoredFile>> Open(Store& store, std::string_view name, int64_t version);
  absl::Status FindModel(Store& store, const v1::FileVersion& name, Job& job, int64_t& top_k);
  absl::Status FindOperand(Backend& backend, const v1::Operand& source, bool transpose, LayerField field, Use use);
  absl::Status FindTensor(const std::shared_ptr<const StoredFile>& file, std::optional<std::string_view> name,
                          bool transpose, LayerField field, Use use);

  absl::InlinedVector<std::shared_ptr<const StoredFile>, 1> files_;
  absl::InlinedVector<WantedWeights, 1> wanted_;
  absl::InlinedVector<Use, 1> uses_;  // Of each that is wanted.
  absl::InlinedVector<HeldUse, 1> held_;
};

}  // namespace gemmserve
