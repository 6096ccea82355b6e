#pragma once

#include <dlfcn.h>

#include <atomic>

namespace dslaunch::preload {

/// The function that `kOurs` stands in front of. Another library's constructor may need it before
/// ours has run, so it is found at the first call.
template <auto kOurs>
auto* Next(const char* name) {
  static constinit std::atomic<void*> next = nullptr;
  if (next.load(std::memory_order_relaxed) == nullptr) next = ::dlsym(RTLD_NEXT, name);
  return reinterpret_cast<decltype(kOurs)>(next.load(std::memory_order_relaxed));
}

/// Whether descriptor 1 is, right now, what the rank was given.
[[nodiscard]] bool WritesToLauncher();

/// Runs as the library is loaded, and again when a standby is given a rank's variables.
void ReadStoreVariable();

}  // namespace dslaunch::preload
