// What the server needs from a device. There are two: cuda_engine.h and cpu_engine.h.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "server/engine/product.h"
#include "tensor/matrix.h"

namespace gemmserve {

struct StageSeconds {
  double copy_in = 0;
  double compute = 0;
  double copy_out = 0;
  bool measured = true;  // Measuring costs as much as a small batch does, so an engine may skip it for some.
};

struct EngineInfo {
  std::string device;  // "cpu" or "cuda:N".
  std::string device_name;
  std::string kernels;
  int64_t memory_bytes = 0;         // 0 for the CPU.
  int64_t weight_budget_bytes = 0;  // How much of its memory stored weights can safely take.
  int lanes = 1;                    // How many batches can run at once.
  bool is_quick = false;            // A small batch takes microseconds.
};

// Fills its argument with the next bytes of a sequence.
using ByteSource = absl::FunctionRef<absl::Status(std::span<std::byte>)>;

// Every method is thread-safe. INTERNAL from any of them means that the device is lost.
class Engine {
 public:
  virtual ~Engine() = default;

  virtual const EngineInfo& info() const = 0;

  // The host memory that the device copies from and to, allocated once.
  virtual std::span<std::byte> staging() = 0;

  // Device memory in use, by this process and others. 0 for the CPU.
  virtual int64_t MemoryInUse() const = 0;

  // Lets products use `memory` as they use staging memory, until the result dies. Null if the engine would fault on
  // memory whose file is truncated under it, and so must be given copies.
  virtual absl::StatusOr<std::shared_ptr<void>> Pin(std::span<std::byte> memory) = 0;

  // The memory that Load's result takes.
  virtual int64_t WeightBytes(const ConstStack& b, DType type) const = 0;

  // Prepares the matrices that `b` describes for products in `type`. Their b.span_bytes() bytes come from `source`,
  // through `buffer`, which is staging memory. Blocks, but holds up no lane.
  virtual absl::StatusOr<std::unique_ptr<Weights>> Load(const ConstStack& b, DType type, ByteSource source,
                                                        std::span<std::byte> buffer) = 0;

  // Returns when every D is written, and the memory of `batch` is no longer in use. One call at a time for each lane.
  virtual absl::StatusOr<StageSeconds> Run(int lane, std::span<const Product> batch) = 0;
};

}  // namespace gemmserve
