// The soak's requests, whose right answers are known, and the weights that change under them.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "client/cpp/client.h"
#include "client/load/workload.h"

namespace gemmserve::testing {

// Thread-safe. There is a kind of request for each type and number of rows. Each takes its rows through identity
// layers, which make the device the bottleneck rather than the network, and then through one of two random matrices.
class Mix {
 public:
  // Stores the weights.
  static absl::StatusOr<std::unique_ptr<Mix>> Make(Client& client, int64_t width, int layers);

  // Requests are numbered from 0.
  int size() const { return static_cast<int>(requests_.size()); }
  const v1::MultiplyRequest& request(int number) const { return requests_[number]; }

  // Whether `response` is exactly the product with the version of the weights that it names.
  bool IsRight(int number, const v1::MultiplyResponse& response);

  // Replaces the weights of one kind after another, from one thread. DATA_LOSS if a reply has named the new version
  // for the old weights.
  absl::Status Swap(Client& client);
  int64_t swaps() const { return swaps_; }

 private:
  struct Kind {
    Workload workload;
    std::vector<Array> weights;
  };

  // A reply can name a version before its upload is acknowledged, so the first claim is held against the others.
  bool Claim(size_t kind, int64_t version, int weight);

  std::vector<Kind> kinds_;
  std::vector<v1::MultiplyRequest> requests_;
  int64_t swaps_ = 0;
  absl::Mutex mutex_;
  absl::flat_hash_map<std::pair<size_t, int64_t>, int> weight_of_version_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gemmserve::testing
