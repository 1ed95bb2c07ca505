// Takes a MultiplyRequest to its MultiplyResponse: validation, admission, staging, weights, scheduling and the reply.
// Each front end derives from it, and adds only its way of answering.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/status.h"
#include "proto/wire.h"
#include "server/rpc/backend.h"
#include "server/rpc/operands.h"

namespace gemmserve {

class Multiplication : public Job {
 public:
  struct Arrival {
    Multiplication* multiplication;  // With its client, arrival and deadline set.
    const v1::MultiplyRequest* request;
  };

  Multiplication(Backend& backend, Method method) : backend_(backend), method_(method) {}

  // Starts requests that one client sent together. They are not needed once this returns. Reply is called for each,
  // perhaps before that.
  static void Start(std::span<const Arrival> arrivals);

  void Finish(absl::Status status) final;

 protected:
  // Called once, on any thread. The response's data holds staging memory. The object may destroy itself.
  virtual void Reply(const absl::Status& status, v1::MultiplyResponse response) = 0;

 private:
  // A place in shared memory, or none.
  struct Shared {
    std::shared_ptr<const SharedRegion> region;
    int64_t offset = 0;
    std::byte* direct() const { return region && region->direct() != nullptr ? region->direct() + offset : nullptr; }
  };

  absl::Status Prepare(const v1::MultiplyRequest& request);
  absl::Status FindRegions(const v1::MultiplyRequest& request);
  // Sets staged_bytes_, if the request is within the limits.
  absl::Status Measure(const v1::MultiplyRequest& request);
  absl::StatusOr<Shared> FindShared(const v1::SharedLocation& location, const ConstStack& stack,
                                    std::string_view field) const;
  // Copies the operands to staged_bytes_ of `lease`.
  absl::Status Stage(const v1::MultiplyRequest& request, Lease lease);
  // Admits requests together, and adds those that can run now to `ready`.
  static void StageGroup(std::span<const Arrival> group, int64_t bytes, std::vector<Job*>& ready);
  // Whether the stored operands are on the device. If not, the job is submitted once they are.
  bool FindWeights();
  // The indices of a top-k, as elements of their size.
  ConstStack IndexLayout() const;
  absl::Status Respond(v1::MultiplyResponse& response);

  Backend& backend_;
  const Method method_;
  Operands operands_;
  // Where the matrices are, if in shared memory.
  struct Regions {
    Shared a;
    absl::InlinedVector<Shared, 1> c;  // For each layer.
    Shared d;
    Shared indices;
  } shared_;
  Order output_order_ = Order::kRowMajor;
  int64_t staged_bytes_ = 0;
  Lease lease_;
};

}  // namespace gemmserve
