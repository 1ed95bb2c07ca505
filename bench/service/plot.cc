#include "bench/service/plot.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/str_format.h"

namespace gemmserve::bench {

std::string PlotSvg(std::span<const Curve> curves) {
  constexpr double kLeft = 70, kRight = 700, kTop = 50, kBottom = 350;
  constexpr double kRateStep = 25000;
  constexpr std::array kColours = {"#0072b2", "#d55e00", "#777777"};
  double most_rate = kRateStep;
  double low = 0;  // Powers of ten of milliseconds.
  double high = 1;
  for (const Curve& curve : curves) {
    for (const Measurement& point : curve.points) {
      most_rate = std::max(most_rate, std::ceil(point.per_second / kRateStep) * kRateStep);
      low = std::min(low, std::floor(std::log10(1e3 * point.p99)));
      high = std::max(high, std::ceil(std::log10(1e3 * point.p99)));
    }
  }
  auto x = [&](double rate) { return kLeft + (kRight - kLeft) * rate / most_rate; };
  auto y = [&](double power) { return kBottom - (kBottom - kTop) * (power - low) / (high - low); };

  std::string svg =
      "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 740 410' font-family='sans-serif' font-size='13'>\n"
      "<rect width='740' height='410' fill='white'/>\n";
  auto text = [&](double at_x, double at_y, const char* anchor, const std::string& words,
                  const char* colour = "black") {
    absl::StrAppendFormat(&svg, "<text x='%.0f' y='%.0f' text-anchor='%s' fill='%s'>%s</text>\n", at_x, at_y, anchor,
                          colour, words);
  };
  text(kLeft, 25, "start", "p99 latency of unary 1 x 4096 x 4096 f16 calls, with 1 to 256 in flight");
  text((kLeft + kRight) / 2, 395, "middle", "thousands of requests a second");
  for (int step = 0; step * kRateStep <= most_rate; ++step) {
    absl::StrAppendFormat(&svg, "<path d='M%.0f %.0fV%.0f' stroke='#ddd'/>\n", x(step * kRateStep), kTop, kBottom);
    text(x(step * kRateStep), kBottom + 20, "middle", absl::StrFormat("%g", step * kRateStep / 1000));
  }
  for (int power = static_cast<int>(low); power <= high; ++power) {
    absl::StrAppendFormat(&svg, "<path d='M%.0f %.0fH%.0f' stroke='#ddd'/>\n", kLeft, y(power), kRight);
    text(kLeft - 8, y(power) + 4, "end", absl::StrFormat("%g ms", std::pow(10, power)));
  }
  for (size_t i = 0; i < curves.size(); ++i) {
    const char* colour = kColours[i % kColours.size()];
    std::string line;
    for (const Measurement& point : curves[i].points) {
      const double at_y = y(std::log10(1e3 * point.p99));
      absl::StrAppendFormat(&line, "%.1f,%.1f ", x(point.per_second), at_y);
      absl::StrAppendFormat(&svg, "<circle cx='%.1f' cy='%.1f' r='3' fill='%s'/>\n", x(point.per_second), at_y, colour);
    }
    absl::StrAppendFormat(&svg, "<polyline points='%s' fill='none' stroke='%s' stroke-width='2'/>\n", line, colour);
    const Measurement& last = curves[i].points.back();
    text(x(last.per_second), y(std::log10(1e3 * last.p99)) - 10, "middle", curves[i].name, colour);
  }
  return svg + "</svg>\n";
}

}  // namespace gemmserve::bench
