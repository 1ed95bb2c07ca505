// Sends the blocks of a call as unary calls, several at a time.
#pragma once

#include "absl/status/status.h"
#include "client/cpp/product_call.h"

namespace gemmserve {

// Holds what `call` needs held, and returns once every block is answered or one has failed. The first block goes by
// `home`, which is sticky if the call uses loans, and others by the routes after it.
absl::Status RunBlocks(Connection& connection, Route home, ProductCall& call, const Progress& progress,
                       absl::Time deadline);

}  // namespace gemmserve
