// The C++ client of gemmserve.
//
//   ABSL_ASSIGN_OR_RETURN(auto client, gemmserve::Client::Connect("localhost:50051"));
//   ABSL_RETURN_IF_ERROR(client->Put("head", weights).status());
//   ABSL_ASSIGN_OR_RETURN(gemmserve::Array y, client->Multiply(x, "head", {.transpose_b = true}));
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/cpp/options.h"
#include "gemmserve/v1/gemm.pb.h"
#include "tensor/array.h"
#include "tensor/model.h"

namespace gemmserve {

// Thread-safe. Calls block, except those that end in Async. A call that finds the server busy or restarting is retried.
class Client {
 public:
  // `address` is HOST:PORT, unix:PATH or another of gRPC's targets. Calls are spread over all the addresses that it
  // stands for, which must share one store. The connection is made by the first call.
  static absl::StatusOr<std::unique_ptr<Client>> Connect(const std::string& address, const ClientOptions& options = {});

  // Waits for the callbacks of asynchronous calls, so it must not be called from one.
  ~Client();

  // activation(alpha * a @ b + beta * c + bias), with the shapes of numpy.matmul, and then any further layers. Arrays
  // may have any size: large ones travel in row blocks over several connections, and all blocks see one version of each
  // stored file.
  absl::StatusOr<Array> Multiply(const Array& a, const Operand& b, const MultiplyOptions& options = {});
  // The `k` largest values in each row of what Multiply would return, or all if it has fewer, and their columns.
  absl::StatusOr<Result> TopK(const Array& a, const Operand& b, int64_t k, const MultiplyOptions& options = {});
  // Takes `a` through the layers of a stored model. A file of one matrix W is the model a @ W.
  absl::StatusOr<Result> Run(const std::string& model, const Array& a, const RunOptions& options = {});

  // The same, for many small calls: they share streams, which costs far less than a call each. `done` runs on one of
  // the client's threads, and should not block. The arrays must stay unchanged until then. On a stream, a timeout only
  // keeps the server from starting the work late. These block only to look up the shapes of stored weights that the
  // client has not used before.
  using Callback = absl::AnyInvocable<void(absl::StatusOr<Array>) &&>;
  using ResultCallback = absl::AnyInvocable<void(absl::StatusOr<Result>) &&>;
  void MultiplyAsync(Array a, Operand b, MultiplyOptions options, Callback done);
  void TopKAsync(Array a, Operand b, int64_t k, MultiplyOptions options, ResultCallback done);
  void RunAsync(std::string model, Array a, RunOptions options, ResultCallback done);

  // An array in memory that the server, which must be on this host, reads and writes in place when it is A, C or the
  // result. Such arrays are slow to make, so keep them. They must not outlive the client. Once that server process has
  // ended, they travel in messages like any other.
  absl::StatusOr<Array> AllocateShared(DType type, const Shape& shape);

  // These replace the stored file `name`. When they return it is on the server's disk.
  absl::StatusOr<v1::FileInfo> Put(const std::string& name, const Array& array, const Progress& progress = {});
  absl::StatusOr<v1::FileInfo> Put(const std::string& name, const std::map<std::string, Array>& tensors,
                                   const Progress& progress = {});
  // The model's layers name entries of `tensors`. If their shapes do not chain, nothing is sent.
  absl::StatusOr<v1::FileInfo> PutModel(const std::string& name, const Model& model,
                                        const std::map<std::string, Array>& tensors, const Progress& progress = {});
  absl::StatusOr<v1::FileInfo> PutSafetensors(const std::string& name, const std::filesystem::path& path,
                                              const Progress& progress = {});

  // A stored tensor, "NAME/TENSOR" or "NAME".
  absl::StatusOr<Array> Get(const std::string& name, const Allocator& allocate = {});
  // Writes "NAME", or the tensor "NAME/TENSOR" alone, as a safetensors file. A failure leaves `path` as it was.
  absl::Status GetSafetensors(const std::string& name, const std::filesystem::path& path);

  absl::StatusOr<std::vector<v1::FileInfo>> List();
  absl::Status Delete(const std::string& name);
  absl::StatusOr<v1::GetServerInfoResponse> Info();
  // OK if the server says that it is serving. Not retried.
  absl::Status CheckHealth();

 private:
  struct Parts;
  explicit Client(std::unique_ptr<Parts> parts);
  std::unique_ptr<Parts> parts_;
};

}  // namespace gemmserve
