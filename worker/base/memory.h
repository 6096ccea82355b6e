#pragma once

// What glibc's malloc does with a large block that is freed. Each call holds from then on.

namespace dslaunch::worker {

/// Keeps it for the next step, which asks for the same activations again. Handed back to the
/// kernel, it would be faulted in and zeroed page by page every time.
void KeepFreedMemory();

/// Hands it back. Otherwise small blocks settle in it, and the next large one has to go somewhere
/// new.
void ReturnLargeBlocksWhenFreed();

}  // namespace dslaunch::worker
