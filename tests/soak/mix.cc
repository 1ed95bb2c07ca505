#include "tests/soak/mix.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "proto/wire.h"
#include "tensor/convert.h"

namespace gemmserve::testing {
namespace {

absl::StatusOr<Array> Identity(DType type, int64_t width) {
  ABSL_ASSIGN_OR_RETURN(Array identity, Array::Allocate(type, {width, width}));
  std::fill_n(identity.data.get(), identity.bytes(), std::byte{0});
  const float one = 1;
  for (int64_t i = 0; i < width; ++i) {
    ConvertMatrix(Array::Borrow(DType::kF32, {1, 1}, &one).stack().first,
                  {Layout::Of(type, 1, 1), identity.stack().first.At(i, i)});
  }
  return identity;
}

std::string NameOf(size_t kind) { return absl::StrCat("last", kind); }

}  // namespace

absl::StatusOr<std::unique_ptr<Mix>> Mix::Make(Client& client, int64_t width, int layers) {
  auto mix = std::make_unique<Mix>();
  for (const DType type : kDTypes) {
    const std::string identity_name = absl::StrCat("identity-", Name(type));
    ABSL_ASSIGN_OR_RETURN(const Array identity, Identity(type, width));
    ABSL_RETURN_IF_ERROR(client.Put(identity_name, identity).status());
    for (const auto& [m, n] : {std::pair(1, 512), {5, 77}, {32, 256}, {150, 129}}) {
      Kind& kind = mix->kinds_.emplace_back();
      auto keep = [&kind](const std::string& /*name*/, const Array& weights) {
        kind.weights.push_back(weights);
        return absl::OkStatus();
      };
      ABSL_ASSIGN_OR_RETURN(kind.workload,
                            Workload::Make({.m = m, .n = n, .k = width, .type = type, .weights = 2}, keep));
      for (int variant = 0; variant < Workload::kVariants; ++variant) {
        const Array a = kind.workload.a(variant);
        v1::MultiplyRequest& request = mix->requests_.emplace_back();
        wire::EncodeLayout({a.stack().first}, a.order, *request.mutable_a());
        request.mutable_a()->set_data(wire::Alias(a.data, a.bytes()));
        for (int layer = 1; layer < layers; ++layer) request.add_layers()->mutable_b()->set_stored(identity_name);
        request.add_layers()->mutable_b()->set_stored(NameOf(mix->kinds_.size() - 1));
      }
    }
  }
  while (mix->swaps_ < std::ssize(mix->kinds_)) ABSL_RETURN_IF_ERROR(mix->Swap(client));
  return mix;
}

bool Mix::Claim(size_t kind, int64_t version, int weight) {
  const absl::MutexLock lock(mutex_);
  return weight_of_version_.try_emplace({kind, version}, weight).first->second == weight;
}

bool Mix::IsRight(int number, const v1::MultiplyResponse& response) {
  const size_t kind = number / Workload::kVariants;
  const auto named = std::ranges::find(response.versions(), NameOf(kind), &v1::FileVersion::name);
  for (int weight = 0; weight < 2 && named != response.versions().end(); ++weight) {
    if (kinds_[kind].workload.IsRight(weight, number % Workload::kVariants, response.d().data())) {
      return Claim(kind, named->version(), weight);
    }
  }
  return false;
}

absl::Status Mix::Swap(Client& client) {
  const size_t kind = swaps_ % kinds_.size();
  const int weight = static_cast<int>(swaps_++ / kinds_.size() % 2);
  ABSL_ASSIGN_OR_RETURN(const v1::FileInfo info, client.Put(NameOf(kind), kinds_[kind].weights[weight]));
  return Claim(kind, info.version(), weight) ? absl::OkStatus()
                                             : absl::DataLossError("a reply named a version that it did not use");
}

}  // namespace gemmserve::testing
