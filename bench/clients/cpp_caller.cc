// The C++ client's side of survey.py: repeats the call that the JSON on its input describes, and prints the seconds of
// each. Aborts on any failure.
#include <algorithm>
#include <cstring>
#include <functional>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "absl/time/clock.h"
#include "client/cpp/client.h"
#include "tensor/array_file.h"

namespace gemmserve::bench {
namespace {

std::optional<Array> Load(const nlohmann::json& job, const char* key) {
  if (!job.contains(key) || job["verb"] == "put") return {};
  return LoadArray({job[key].get<std::string>()}).value();
}

void Repeat(const nlohmann::json& job) {
  const SecurityOptions security{.token_file = job.value("token_file", ""), .tls_ca = job.value("tls_ca", "")};
  const std::unique_ptr<Client> client = Client::Connect(job["address"], {.security = security}).value();
  const std::optional<Array> a = Load(job, "a");
  const std::optional<Operand> b = Load(job, "b");
  const MultiplyOptions multiply{
      .transpose_a = job.value("transpose_a", false), .beta = job.contains("c") ? 1.0 : 0.0, .c = Load(job, "c")};
  const RunOptions run{.top_k = job.value("top_k", 0),
                       .precision = job.value("precision", "") == "fast" ? v1::PRECISION_FAST : v1::PRECISION_EXACT};
  const std::string output = job.value("output", "");
  Array d;
  const std::map<std::string, std::function<void(const std::string&)>> verbs = {
      {"multiply", [&](const std::string& /*name*/) { d = client->Multiply(a.value(), b.value(), multiply).value(); }},
      {"run", [&](const std::string& name) { d = client->Run(name, a.value(), run).value().values; }},
      {"put", [&](const std::string& name) { QCHECK_OK(client->PutSafetensors(name, job.value("a", ""))); }},
      {"get", [&](const std::string& name) { QCHECK_OK(client->GetSafetensors(name, output)); }},
      {"list", [&](const std::string& /*name*/) { QCHECK_OK(client->List()); }}};

  const auto& call = verbs.at(job["verb"]);
  const std::vector<std::string> names = job["names"];
  const double seconds = names.size() > 1 ? 0 : job["seconds"].get<double>();
  std::vector<double> times;
  while (times.size() < job["least_calls"] || std::reduce(times.begin() + 1, times.end()) < seconds) {
    const absl::Time start = absl::Now();
    call(names[times.size() % names.size()]);
    times.push_back(absl::ToDoubleSeconds(absl::Now() - start));
  }
  std::cout << nlohmann::json(times);
  if (!d.data) return;
  ArrayWriter writer = ArrayWriter::Create(output, d.type, d.shape).value();
  std::memcpy(writer.array().data.get(), d.data.get(), d.bytes());
  QCHECK_OK(writer.Commit());
}

}  // namespace
}  // namespace gemmserve::bench

int main() { gemmserve::bench::Repeat(nlohmann::json::parse(std::cin)); }
