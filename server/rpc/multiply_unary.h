// Serves Multiply.
#pragma once

#include "server/rpc/service.h"
#include "server/rpc/unary_call.h"

namespace gemmserve {

UnaryCall::Spawn MultiplyCalls(Service& service);

}  // namespace gemmserve
