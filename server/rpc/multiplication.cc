#include "server/rpc/multiplication.h"

#include <cstring>
#include <nvtx3/nvtx3.hpp>
#include <utility>
#include <vector>

#include "absl/numeric/int128.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "proto/errors.h"
#include "server/rpc/validate.h"

namespace gemmserve {
namespace {

using wire::InvalidField;

constexpr int64_t kAlignment = 256;
// Small requests that arrive together share one lease of up to this much.
constexpr int64_t kGroupBytes = 512 << 10;
// A larger inline B is loaded once, like stored weights, instead of travelling with each row block.
constexpr int64_t kLargestBatchedB = 2 << 20;

int64_t ResultBytes(const auto& stack) { return stack.count * stack.stride_bytes; }

}  // namespace

ConstStack Multiplication::IndexLayout() const {
  const Layout layout = Layout::Of(DType::kF64, d.first.rows, has_top_k ? d.first.cols : 0);
  return {{layout, reinterpret_cast<const std::byte*>(indices)}, d.count, layout.dense_bytes()};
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

absl::Status Multiplication::FindRegions(const v1::MultiplyRequest& request) {
  if (request.a().has_shared()) {
    ABSL_ASSIGN_OR_RETURN(shared_.a, FindShared(request.a().shared(), a, "a.shared"));
  }
  shared_.c.resize(layers.size());
  for (int i = 0; i < request.layers_size(); ++i) {
    const v1::Matrix& c = request.layers(i).c();
    if (layers[i].beta == 0 || !c.has_shared()) continue;
    ABSL_ASSIGN_OR_RETURN(shared_.c[i], FindShared(c.shared(), layers[i].c, LayerField{i}(".c.shared")));
  }
  if (request.has_output_shared()) {
    ABSL_ASSIGN_OR_RETURN(shared_.d,
                          FindShared(request.output_shared(), {d.first, d.count, d.stride_bytes}, "output_shared"));
  }
  if (request.has_indices_shared()) {
    ABSL_ASSIGN_OR_RETURN(shared_.indices, FindShared(request.indices_shared(), IndexLayout(), "indices_shared"));
  }
  return absl::OkStatus();
}

absl::Status Multiplication::Measure(const v1::MultiplyRequest& request) {
  const int64_t limit = backend_.max_message_bytes();
  auto refuse = [limit](std::string_view field, absl::uint128 bytes, std::string_view remedy) {
    return InvalidField(field, absl::StrCat("would take ", bytes, " bytes, and the limit is ", limit, remedy),
                        absl::StatusCode::kResourceExhausted);
  };
  auto count = [this](const Shared& shared, int64_t bytes) -> absl::uint128 {
    if (shared.direct() != nullptr) return 0;
    staged_bytes_ += kAlignment;
    return bytes;
  };
  const absl::uint128 result_bytes =
      count(shared_.d, ResultBytes(d)) + count(shared_.indices, ResultBytes(IndexLayout()));
  absl::uint128 operand_bytes = count(shared_.a, a.span_bytes());
  for (int i = 0; i < std::ssize(layers); ++i) {
    const JobLayer& layer = layers[i];
    const int64_t row_bytes = layer.b.stack.first.cols * SizeOf(SumType(layer.type));
    if (row_bytes > limit && (has_top_k || &layer != &layers.back())) {
      return refuse(LayerField{i}(), row_bytes, ", for one row of its result");
    }
    if (request.has_model()) continue;
    if (request.layers(i).b().has_matrix()) operand_bytes += count({}, layer.b.stack.span_bytes());
    if (layer.bias && request.layers(i).bias().has_matrix()) operand_bytes += count({}, layer.bias->stack.span_bytes());
    if (layer.beta != 0) operand_bytes += count(shared_.c[i], layer.c.span_bytes());
  }
  for (const auto& [field, bytes] : {std::pair("d", result_bytes), {"request", operand_bytes}}) {
    if (bytes > limit) return refuse(field, bytes, "; send the rows in blocks, as gemmctl and the client library do");
  }
  staged_bytes_ += RoundUp(static_cast<int64_t>(operand_bytes + result_bytes), kAlignment);
  return absl::OkStatus();
}

absl::Status Multiplication::Prepare(const v1::MultiplyRequest& request) {
  ABSL_RETURN_IF_ERROR(ValidateStructure(request));
  ABSL_ASSIGN_OR_RETURN(const int64_t top_k, operands_.Find(backend_, request, *this));
  ABSL_RETURN_IF_ERROR(ValidateOperation(request, top_k, *this));
  ABSL_RETURN_IF_ERROR(operands_.FixTypes());
  output_order_ = request.output_order() == v1::ORDER_COLUMN_MAJOR ? Order::kColumnMajor : Order::kRowMajor;
  ABSL_RETURN_IF_ERROR(FindRegions(request));
  return Measure(request);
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
  auto stage_b = [&](const v1::Matrix& matrix, DType type, JobOperand& b) -> absl::Status {
    if (PreparedBytes(b.stack.first, type) <= kLargestBatchedB) return stage(matrix, {}, b.stack);
    absl::Cord::CharIterator position = matrix.data().char_begin();
    auto source = [&position](std::span<std::byte> bytes) {
      wire::ReadCord(position, bytes.data(), std::ssize(bytes));
      return absl::OkStatus();
    };
    ABSL_ASSIGN_OR_RETURN(b.weights, backend_.weights.LoadUnstored(b.stack, type, source, take(b.stack.span_bytes())));
    return absl::OkStatus();
  };

  d.first.data = shared_.d.direct();
  if (d.first.data == nullptr) {
    d.first.data = take(ResultBytes(d)).data();
    // The padding would show what other requests left here.
    if (d.stride_bytes != d.first.dense_bytes()) std::memset(d.first.data, 0, ResultBytes(d));
  }
  if (has_top_k) {
    std::byte* const direct = shared_.indices.direct();
    indices = reinterpret_cast<int64_t*>(direct != nullptr ? direct : take(ResultBytes(IndexLayout())).data());
  }
  if (d.span_bytes() == 0) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(stage(request.a(), shared_.a, a));
  for (int i = 0; i < request.layers_size(); ++i) {
    const v1::Layer& sent = request.layers(i);
    JobLayer& layer = layers[i];
    if (layer.beta != 0) {
      ABSL_RETURN_IF_ERROR(stage(sent.c(), shared_.c[i], layer.c));
    }
    if (layer.bias && sent.bias().has_matrix()) {
      ABSL_RETURN_IF_ERROR(stage(sent.bias().matrix(), {}, layer.bias->stack));
    }
    if (sent.b().has_matrix()) {
      ABSL_RETURN_IF_ERROR(stage_b(sent.b().matrix(), layer.type, layer.b));
    }
  }
  return absl::OkStatus();
}

bool Multiplication::FindWeights() {
  if (operands_.wanted().empty()) return true;
  if (const WeightCache::Found found = backend_.weights.Find(operands_.wanted()); !found.empty()) {
    operands_.Attach(found);
    return true;
  }
  auto check = [this] { return backend_.engine.status().ok() ? CheckWanted(absl::Now()) : backend_.engine.status(); };
  auto submit = [this](const absl::StatusOr<WeightCache::Found>& found) {
    if (!found.ok()) return Finish(found.status());
    operands_.Attach(*found);
    Job* const job = this;
    backend_.scheduler.Submit({&job, 1});
  };
  backend_.weights.Load(operands_.wanted(), {check, submit});
  return false;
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
    } else if (one->FindWeights()) {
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
  auto check = [](const Shared& shared) {
    return shared.direct() != nullptr ? shared.region->CheckIntact() : absl::OkStatus();
  };
  auto deliver = [&](const ConstStack& result, const Shared& shared, auto set) {
    if (shared.direct() != nullptr) return check(shared);
    if (shared.region) return shared.region->Write(shared.offset, result);
    set(wire::Alias({lease_, result.first.data}, ResultBytes(result)));
    return absl::OkStatus();
  };
  ABSL_RETURN_IF_ERROR(check(shared_.a));
  for (const Shared& c : shared_.c) ABSL_RETURN_IF_ERROR(check(c));
  const ConstStack result{d.first, d.count, d.stride_bytes};
  ABSL_RETURN_IF_ERROR(
      deliver(result, shared_.d, [&](const absl::Cord& data) { response.mutable_d()->set_data(data); }));
  if (has_top_k) {
    ABSL_RETURN_IF_ERROR(
        deliver(IndexLayout(), shared_.indices, [&](const absl::Cord& data) { response.set_indices(data); }));
  }
  wire::EncodeLayout(result, output_order_, *response.mutable_d());
  for (const std::shared_ptr<const StoredFile>& file : operands_.files()) {
    v1::FileVersion& version = *response.add_versions();
    version.set_name(file->name);
    version.set_version(file->version);
  }
  return absl::OkStatus();
}

void Multiplication::Finish(absl::Status status) {
  const nvtx3::scoped_range range("reply");
  v1::MultiplyResponse response;
  if (status.ok()) status = Respond(response);
  // A slow reader should hold nothing but its reply.
  lease_.reset();
  layers.clear();
  operands_ = {};
  shared_ = {};
  backend_.Account(method_, status);
  Reply(status, std::move(response));
}

}  // namespace gemmserve
