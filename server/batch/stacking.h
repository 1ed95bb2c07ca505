// Turns a batch into an engine's products.
#pragma once

#include <span>
#include <vector>

#include "server/batch/batcher.h"
#include "server/engine/engine.h"

namespace gemmserve {

// Pieces that share a layer, and whose rows can lie below each other, become one product, which reads the weights once.
std::vector<Product> StackPieces(std::span<const Piece> batch);

}  // namespace gemmserve
