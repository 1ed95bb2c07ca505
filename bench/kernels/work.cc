#include "bench/kernels/work.h"

#include <algorithm>
#include <numeric>
#include <regex>

#include "absl/strings/str_format.h"

namespace gemmserve::bench {

std::string Work::Describe() const {
  auto letter = [](Order order) { return order == Order::kRowMajor ? 'r' : 'c'; };
  const auto [least, most] = std::ranges::minmax(rows);
  const std::string m =
      rows.size() == 1 ? absl::StrFormat("%d", most) : absl::StrFormat("%d of %d-%d", rows.size(), least, most);
  return absl::StrFormat("%s x %d x %d %s%s%s %c%c%c", m, n, k, Name(type), output == type ? "" : " to ",
                         output == type ? "" : Name(output), letter(a), letter(b), letter(d));
}

std::optional<Work> Work::Parse(const std::string& text) {
  std::smatch parts;
  if (!std::regex_match(text, parts,
                        std::regex(R"((\d{1,9}) x (\d{1,9}) x (\d{1,9}) (\w+)(?: to (\w+))? ([rc])([rc])([rc]))")))
    return {};
  auto named = [&](int part) {
    return std::ranges::find(kDTypes, parts[part].str(), [](DType type) { return Name(type); });
  };
  const DType* type = named(4);
  const DType* output = parts[5].matched ? named(5) : type;
  if (type == kDTypes.end() || output == kDTypes.end()) return {};
  auto order = [&](int part) { return parts[part] == "r" ? Order::kRowMajor : Order::kColumnMajor; };
  return Work{*type,   {std::stol(parts[1])}, std::stol(parts[2]), std::stol(parts[3]), *output, order(6), order(7),
              order(8)};
}

double Work::flops() const { return 2 * std::accumulate(rows.begin(), rows.end(), 0.0) * static_cast<double>(n * k); }

}  // namespace gemmserve::bench
