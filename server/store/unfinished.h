// Tells a file that is still being copied from a whole one, where its size and header cannot: some programs set the
// size first, and some overwrite a file in place.
#pragma once

#include "absl/status/status.h"
#include "tensor/file.h"

namespace gemmserve {

// UNAVAILABLE while `file`, which is open for reading, is being written, and FAILED_PRECONDITION if its copy was
// abandoned. A file that was moved into place or given its times after the last write, as an upload is, is finished.
absl::Status CheckFinished(const File& file);

}  // namespace gemmserve
