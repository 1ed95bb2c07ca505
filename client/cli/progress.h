// A progress bar on standard error.
#pragma once

#include <string>

#include "client/cpp/options.h"

namespace gemmserve::cli {

// Shows nothing unless standard error is a terminal and the work takes long enough to wonder about. The bar is cleared
// when the result dies.
Progress ProgressBar(const std::string& label);

}  // namespace gemmserve::cli
