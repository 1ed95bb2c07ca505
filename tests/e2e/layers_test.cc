// Bias, activations, normalisation, chains and models, through gRPC and on each engine.
#include <cmath>
#include <random>

#include "tensor/convert.h"
#include "tensor/model.h"
#include "tests/e2e/served.h"
#include "tests/support/error_bound.h"
#include "tests/support/layer_oracle.h"

namespace gemmserve::testing {
namespace {

using enum absl::StatusCode;
using enum DType;
using ::testing::ElementsAre;
using ::testing::IsNan;
using Tensors = std::map<std::string, Array>;

class LayersTest : public OnEachEngine {
 protected:
  std::vector<double> Values(const v1::MultiplyRequest& request) const {
    return ValuesOf(ResultOf(Call(request).value()));
  }

  // Uploads a file as any safetensors writer would make it.
  absl::StatusOr<v1::FileInfo> Upload(const std::string& name, const Tensors& tensors, const std::string& model) const {
    std::vector<TensorEntry> entries;
    std::string data;
    for (const auto& [key, array] : tensors) {
      entries.push_back({key, std::string(SafetensorsName(array.type)), array.shape, 0, array.bytes()});
      data += BytesOf(array);
    }
    grpc::ClientContext context;
    v1::UploadResponse response;
    v1::UploadRequest request;
    request.set_name(name);
    request.set_data(EncodeSafetensorsHeader(entries, {{std::string(kModelKey), model}}) + data);
    const auto writer = stub_->Upload(&context, &response);
    writer->WriteLast(request, {});
    if (const grpc::Status status = writer->Finish(); !status.ok()) return wire::FromGrpc(status);
    return response.file();
  }

  static v1::MultiplyRequest Running(const std::string& model, const Array& a) {
    v1::MultiplyRequest request;
    *request.mutable_a() = MessageOf(a);
    request.mutable_model()->set_name(model);
    return request;
  }

  const Tensors mlp_ = {{"w0", RandomArray(kF16, {70, 300}, 1)},
                        {"b0", RandomArray(kF16, {300}, 2)},
                        {"w1", RandomArray(kF16, {50, 300}, 3)},
                        {"b1", RandomArray(kF32, {1, 50}, 4)}};
  const std::string mlp_layers_ =
      R"({"format": 1, "layers": [{"weight": "w0", "bias": "b0", "activation": "gelu", "alpha": 0.25},
                                      {"weight": "w1", "bias": "b1", "transpose": true, "normalize": true}]})";
};

TEST_P(LayersTest, BiasAndEachActivationForAnyTypesShapesAndOrders) {
  std::mt19937 random(5);
  auto side = [&](double most) { return std::lround(std::pow(most, std::uniform_real_distribution<>()(random))); };
  for (int i = 0; i < 140; ++i) {
    SCOPED_TRACE(i);
    const DType type = kDTypes[i % 4];
    const Activation activation = kActivations[i % 7];
    const int64_t m = side(100), n = side(300), k = side(2000) - 1;
    const Array a = RandomArray(type, {m, k}, random(), static_cast<Order>(random() % 2));
    const Array b = RandomArray(type, {k, n}, random());
    const Array c = RandomArray(type, {m, n}, random());
    const Array bias = RandomArray(random() % 4 == 0 ? kDTypes[random() % 4] : type,
                                   random() % 2 == 0 ? Shape{1, n} : Shape{n, 1}, random());
    const double alpha = 1 / std::sqrt(std::exp2(2 * std::round(std::log2(k + 1) / 2))),
                 beta = random() % 3 == 0 ? 0.5 : 0;
    v1::MultiplyRequest request = RequestOf(a, b);
    v1::Layer& layer = *request.mutable_layers(0);
    *layer.mutable_bias()->mutable_matrix() = MessageOf(bias);
    if (random() % 2 == 0) {
      ASSERT_THAT(client_->Put("f", Tensors{{"b", b}, {"bias", bias}}), IsOk());
      layer.mutable_b()->set_stored("f/b");
      layer.mutable_bias()->set_stored("f/bias");
    }
    layer.set_alpha(alpha);
    layer.set_beta(beta);
    *layer.mutable_c() = MessageOf(c);
    layer.set_activation(wire::Encode(activation));
    request.set_output_order(wire::Encode(static_cast<Order>(random() % 2)));

    const Array d = ResultOf(Call(request).value());
    ASSERT_EQ(d.type, Promote(type, bias.type));
    const std::vector<double> as = ValuesOf(a), bs = ValuesOf(b), cs = ValuesOf(c), biases = ValuesOf(bias),
                              ds = ValuesOf(d);
    for (int probe = 0; probe < 300; ++probe) {
      const int64_t at = probe == 0 ? m * n - 1 : static_cast<int64_t>(random() % (m * n));
      double sum = beta * cs[at] + biases[at % n];
      double magnitude = std::abs(beta * cs[at]) + std::abs(biases[at % n]);
      for (int64_t j = 0; j < k; ++j) {
        const double term = alpha * as[at / n * k + j] * bs[j * n + at % n];
        sum += term;
        magnitude += std::abs(term);
      }
      const double exact = ExactActivation(activation, sum);
      // No activation's slope is above 1.13.
      ASSERT_TRUE(IsWithinBound(ds[at], exact, 1.13 * magnitude + std::abs(exact), k, SumType(d.type), d.type))
          << Name(activation) << " of " << sum << " is " << exact << ", not " << ds[at];
    }
  }
}

