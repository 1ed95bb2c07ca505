// One attempt at a call: the request for each of its blocks, and the place for each answer.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "client/cpp/chain.h"

namespace gemmserve {

// The array that `allocate` makes, if it is what was asked for.
absl::StatusOr<Array> MakeResult(const Allocator& allocate, DType type, const Shape& shape);

class ProductCall {
 public:
  // The call refers to `work`.
  ProductCall(const Work& work, Catalog& catalog, absl::Time deadline) : work_(work), lookups_(catalog, deadline) {}

  // Looks up what is stored, checks the shapes, makes room for the result, and cuts the work into blocks. Without
  // `shared`, arrays in shared memory travel in messages like any other.
  absl::Status Prepare(const SharedMemory* shared, int64_t block_bytes);
  // Useful even if Prepare has failed.
  const Lookups& lookups() const { return lookups_; }

  int64_t blocks() const { return chain_.matmul().blocks(); }
  Result result() const { return {d_.array(), indices_}; }
  // Of A and the result.
  int64_t bytes() const { return a_.array().bytes() + d_.array().bytes(); }
  bool uses_shared_memory() const { return a_.is_shared() || c_.is_shared() || d_.is_shared(); }

  // Requests insist on the versions of the stored files whose shapes they were made for. This lets go of that where one
  // version is seen anyway, so that a call need not wait for the files to stop changing.
  void AcceptAnyVersion();

  // Whether some B has to be sent ahead of the blocks, by Hold. They then work only on the server that has it.
  bool needs_hold() const { return chain_.needs_hold(); }
  absl::Status Hold(Connection& connection, Route route, absl::Time deadline) {
    return chain_.Hold(connection, route, deadline);
  }

  // Different blocks may be handled at the same time. A request refers to the operands' memory.
  absl::Status FillRequest(int64_t index, v1::MultiplyRequest& request) const;
  // ABORTED if the response is for weights of another shape or type.
  absl::Status Accept(int64_t index, const v1::MultiplyResponse& response) const;

 private:
  const Work& work_;
  Lookups lookups_;
  Chain chain_;
  Matrices a_, c_, d_;
  std::optional<IndexArray> indices_;
  bool pins_versions_ = true;
};

}  // namespace gemmserve
