// Starts the three servers and measures loads on them, over loopback. Aborts on any failure or wrong result.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "client/cpp/client.h"
#include "client/load/load.h"
#include "tests/support/process.h"

namespace gemmserve::bench {

enum class Kind : uint8_t { kGemmserve, kPlain, kEcho };

struct Measurement : LoadReport {
  int in_flight = 0;
  double cores = 0;  // That the server used.
  int64_t peak_memory_bytes = 0;
};

// Workloads, with their weights in a store.
class Fixture {
 public:
  Workload Add(WorkloadSpec spec);
  const std::filesystem::path& store() const { return store_.path(); }

 private:
  testing::TemporaryDirectory store_;
  int added_ = 0;
};

class Contestant {
 public:
  // Echo answers with as many bytes as `workload`'s results have.
  Contestant(Kind kind, const Fixture& fixture, const Workload& workload);

  const std::string& address() const { return address_; }
  Measurement Measure(const Workload& workload, LoadOptions options) const;

 private:
  Kind kind_;
  testing::Process process_;
  std::string address_;
};

// A stored file of 1 GiB, with two versions that take turns.
class LargeFile {
 public:
  // Stores the first.
  explicit LargeFile(const std::string& address);

  // Uploads the other version, and checks a product by it, for which the server loads it onto the device.
  void Replace();

 private:
  std::unique_ptr<Client> client_;
  std::array<Array, 2> weights_;
  std::array<Workload, 2> workloads_;
  int next_ = 0;
};

// Bytes a second, in and out together, between pinned memory and GPU 0.
double MeasureTwoWayPcie();

}  // namespace gemmserve::bench