TEST_P(LayersTest, OneRowAndABiasMayHaveGapsBetweenTheirValues) {
  for (const DType type : kDTypes) {
    const Array spaced = ArrayOf(type, {4, 1}, {1, NAN, NAN, 2});
    v1::MultiplyRequest request = RequestOf(spaced, ArrayOf(type, {2, 2}, {1, 2, 3, 4}));
    request.mutable_a()->set_rows(2);
    request.mutable_a()->set_leading_dimension(3);
    request.set_transpose_a(true);
    *request.mutable_layers(0)->mutable_bias()->mutable_matrix() = request.a();
    EXPECT_THAT(Values(request), ElementsAre(8, 12));
  }
}

TEST_P(LayersTest, ActivationsAreAccurateEverywhereAndHaveTheirLimits) {
  std::vector<double> inputs = {-INFINITY, INFINITY, NAN, -3e38, 3e38, -1e4, 1e4, 1e-30, -1e-30, 0};
  for (int i = -4000; i <= 4000; ++i) inputs.push_back(i * std::abs(i) / 131072.0);
  for (const DType type : {kF32, kF64}) {
    const Array a = ArrayOf(type, {std::ssize(inputs), 1}, inputs);
    const std::vector<double> xs = ValuesOf(a);
    for (const Activation activation : kActivations) {
      SCOPED_TRACE(Name(activation));
      v1::MultiplyRequest request = RequestOf(a, ArrayOf(type, {1, 1}, {1}));
      request.mutable_layers(0)->set_activation(wire::Encode(activation));
      const std::vector<double> ys = Values(request);
      const bool bounded = activation == Activation::kSigmoid || activation == Activation::kTanh;
      EXPECT_EQ(ys[0], activation == Activation::kNone ? -INFINITY : activation == Activation::kTanh ? -1 : 0);
      EXPECT_EQ(ys[1], bounded ? 1 : INFINITY);
      EXPECT_THAT(ys[2], IsNan());
      for (size_t i = 3; i < xs.size(); ++i) {
        const double scale =
            activation == Activation::kSigmoid ? 1 : std::min(std::abs(xs[i]), bounded ? 1.0 : INFINITY);
        ASSERT_NEAR(ys[i], ExactActivation(activation, xs[i]), 8 * FormatOf(type).unit_roundoff * scale) << xs[i];
      }
    }
  }
}

TEST_P(LayersTest, RowsAreNormalisedWhateverTheirSize) {
  for (const DType type : {kF32, kF64}) {
    const double huge = type == kF32 ? 0x1p125 : 0x1p1020;
    v1::MultiplyRequest request =
        RequestOf(ArrayOf(type, {4, 1}, {huge, 1 / huge / 64, 0, NAN}), ArrayOf(type, {1, 2}, {3, -4}));
    request.mutable_layers(0)->set_normalize(true);
    request.set_output_type(wire::Encode(type));
    auto near = [](double value) { return ::testing::DoubleNear(value, 1e-7); };
    EXPECT_THAT(Values(request), ElementsAre(near(0.6), near(-0.8), near(0.6), near(-0.8), 0, 0, IsNan(), IsNan()));
  }
  for (const int64_t n : {1, 33, 2048, 5001}) {
    v1::MultiplyRequest request = RequestOf(RandomArray(kF16, {19, 40}, 1), RandomArray(kF16, {40, n}, 2));
    request.set_output_type(v1::DATA_TYPE_F32);
    const std::vector<double> plain = Values(request);
    request.mutable_layers(0)->set_normalize(true);
    request.set_output_order(v1::ORDER_COLUMN_MAJOR);
    const std::vector<double> normalised = Values(request);
    for (int64_t first = 0; first < std::ssize(plain); first += n) {
      const double length = std::sqrt(std::inner_product(&plain[first], &plain[first] + n, &plain[first], 0.0));
      for (int64_t i = first; i < first + n; ++i)
        ASSERT_NEAR(normalised[i], plain[i] / length, 1e-6 * std::abs(normalised[i]));
    }
  }
}

