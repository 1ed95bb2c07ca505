// The functions that a layer can apply to its result.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace gemmserve {

// In the order of v1::Activation.
enum class Activation : uint8_t { kNone, kRelu, kGelu, kGeluTanh, kSilu, kSigmoid, kTanh };

inline constexpr std::array kActivations = {Activation::kNone,     Activation::kRelu, Activation::kGelu,
                                            Activation::kGeluTanh, Activation::kSilu, Activation::kSigmoid,
                                            Activation::kTanh};

// As gemmctl and model files spell it.
constexpr std::string_view Name(Activation activation) {
  constexpr std::array<std::string_view, kActivations.size()> kNames = {"none", "relu",    "gelu", "gelu-tanh",
                                                                        "silu", "sigmoid", "tanh"};
  return kNames[static_cast<int>(activation)];
}

}  // namespace gemmserve
