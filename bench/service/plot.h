// Latency against throughput, as an SVG picture.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "bench/service/rig.h"

namespace gemmserve::bench {

struct Curve {
  std::string name;
  std::vector<Measurement> points;
};

std::string PlotSvg(std::span<const Curve> curves);

}  // namespace gemmserve::bench
