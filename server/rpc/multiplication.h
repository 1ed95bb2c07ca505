// Takes a MultiplyRequest to its MultiplyResponse: validation, admission, staging, weights, scheduling and the reply.
// Each front end derives from it, and adds only its way of answering.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/status.h"
#include "proto/wire.h"
#include "server/rpc/backend.h"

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
  // Where a matrix is, if in shared memory.
  struct Shared {
    std::shared_ptr<const SharedRegion> region;
    int64_t offset = 0;
    std::byte* direct() const { return region && region->direct() != nullptr ? region->direct() + offset : nullptr; }
  };

  absl::Status Prepare(const v1::MultiplyRequest& request);
  absl::StatusOr<ConstStack> FindB(const v1::Layer& layer);
  absl::StatusOr<Shared> FindShared(const v1::SharedLocation& location, const ConstStack& stack,
                                    std::string_view field) const;
  // Copies the operands to staged_bytes_ of `lease`.
  absl::Status Stage(const v1::MultiplyRequest& request, Lease lease);
  // Admits requests together, and adds those that can run now to `ready`.
  static void StageGroup(std::span<const Arrival> group, int64_t bytes, std::vector<Job*>& ready);
  void SubmitOnceLoaded();
  absl::Status Respond(v1::MultiplyResponse& response);

  Backend& backend_;
  const Method method_;
  WantedWeights stored_;  // Has no file unless B is stored.
  std::shared_ptr<const HeldOperand> held_;
  Shared shared_a_;
  Shared shared_c_;
  Shared shared_d_;
  Order output_order_ = Order::kRowMajor;
  int64_t staged_bytes_ = 0;
  Lease lease_;
};

}  // namespace gemmserve
