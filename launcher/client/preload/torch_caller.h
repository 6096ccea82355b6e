#pragma once

namespace dslaunch::preload {

/// For a function of libc's that we stand in front of. Looks past libuv, which may be a library of
/// its own.
[[nodiscard]] bool IsCalledByPyTorch();

}  // namespace dslaunch::preload
