#pragma once

namespace dslaunch::preload {

/// Has PyTorch's first connection to MASTER_PORT wait a little for the store to open.
void ExpectStoreSoon();

}  // namespace dslaunch::preload
