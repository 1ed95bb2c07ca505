#include "proto/wire.h"

#include <gtest/gtest.h>

#include <vector>

namespace gemmserve::wire {
namespace {

// The server's one copy in and none out rest on this.
TEST(WireTest, PayloadsAreSerialisedAndParsedWithoutBeingCopied) {
  for (const int64_t bytes : {1536, 8192, 3 << 20}) {
    const auto payload = std::make_shared<std::vector<std::byte>>(bytes, std::byte{7});
    v1::MultiplyStreamResponse sent;
    for (int id = 0; id < 300; id += bytes < 10000 ? 1 : 100) {
      v1::StreamResult& result = *sent.add_results();
      result.set_id(id);
      result.mutable_response()->mutable_d()->set_data(Alias({payload, payload->data()}, bytes));
      result.mutable_response()->add_versions()->set_name("weights");
    }
    grpc::ByteBuffer buffer = Serialize(sent);
    EXPECT_EQ(buffer.Length(), sent.ByteSizeLong());
    v1::MultiplyStreamResponse received;
    ASSERT_TRUE(Parse(buffer, received).ok());
    ASSERT_EQ(received.SerializeAsString(), sent.SerializeAsString());
    for (const v1::StreamResult& result : received.results()) {
      int64_t aliased = 0;
      for (const std::string_view chunk : result.response().d().data().Chunks()) {
        const auto* start = reinterpret_cast<const std::byte*>(chunk.data());
        if (start >= payload->data() && start < payload->data() + bytes) aliased += std::ssize(chunk);
      }
      // The parser looks 16 bytes ahead across the ends of slices.
      EXPECT_GE(aliased, bytes - 32);
    }
  }
}

}  // namespace
}  // namespace gemmserve::wire
