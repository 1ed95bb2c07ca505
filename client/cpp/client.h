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

namespace gemmserve {

// Thread-safe. Calls block, except MultiplyAsync. A call that finds the server busy or restarting is retried.
class Client {
 public:
  // `address` is HOST:PORT or unix:PATH. The connection is made by the first call.
  static absl::StatusOr<std::unique_ptr<Client>> Connect(const std::string& address, const ClientOptions& options = {});

  // Waits for the callbacks of MultiplyAsync, so it must not be called from one.
  ~Client();

  // alpha * a @ b + beta * c, with the shapes of numpy.matmul. Arrays may have any size: large ones travel in row
  // blocks over several connections, and all blocks see one version of stored weights.
  absl::StatusOr<Array> Multiply(const Array& a, const Operand& b, const MultiplyOptions& options = {});

  // As Multiply, for many small products: they share streams, which costs far less than a call each. `done` runs on one
  // of the client's threads, and should not block. The arrays must stay unchanged until then. On a stream, a timeout
  // only keeps the server from starting the product late. Blocks only to look up the shape of stored weights that it
  // has not used before.
  using Callback = absl::AnyInvocable<void(absl::StatusOr<Array>) &&>;
  void MultiplyAsync(Array a, Operand b, MultiplyOptions options, Callback done);

  // An array in memory that the server, which must be on this host, reads and writes in place when it is A, C or the
  // result. Such arrays are slow to make, so keep them. They must not outlive the client.
  absl::StatusOr<Array> AllocateShared(DType type, const Shape& shape);

  // These replace the stored file `name`. When they return it is on the server's disk.
  absl::StatusOr<v1::FileInfo> Put(const std::string& name, const Array& array, const Progress& progress = {});
  absl::StatusOr<v1::FileInfo> Put(const std::string& name, const std::map<std::string, Array>& tensors,
                                   const Progress& progress = {});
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