TEST_P(LayersTest, AChainGivesTheBitsOfItsLayersOneByOne) {
  const std::vector<int64_t> widths = {90, 1700, 1, 7, 0, 300, 64};
  const std::vector<DType> types = {kF16, kF16, kF16, kBF16, kF32, kF64};
  Array flowing = RandomArray(kF16, {37, widths[0]}, 9);
  v1::MultiplyRequest chain;
  *chain.mutable_a() = MessageOf(flowing);
  for (size_t i = 0; i < types.size(); ++i) {
    v1::MultiplyRequest one = RequestOf(flowing, RandomArray(types[i], {widths[i], widths[i + 1]}, i));
    v1::Layer& layer = *one.mutable_layers(0);
    *layer.mutable_bias()->mutable_matrix() = MessageOf(RandomArray(types[i], {1, widths[i + 1]}, 10 + i));
    *layer.mutable_c() = MessageOf(RandomArray(kF16, {37, widths[i + 1]}, 20 + i));
    layer.set_beta(i % 2 == 0 ? 0.5 : 0);
    layer.set_activation(wire::Encode(kActivations[i + 1]));
    layer.set_normalize(i % 4 == 0);
    flowing = ResultOf(Call(one).value());
    *chain.add_layers() = layer;
    const Array whole = ResultOf(Call(chain).value());
    EXPECT_EQ(whole.type, flowing.type);
    EXPECT_TRUE(BytesOf(whole) == BytesOf(flowing)) << "after layer " << i;
  }
}

TEST_P(LayersTest, AModelRunsItsLayersAndItsRowsShareBatches) {
  const v1::FileInfo info = Upload("mlp", mlp_, mlp_layers_).value();
  EXPECT_EQ(info.model().input_cols(), 70);
  EXPECT_EQ(info.model().output_cols(), 50);
  EXPECT_EQ(info.model().type(), v1::DATA_TYPE_F32);
  EXPECT_EQ(info.model().layers(1).bias().stored(), "mlp/b1");
  constexpr int kRows = 24;
  const Array a = RandomArray(kF16, {kRows, 70}, 5);
  v1::MultiplyRequest listed = Running("mlp", a);
  const v1::MultiplyResponse whole = Call(listed).value();
  EXPECT_EQ(whole.versions().size(), 1);
  listed.clear_model();
  *listed.mutable_layers() = info.model().layers();
  const std::vector<double> expected = Values(listed);
  EXPECT_EQ(ValuesOf(ResultOf(whole)), expected);

  std::atomic<int64_t> tallest = 0;
  engine_->check = [&](std::span<const Product> batch) {
    EXPECT_EQ(batch.size(), 1);
    if (batch[0].rows() > 1) tallest = batch[0].rows();
    return absl::OkStatus();
  };
  CallTogether(kRows, [&](int row) {
    EXPECT_THAT(
        Values(Running("mlp", Array::Borrow(kF16, {1, 70}, MatrixOf(a).At(row, 0)))),
        ::testing::Pointwise(::testing::DoubleNear(on_gpu() ? 0 : 1e-3), std::span(expected).subspan(row * 50, 50)));
  });
  EXPECT_EQ(tallest, kRows - engine_->info().lanes);
}

TEST_P(LayersTest, AFileOfOneMatrixIsAModelAndOthersAreNot) {
  const Array a = RandomArray(kF16, {3, 70}, 5);
  ASSERT_THAT(client_->Put("w", mlp_.at("w0")), IsOk());
  ASSERT_THAT(client_->Put("plain", mlp_), IsOk());
  EXPECT_EQ(Values(Running("w", a)), Values(RequestOf(a, "w")));
  EXPECT_THAT(Call(Running("plain", a)), Fails(kFailedPrecondition, "it is not a model"));
  EXPECT_THAT(Call(Running("w", RandomArray(kF16, {3, 71}))),
              Fails(kInvalidArgument, "op(A) is 3 x 71 and its first layer is 70 x 300"));
}

TEST_P(LayersTest, AWrongModelIsRefusedWhenStoredAndTheOldOneStays) {
  const int64_t version = Upload("mlp", mlp_, mlp_layers_)->version();
  auto layers = [](const std::string& list) { return R"({"format": 1, "layers": [)" + list + "]}"; };
  for (const auto& [model, words] : std::vector<std::pair<std::string, std::string>>{
           {layers(R"({"weight": "w0"}, {"weight": "w1"})"),
            "layers[1] has the weight \"w1\" of shape [50, 300], which takes 50 columns, but the layer before gives "
            "300; with transpose"},
           {layers(R"({"weight": "w0", "bias": "b1"})"),
            "layers[0] has the weight \"w0\" of shape [70, 300], which gives 300 columns, but its bias"},
           {layers(R"({"weight": "b0"})"), "not a matrix"},
           {layers(R"({"weight": "w2"})"), "names \"w2\", which is not a tensor"},
           {layers(R"({"weight": "w0", "activation": "swish"})"), "the activation \"swish\""},
           {layers(R"({"weight": "w0", "normalise": true})"), "layers[0] has \"normalise\""},
           {layers(R"({"weight": 3})"), "\"weight\" as a JSON number"},
           {layers(""), "has 0 layers"},
           {R"({"format": 1, "top_k": -1, "layers": [{"weight": "w0"}]})", "top_k is -1"},
           {R"({"format": 2})", "format is not 1"},
           {"{", "JSON object"}}) {
    EXPECT_THAT(Upload("mlp", mlp_, model), Fails(kInvalidArgument, words));
  }
  EXPECT_EQ(Call(Running("mlp", RandomArray(kF16, {1, 70})))->versions(0).version(), version);
}

INSTANTIATE_FOR_EACH_ENGINE(LayersTest);

}  // namespace
}  // namespace gemmserve::testing
