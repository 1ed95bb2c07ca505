#include "server/rpc/multiplication.h"

#include <algorithm>
#include <cstring>
#include <nvtx3/nvtx3.hpp>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "proto/errors.h"
#include "server/rpc/validate.h"
#include "tensor/text.h"

namespace gemmserve {
namespace {

using wire::InvalidField;

constexpr int64_t kAlignment = 256;
// Small requests that arrive together share one lease of up to this much.
constexpr int64_t kGroupBytes = 512 << 10;
// A larger inline B is loaded once, like stored weights, instead of travelling with each row block.
constexpr int64_t kLargestBatchedB = 2 << 20;

int64_t ResultBytes(const Stack& d) { return d.count * d.stride_bytes; }

}  // namespace

absl::StatusOr<ConstStack> Multiplication::FindB(const v1::Layer& layer) {
  const v1::Operand& operand = layer.b();
  if (operand.has_matrix()) {
    ABSL_ASSIGN_OR_RETURN(const ConstStack stack, wire::DecodeWithData(operand.matrix(), "layers[0].b.matrix"));
    return TransposedIf(layer.transpose_b(), stack);
  }
  if (operand.has_held()) {
    held_ = backend_.held.Find(operand.held());
    if (!held_) return InvalidField("layers[0].b.held", "names nothing that is held", absl::StatusCode::kNotFound);
    return held_->layout;
  }

  const TensorReference reference = TensorReference::Parse(operand.stored());
  ABSL_ASSIGN_OR_RETURN(stored_.file, backend_.store.Get(reference.file));
  if (operand.version() != 0 && operand.version() != stored_.file->version) {
    // The client may know of a replacement, made through another server, that this one has not noticed yet.
    backend_.store.Refresh(reference.file);
    ABSL_ASSIGN_OR_RETURN(stored_.file, backend_.store.Get(reference.file));
    if (operand.version() != stored_.file->version) {
      return AboutFile(reference.file, absl::AbortedError(absl::StrCat("it has version ", stored_.file->version,
                                                                       ", not ", operand.version())));
    }
  }
  const absl::StatusOr<const TensorEntry*> tensor = stored_.file->header.Find(reference.tensor);
  ABSL_RETURN_IF_ERROR(AboutFile(reference.file, tensor.status()));
  const absl::StatusOr<DType> element = TypeOfSafetensorsName((*tensor)->type);
  ABSL_RETURN_IF_ERROR(AboutFile(reference.file, element.status()));
  stored_.tensor = *tensor;
  stored_.transposed = layer.transpose_b();
  stored_.layout =
      TransposedIf(layer.transpose_b(), StackOf<const std::byte>(*element, stored_.tensor->shape, nullptr));
  if (std::max({stored_.layout.first.rows, stored_.layout.first.cols, stored_.layout.count}) > kMaxDimension) {
    return InvalidField("layers[0].b.stored", absl::StrCat("has the shape ", FormatShape(stored_.tensor->shape),
                                                           ", and a side may be at most ", kMaxDimension));
  }
  return stored_.layout;
}

absl::StatusOr<Multiplication::Shared> Multiplication::FindShared(const v1::SharedLocation& location,
                                                                  const ConstStack& stack,
                                                                  std::string_view field) const {
  Shared shared{backend_.regions.Find(location.region()), location.offset_bytes()};
  if (!shared.region) return InvalidField(field, "names no region that is shared", absl::StatusCode::kNotFound);
  if (shared.offset < 0 || shared.offset > shared.region->size() - stack.span_bytes()) {
    return InvalidField(field, absl::StrCat("is ", stack.span_bytes(), " bytes from offset ", shared.offset,
                                            ", outside the region's ", shared.region->size()));
  }
  if (shared.offset % SizeOf(stack.first.type) != 0) {
    return InvalidField(field, absl::StrCat("has the offset ", shared.offset, ", which is within an element"));
  }
  return shared;
}

absl::Status Multiplication::Prepare(const v1::MultiplyRequest& request) {
  ABSL_RETURN_IF_ERROR(ValidateStructure(request));
  const v1::Layer& layer = request.layers(0);
  ABSL_ASSIGN_OR_RETURN(const ConstStack found, FindB(layer));
  ABSL_RETURN_IF_ERROR(ValidateOperation(request, found, *this));
  stored_.type = type;
  output_order_ = request.output_order() == v1::ORDER_COLUMN_MAJOR ? Order::kColumnMajor : Order::kRowMajor;
  if (held_ && held_->type != type) {
    return InvalidField("layers[0].b.held",
                        absl::StrCat("was held for products in ", Name(held_->type), ", not ", Name(type)));
  }

  if (request.a().has_shared()) {
    ABSL_ASSIGN_OR_RETURN(shared_a_, FindShared(request.a().shared(), a, "a.shared"));
  }
  if (beta != 0 && layer.c().has_shared()) {
    ABSL_ASSIGN_OR_RETURN(shared_c_, FindShared(layer.c().shared(), c, "layers[0].c.shared"));
  }
  if (request.has_output_shared()) {
    ABSL_ASSIGN_OR_RETURN(shared_d_,
                          FindShared(request.output_shared(), {d.first, d.count, d.stride_bytes}, "output_shared"));
  }

  auto staged = [](const Shared& shared, int64_t bytes) { return shared.direct() != nullptr ? 0 : bytes; };
  const int64_t limit = backend_.max_message_bytes();
  const int64_t b_bytes = layer.b().has_matrix() ? b.span_bytes() : 0;
  const int64_t result_bytes = staged(shared_d_, ResultBytes(d));
  const int64_t operand_bytes = staged(shared_a_, a.span_bytes()) + b_bytes + staged(shared_c_, c.span_bytes());
  for (const auto& [field, bytes] : {std::pair("d", result_bytes), {"request", operand_bytes}}) {
    if (bytes <= limit) continue;
    return InvalidField(field,
                        absl::StrCat("would take ", bytes, " bytes, and the limit is ", limit,
                                     "; send the rows in blocks, as gemmctl and the client library do"),
                        absl::StatusCode::kResourceExhausted);
  }
  staged_bytes_ = RoundUp(operand_bytes + result_bytes, kAlignment) + 3 * kAlignment;
  return absl::OkStatus();
}

absl::Status Multiplication::Stage(const v1::MultiplyRequest& request, Lease lease) {
  lease_ = std::move(lease);
  std::byte* next = lease_.get();
  auto take = [&next](int64_t bytes) {
    return std::span(std::exchange(next, next + RoundUp(bytes, kAlignment)), static_cast<size_t>(bytes));
  };
  auto stage = [&](const v1::Matrix& matrix, const Shared& shared, ConstStack& stack) {
    stack.first.data = shared.direct();
    if (stack.first.data != nullptr) return absl::OkStatus();
    const std::span<std::byte> bytes = take(stack.span_bytes());
    stack.first.data = bytes.data();
    if (shared.region) return shared.region->Read(shared.offset, bytes);
    wire::CopyCord(matrix.data(), bytes.data(), std::ssize(bytes));
    return absl::OkStatus();
  };

  d.first.data = shared_d_.direct();
  if (d.first.data == nullptr) {
    d.first.data = take(ResultBytes(d)).data();
    // The padding would show what other requests left here.
    if (d.stride_bytes != d.first.dense_bytes()) std::memset(d.first.data, 0, ResultBytes(d));
  }
  if (d.span_bytes() == 0) return absl::OkStatus();
  const v1::Layer& layer = request.layers(0);
  ABSL_RETURN_IF_ERROR(stage(request.a(), shared_a_, a));
  if (beta != 0) {
    ABSL_RETURN_IF_ERROR(stage(layer.c(), shared_c_, c));
  }
  if (stored_.file || held_) {
    weights = held_ ? held_->weights : backend_.weights.Find(stored_);
    return absl::OkStatus();
  }
  if (PreparedBytes(b.first, type) <= kLargestBatchedB) return stage(layer.b().matrix(), {}, b);
  absl::Cord::CharIterator position = layer.b().matrix().data().char_begin();
  auto source = [&position](std::span<std::byte> bytes) {
    wire::ReadCord(position, bytes.data(), std::ssize(bytes));
    return absl::OkStatus();
  };
  ABSL_ASSIGN_OR_RETURN(weights, backend_.engine.Load(b, type, source, take(b.span_bytes())));
  return absl::OkStatus();
}

void Multiplication::SubmitOnceLoaded() {
  backend_.weights.Load(stored_, [this](absl::StatusOr<std::shared_ptr<const Weights>> loaded) {
    if (!loaded.ok()) return Finish(loaded.status());
    weights = *std::move(loaded);
    Job* const job = this;
    backend_.scheduler.Submit({&job, 1});
  });
}

void Multiplication::StageGroup(std::span<const Arrival> group, int64_t bytes, std::vector<Job*>& ready) {
  if (group.empty()) return;
  const nvtx3::scoped_range range("stage");
  const absl::StatusOr<Lease> lease = group[0].multiplication->backend_.Admit(bytes, group[0].multiplication->client);
  int64_t offset = 0;
  for (const auto [one, request] : group) {
    absl::Status status = lease.ok() ? one->Stage(*request, {*lease, lease->get() + offset}) : lease.status();
    offset += one->staged_bytes_;
    if (!status.ok() || one->d.span_bytes() == 0) {
      one->Finish(std::move(status));
    } else if (one->stored_.file && !one->weights) {
      one->SubmitOnceLoaded();
    } else {
      ready.push_back(one);
    }
  }
}

void Multiplication::Start(std::span<const Arrival> arrivals) {
  if (arrivals.empty()) return;
  Scheduler& scheduler = arrivals[0].multiplication->backend_.scheduler;
  std::vector<Arrival> group;
  std::vector<Job*> ready;
  int64_t bytes = 0;
  auto flush = [&] {
    StageGroup(group, std::exchange(bytes, 0), ready);
    if (!ready.empty()) scheduler.Submit(ready);
    group.clear();
    ready.clear();
  };
  for (const Arrival& arrival : arrivals) {
    Multiplication& one = *arrival.multiplication;
    if (absl::Status status = one.Prepare(*arrival.request); !status.ok()) {
      one.Finish(std::move(status));
      continue;
    }
    if (bytes + one.staged_bytes_ > kGroupBytes) flush();
    group.push_back(arrival);
    bytes += one.staged_bytes_;
  }
  flush();
}

absl::Status Multiplication::Respond(v1::MultiplyResponse& response) {
  const ConstStack result{d.first, d.count, d.stride_bytes};
  for (const Shared* shared : {&shared_a_, &shared_c_, &shared_d_}) {
    ABSL_RETURN_IF_ERROR(shared->direct() != nullptr ? shared->region->CheckIntact() : absl::OkStatus());
  }
  if (!shared_d_.region) {
    response.mutable_d()->set_data(wire::Alias({std::move(lease_), d.first.data}, ResultBytes(d)));
  } else if (shared_d_.direct() == nullptr) {
    ABSL_RETURN_IF_ERROR(shared_d_.region->Write(shared_d_.offset, result));
  }
  wire::EncodeLayout(result, output_order_, *response.mutable_d());
  if (stored_.file) {
    v1::FileVersion& version = *response.add_versions();
    version.set_name(stored_.file->name);
    version.set_version(stored_.file->version);
  }
  return absl::OkStatus();
}

void Multiplication::Finish(absl::Status status) {
  const nvtx3::scoped_range range("reply");
  v1::MultiplyResponse response;
  if (status.ok()) status = Respond(response);
  // A slow reader should hold nothing but its reply.
  lease_.reset();
  weights.reset();
  held_.reset();
  stored_.file.reset();
  shared_a_ = shared_c_ = shared_d_ = {};
  backend_.Account(method_, status);
  Reply(status, std::move(response));
}

}  // namespace gemmserve
