// The reference server that a competent user would write: synchronous gRPC, protobuf bytes, resident f16 weights, and a
// stream and a cuBLAS handle for each call in flight. Usage: plain_server STORE_DIRECTORY
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <grpcpp/grpcpp.h>

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/log/check.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/mutex.h"
#include "plain.grpc.pb.h"
#include "tensor/array_file.h"

namespace gemmserve::bench {
namespace {

void Must(cudaError_t error) { CHECK(error == cudaSuccess) << cudaGetErrorString(error); }

class Buffer {
 public:
  void* Reserve(size_t bytes) {
    if (bytes > capacity_) {
      Must(cudaFree(data_));
      Must(cudaMalloc(&data_, capacity_ = bytes));
    }
    return data_;
  }

 private:
  void* data_ = nullptr;
  size_t capacity_ = 0;
};

struct Worker {
  Worker() {
    Must(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CHECK(cublasCreate(&handle) == CUBLAS_STATUS_SUCCESS && cublasSetStream(handle, stream) == CUBLAS_STATUS_SUCCESS);
  }
  cudaStream_t stream = nullptr;
  cublasHandle_t handle = nullptr;
  Buffer a;
  Buffer d;
};

class PlainService final : public v1::GemmService::Service {
 public:
  explicit PlainService(const std::filesystem::path& store) {
    for (const auto& entry : std::filesystem::directory_iterator(store)) {
      const Array array = LoadArray({entry.path()}).value();
      void* data = Buffer().Reserve(array.bytes());
      Must(cudaMemcpy(data, array.data.get(), array.bytes(), cudaMemcpyHostToDevice));
      weights_[entry.path().stem().string()] = {data, static_cast<int>(array.shape[1])};
    }
    // Handles are slow to make, so none should have to be made during a load.
    idle_.resize(256);
    for (auto& worker : idle_) worker = std::make_unique<Worker>();
  }

  grpc::Status Multiply(grpc::ServerContext* /*context*/, const v1::MultiplyRequest* request,
                        v1::MultiplyResponse* response) override {
    const auto& [b, n] = weights_.at(request->layers(0).b().stored());
    const auto m = static_cast<int>(request->a().rows());
    const auto k = static_cast<int>(request->a().cols());
    const std::string& operand = request->a().data();
    v1::Matrix& result = *response->mutable_d();
    result.set_type(v1::DATA_TYPE_F16);
    result.set_rows(m);
    result.set_cols(n);
    std::string& bytes = *result.mutable_data();
    bytes.resize(size_t{2} * m * n);

    std::unique_ptr<Worker> worker = Borrow();
    void* a = worker->a.Reserve(operand.size());
    void* d = worker->d.Reserve(bytes.size());
    const float one = 1;
    const float zero = 0;
    Must(cudaMemcpyAsync(a, operand.data(), operand.size(), cudaMemcpyHostToDevice, worker->stream));
    CHECK(cublasGemmEx(worker->handle, CUBLAS_OP_N, CUBLAS_OP_N, n, m, k, &one, b, CUDA_R_16F, n, a, CUDA_R_16F, k,
                       &zero, d, CUDA_R_16F, n, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT) == CUBLAS_STATUS_SUCCESS);
    Must(cudaMemcpyAsync(bytes.data(), d, bytes.size(), cudaMemcpyDeviceToHost, worker->stream));
    Must(cudaStreamSynchronize(worker->stream));
    const absl::MutexLock lock(mutex_);
    idle_.push_back(std::move(worker));
    return grpc::Status::OK;
  }

 private:
  std::unique_ptr<Worker> Borrow() {
    absl::ReleasableMutexLock lock(mutex_);
    if (idle_.empty()) {
      lock.Release();
      return std::make_unique<Worker>();
    }
    std::unique_ptr<Worker> worker = std::move(idle_.back());
    idle_.pop_back();
    return worker;
  }

  absl::flat_hash_map<std::string, std::pair<void*, int>> weights_;
  absl::Mutex mutex_;
  std::vector<std::unique_ptr<Worker>> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace
}  // namespace gemmserve::bench

int main(int argc, char** argv) {
  QCHECK_EQ(argc, 2) << "usage: plain_server STORE_DIRECTORY";
  gemmserve::bench::PlainService service(argv[1]);
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.SetMaxReceiveMessageSize(-1);
  builder.RegisterService(&service);
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  absl::FPrintF(stderr, "serving on 127.0.0.1:%d\n", port);
  server->Wait();
}
