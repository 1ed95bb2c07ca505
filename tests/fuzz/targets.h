// What the fuzzer feeds: each parser that this project wrote. A target aborts if what it was given breaks a promise.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace gemmserve::testing {

struct FuzzTarget {
  std::string name;
  // Whether the input was accepted.
  std::function<bool(std::string_view)> run;
  std::vector<std::string> seeds;  // Valid inputs.
};

std::vector<FuzzTarget> FileTargets();
std::vector<FuzzTarget> RequestTargets();

inline std::vector<FuzzTarget> FuzzTargets() {
  std::vector<FuzzTarget> targets = FileTargets();
  for (FuzzTarget& target : RequestTargets()) targets.push_back(std::move(target));
  return targets;
}

// A safetensors file of tensors w, b and s, which are F32 [3, 2], F16 [2] and BF16 [2, 3, 3].
std::string SampleCheckpoint(const std::string& model_json);
inline constexpr std::string_view kSampleModel =
    R"({"format":1,"top_k":2,"layers":[{"weight":"w","bias":"b","alpha":0.5,"activation":"gelu-tanh"},)"
    R"({"weight":"w","transpose":true,"normalize":true}]})";

}  // namespace gemmserve::testing
