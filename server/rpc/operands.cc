#include "server/rpc/operands.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "proto/errors.h"
#include "tensor/text.h"

namespace gemmserve {
namespace {

using wire::InvalidField;

// op(B), or a bias as a column.
bool IsTransposed(const ConstStack& stack, bool is_bias, bool transpose_b) {
  return is_bias ? stack.first.cols != 1 && stack.first.rows == 1 : transpose_b;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const StoredFile>> Operands::Open(Store& store, std::string_view name, int64_t version) {
  auto file = std::ranges::find_if(files_, [name](const auto& open) { return open->name == name; });
  if (file == files_.end()) {
    ABSL_ASSIGN_OR_RETURN(files_.emplace_back(), store.Get(name));
    file = std::prev(files_.end());
    if (version != 0 && version != (*file)->version) {
      // The client may know of a replacement, made through another server, that this one has not noticed yet.
      store.Refresh(name);
      ABSL_ASSIGN_OR_RETURN(*file, store.Get(name));
    }
  }
  if (version == 0 || version == (*file)->version) return *file;
  return AboutFile(name, absl::AbortedError(absl::StrCat("it has version ", (*file)->version, ", not ", version)));
}

absl::Status Operands::FindTensor(const std::shared_ptr<const StoredFile>& file, std::optional<std::string_view> name,
                                  bool transpose, LayerField field, Use use) {
  const absl::StatusOr<const TensorEntry*> tensor = file->header.Find(name);
  ABSL_RETURN_IF_ERROR(AboutFile(file->name, tensor.status()));
  const absl::StatusOr<DType> type = TypeOfSafetensorsName((*tensor)->type);
  ABSL_RETURN_IF_ERROR(AboutFile(file->name, type.status()));
  const ConstStack stack = StackOf<const std::byte>(*type, (*tensor)->shape, nullptr);
  if (std::max({stack.first.rows, stack.first.cols, stack.count}) > kMaxDimension) {
    return InvalidField(field(".stored"), absl::StrCat("has the shape ", FormatShape((*tensor)->shape),
                                                       ", and a side may be at most ", kMaxDimension));
  }
  transpose = IsTransposed(stack, use.operand != &use.layer->b, transpose);
  use.operand->stack = TransposedIf(transpose, stack);
  wanted_.push_back({.file = file, .tensor = *tensor, .layout = use.operand->stack, .transposed = transpose});
  uses_.push_back(use);
  return absl::OkStatus();
}

absl::Status Operands::FindOperand(Backend& backend, const v1::Operand& source, bool transpose, LayerField field,
                                   Use use) {
  if (source.has_matrix()) {
    ABSL_ASSIGN_OR_RETURN(const ConstStack stack, wire::DecodeWithData(source.matrix(), field(".matrix")));
    use.operand->stack = TransposedIf(IsTransposed(stack, use.operand != &use.layer->b, transpose), stack);
  } else if (source.has_held()) {
    const std::shared_ptr<const HeldOperand> held = backend.held.Find(source.held());
    if (!held) return InvalidField(field(".held"), "names nothing that is held", absl::StatusCode::kNotFound);
    *use.operand = {held->layout, held->weights};
    held_.push_back({use.layer, held->type, field});
  } else {
    const TensorReference reference = TensorReference::Parse(source.stored());
    ABSL_ASSIGN_OR_RETURN(const auto file, Open(backend.store, reference.file, source.version()));
    ABSL_RETURN_IF_ERROR(FindTensor(file, reference.tensor, transpose, field, use));
  }
  return SelectRange(source, field, *use.operand);
}

absl::Status Operands::FindModel(Store& store, const v1::FileVersion& name, Job& job, int64_t& top_k) {
  ABSL_ASSIGN_OR_RETURN(const auto file, Open(store, name.name(), name.version()));
  ABSL_RETURN_IF_ERROR(AboutFile(file->name, file->model.status()));
  if (top_k == 0) top_k = file->model->top_k;
  job.layers.resize(file->model->layers.size());
  for (int i = 0; i < std::ssize(job.layers); ++i) {
    const ModelLayer& listed = file->model->layers[i];
    JobLayer& layer = job.layers[i];
    layer.alpha = listed.alpha;
    layer.activation = listed.activation;
    layer.normalize = listed.normalize;
    ABSL_RETURN_IF_ERROR(FindTensor(file, listed.weight, listed.transpose, {i, ".b"}, {&layer, &layer.b}));
    if (listed.bias) {
      ABSL_RETURN_IF_ERROR(FindTensor(file, *listed.bias, false, {i, ".bias"}, {&layer, &layer.bias.emplace()}));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> Operands::Find(Backend& backend, const v1::MultiplyRequest& request, Job& job) {
  int64_t top_k = request.top_k();
  job.layers.resize(request.layers_size());
  for (int i = 0; i < request.layers_size(); ++i) {
    const v1::Layer& sent = request.layers(i);
    JobLayer& layer = job.layers[i];
    ABSL_RETURN_IF_ERROR(DecodeOptions(sent, {i}, layer));
    ABSL_RETURN_IF_ERROR(FindOperand(backend, sent.b(), sent.transpose_b(), {i, ".b"}, {&layer, &layer.b}));
    if (sent.has_bias()) {
      ABSL_RETURN_IF_ERROR(FindOperand(backend, sent.bias(), false, {i, ".bias"}, {&layer, &layer.bias.emplace()}));
    }
  }
  if (request.has_model()) {
    ABSL_RETURN_IF_ERROR(FindModel(backend.store, request.model(), job, top_k));
  }
  return top_k;
}

absl::Status Operands::FixTypes() {
  for (size_t i = 0; i < uses_.size(); ++i) {
    const auto [layer, operand] = uses_[i];
    wanted_[i].type = operand == &layer->b ? layer->type : SumType(layer->type);
  }
  for (const auto& [layer, type, field] : held_) {
    if (type != layer->type) {
      return InvalidField(field(".held"),
                          absl::StrCat("was held for products in ", Name(type), ", not ", Name(layer->type)));
    }
  }
  return absl::OkStatus();
}

void Operands::Attach(const WeightCache::Found& found) const {
  for (size_t i = 0; i < found.size(); ++i) uses_[i].operand->weights = found[i];
}

}  // namespace gemmserve
