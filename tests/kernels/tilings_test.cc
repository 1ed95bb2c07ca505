// Every compiled kernel, on exact integers.
#include <random>
#include <ranges>
#include <set>

#include "kernels/tiles.h"
#include "tests/kernels/fixture.h"

namespace gemmserve::testing {
namespace {

using kernels::Kernel;

class TilingsTest : public KernelTest {
 protected:
  using Variants = std::set<std::pair<Kernel, int>>;

  Variants Compiled(DType type) const {
    Variants all;
    const bool wgmma = device_.family == kernels::Family::kSm90 && type != DType::kF64;
    for (int i = 0; wgmma && i < std::ssize(kernels::WgmmaWidths(type)); ++i) all.emplace(Kernel::kWgmma, i);
    for (int i = 0; i < std::ssize(kernels::MmaTiles(type)); ++i) {
      const kernels::MmaTile& tile = kernels::MmaTiles(type)[i];
      if (tile.shared_bytes(type) <= device_.shared_bytes && (tile.any_layout || !wgmma)) all.emplace(Kernel::kMma, i);
    }
    if (type == DType::kF64) return all;
    all.emplace(Kernel::kFewRows, 0);
    for (int i = 0; i < std::ssize(kernels::kShallowTiles); ++i) all.emplace(Kernel::kShallow, i);
    for (int i = 0; i < std::ssize(kernels::kDotTiles); ++i) all.emplace(Kernel::kDot, i);
    return all;
  }

  void RunGroup(const std::vector<Spec>& specs, Variants& ran) const {
    std::vector<Case> cases;
    for (const Spec& spec : specs) cases.emplace_back(device_, spec);
    for (const kernels::Tiling& tiling : ExpectRightUnderEveryTiling(cases)) ran.emplace(tiling.kernel, tiling.variant);
  }
};

TEST_P(TilingsTest, EveryKernelAlone) {
  for (const DType type : kDTypes) {
    Variants ran;
    RunGroup({{type, 300, 531, 1100}}, ran);
    RunGroup({{type, 300, 536, 130}}, ran);
    RunGroup({{.type = type, .m = 131, .n = 276, .k = 200, .output = DType::kF32, .alpha = -0.5}}, ran);
    RunGroup({{type, 1, 300, 333}}, ran);
    RunGroup({{type, 70, 45, 13}}, ran);
    RunGroup({{type, 200, 145, 29}}, ran);
    RunGroup({{type, 50, 7, 700}}, ran);
    RunGroup({{type, 50, 7, 256}}, ran);
    RunGroup({{.type = type, .m = 43, .n = 7, .k = 2317, .a = kOddColumns}}, ran);
    RunGroup({{type, 50, 1, 100}}, ran);
    RunGroup({{.type = type, .m = 45, .n = 1, .k = 20001, .output = SumType(type), .a = kOddColumns}}, ran);
    EXPECT_EQ(ran, Compiled(type)) << Name(type);
  }
}

TEST_P(TilingsTest, EveryKernelGrouped) {
  for (const DType type : kDTypes) {
    Variants ran;
    RunGroup({{type, 3, 300, 200},
              {.type = type, .m = 270, .n = 70, .k = 131, .a = kOddColumns, .d = kColumns, .beta = 2},
              {type, 17, 9, 2500}},
             ran);
    RunGroup({{type, 3, 300, 200},
              {.type = type, .m = 11, .n = 70, .k = 1700, .a = kOddColumns, .d = kColumns, .beta = 2},
              {type, 1, 9, 2500}},
             ran);
    RunGroup({{type, 5, 40, 7}, {type, 9, 3, 0}, {.type = type, .m = 80, .n = 5, .k = 8, .d = kOddRows}}, ran);
    RunGroup({{type, 5, 1, 256}, {.type = type, .m = 80, .n = 1, .k = 41, .a = kOddColumns}}, ran);
    RunGroup({{type, 5, 1, 700}, {.type = type, .m = 80, .n = 1, .k = 17, .a = kColumns, .beta = 1}}, ran);
    EXPECT_EQ(ran, Compiled(type)) << Name(type);
  }
}

// The least work that reaches every kernel, for compute-sanitizer's slower tools.
TEST_P(TilingsTest, EachKernelOnce) {
  for (const DType type : kDTypes) {
    Variants ran;
    for (const Spec& spec :
         {Spec{type, 130, 200, 330}, Spec{.type = type, .m = 9, .n = 9, .k = 7, .a = kOddColumns, .beta = 1},
          Spec{type, 9, 1, 300}, Spec{type, 9, 1, 200}, Spec{type, 11, 45, 1700}}) {
      const Case one(device_, spec);
      const kernels::Problem problem = one.problem();
      const std::vector<kernels::Tiling> tilings = kernels::Tilings(device_, {&problem, 1});
      for (const kernels::Tiling& tiling : tilings | std::views::reverse) {
        if (!ran.emplace(tiling.kernel, tiling.variant).second) continue;
        one.d.Poison();
        Launch({.steps = {{{problem}, tiling}}});
        EXPECT_TRUE(one.IsRight()) << Describe(tiling);
      }
    }
    EXPECT_EQ(ran, Compiled(type)) << Name(type);
  }
}

TEST_P(TilingsTest, SeveralTilesForEachThreadBlock) {
  for (const DType type : {DType::kF16, DType::kF32}) {
    ExpectRightUnderEveryTiling(Case(device_, {type, 2700, 2296, 200}));
  }
  // Results wait in registers while the next tile is multiplied. How many do depends on their type and on K.
  for (const auto& [k, output] : {std::pair{72, DType::kF16}, {72, DType::kF32}, {328, DType::kF32}}) {
    ExpectRightUnderEveryTiling(Case(device_, {.type = DType::kF16, .m = 2700, .n = 2296, .k = k, .output = output}));
  }
}

TEST_P(TilingsTest, RandomShapesOrdersAndAlignments) {
  std::mt19937 random(20270102);
  auto side = [&](double most) { return std::lround(std::pow(most, std::uniform_real_distribution<>()(random))); };
  auto storage = [&] { return Storage{random() % 2 == 0 ? Order::kRowMajor : Order::kColumnMajor, random() % 2 == 0}; };
  for (int i = 0; i < 120 && !HasFailure(); ++i) {
    const DType type = kDTypes[i % 4];
    const size_t choices = type == DType::kF64 ? 4 : 3;
    SCOPED_TRACE(i);
    ExpectRightUnderEveryTiling(Case(device_, {.type = type,
                                               .m = side(600),
                                               .n = side(600),
                                               .k = side(6000),
                                               .operands = random() % 4 == 0 ? kDTypes[random() % choices] : type,
                                               .output = kDTypes[random() % choices],
                                               .a = storage(),
                                               .b = storage(),
                                               .c = storage(),
                                               .d = storage(),
                                               .alpha = random() % 2 == 0 ? 1 : -0.25,
                                               .beta = random() % 3 == 0 ? 3.0 : 0.0,
                                               .seed = random()}));
  }
}

INSTANTIATE_FOR_EACH_GPU(TilingsTest);

}  // namespace
}  // namespace gemmserve::testing
