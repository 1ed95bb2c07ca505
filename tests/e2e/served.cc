#include "tests/e2e/served.h"

#include <algorithm>
#include <thread>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "server/engine/cpu_engine.h"
#include "server/engine/cuda_engine.h"
#include "tensor/convert.h"
#include "tests/support/gpu.h"

namespace gemmserve::testing {

void ControlledEngine::SetStalled(bool stalled) {
  const absl::MutexLock lock(mutex_);
  stalled_ = stalled;
}

void ControlledEngine::AwaitStalledLanes(int count) {
  auto enough = [&] { return stalled_lanes_ >= count; };
  const absl::MutexLock lock(mutex_, absl::Condition(&enough));
}

absl::StatusOr<std::unique_ptr<Weights>> ControlledEngine::Load(const ConstStack& b, DType type, ByteSource source,
                                                                std::span<std::byte> buffer) {
  ++loads;
  before_load();
  return real_->Load(b, type, source, buffer);
}

absl::StatusOr<StageSeconds> ControlledEngine::Run(int lane, std::span<const Product> batch) {
  {
    auto released = [this] { return !stalled_; };
    const absl::MutexLock lock(mutex_);
    ++stalled_lanes_;
    mutex_.Await(absl::Condition(&released));
    --stalled_lanes_;
  }
  ABSL_RETURN_IF_ERROR(check(batch));
  for (const Product& product : batch) rows += product.rows();
  return real_->Run(lane, batch);
}

void Served::Start(const std::string& device, int64_t staging_mib) {
  if (device != "cpu") RequireGpu();
  if (!MayContinue()) return;
  absl::StatusOr<std::unique_ptr<Engine>> engine =
      device == "cpu" ? MakeCpuEngine(staging_mib << 20)
                      : MakeCudaEngine({.staging_bytes = staging_mib << 20, .force_sm80 = device == "sm80"});
  ASSERT_THAT(engine, IsOk());
  engine_ = std::make_unique<ControlledEngine>(*std::move(engine));
  std::ranges::fill(engine_->staging(), std::byte{0xff});
  server_ = Server::Start(options_, *engine_).value();
  client_ = Client::Connect(server_->address()).value();
  stub_ = v1::GemmService::NewStub(RawChannel(server_->address()));
}

void Served::TearDown() {
  if (engine_) engine_->SetStalled(false);
  client_.reset();
  stub_.reset();
  // Whatever a test did, nothing may stay behind.
  if (server_) AwaitMetric("staging_used_bytes", 0);
}

absl::StatusOr<v1::MultiplyResponse> Served::Call(const v1::MultiplyRequest& request, absl::Duration timeout) const {
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(absl::Now() + timeout));
  v1::MultiplyResponse response;
  ABSL_RETURN_IF_ERROR(wire::FromGrpc(stub_->Multiply(&context, request, &response)));
  return response;
}

std::string Served::Scrape() const { return HttpGet(server_->metrics_address(), "/metrics"); }

double Served::Metric(const std::string& series) const { return MetricIn(Scrape(), series); }

void Served::AwaitMetric(const std::string& series, double value) const {
  const absl::Time give_up = absl::Now() + absl::Seconds(30);
  while (Metric(series) != value && absl::Now() < give_up) absl::SleepFor(absl::Milliseconds(2));
  ASSERT_EQ(Metric(series), value) << series;
}

void Served::CallTogether(int count, const std::function<void(int)>& call) const {
  const int lanes = engine_->info().lanes;
  engine_->SetStalled(true);
  std::vector<std::jthread> threads;
  for (int i = 0; i < count; ++i) {
    threads.emplace_back(call, i);
    if (i < lanes) engine_->AwaitStalledLanes(i + 1);
  }
  AwaitMetric("queue_depth", count - lanes);
  engine_->SetStalled(false);
}

v1::Matrix MessageOf(const Array& array) {
  const Stack stack = array.stack();
  v1::Matrix matrix;
  wire::EncodeLayout({stack.first, stack.count, stack.stride_bytes}, array.order, matrix);
  matrix.set_data(wire::Alias(array.data, array.bytes()));
  return matrix;
}

v1::MultiplyRequest RequestOf(const Array& a, const Operand& b) {
  v1::MultiplyRequest request;
  *request.mutable_a() = MessageOf(a);
  v1::Operand& operand = *request.add_layers()->mutable_b();
  if (const auto* name = std::get_if<std::string>(&b)) {
    operand.set_stored(*name);
  } else {
    *operand.mutable_matrix() = MessageOf(std::get<Array>(b));
  }
  return request;
}

Array ResultOf(const v1::MultiplyResponse& response) {
  ConstStack stack = wire::DecodeWithData(response.d(), "d").value();
  const std::string bytes(response.d().data());
  stack.first.data = reinterpret_cast<const std::byte*>(bytes.data());
  Array array = Array::Allocate(stack.first.type, {stack.count * stack.first.rows, stack.first.cols}).value();
  for (int64_t i = 0; i < stack.count; ++i)
    ConvertMatrix(stack[i], MatrixOf(array).Rows(i * stack.first.rows, stack.first.rows));
  return array;
}

}  // namespace gemmserve::testing
