#include "launcher/client/preload/torch_caller.h"

#include <dlfcn.h>
#include <execinfo.h>

#include <algorithm>
#include <array>

namespace dslaunch::preload {
namespace {

/// Whether `code` is in the library that has c10d::TCPStore::validate. That came with PyTorch 2.2,
/// whose protocol is the oldest that the agent speaks.
bool IsInPyTorch(void* code) {
  Dl_info caller{};
  if (::dladdr(code, &caller) == 0) return false;
  void* library = ::dlopen(caller.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return false;
  Dl_info owner{};
  const bool has_it = ::dladdr(::dlsym(library, "_ZN4c10d8TCPStore8validateEv"), &owner) != 0;
  ::dlclose(library);
  return has_it && owner.dli_fbase == caller.dli_fbase;
}

}  // namespace

bool IsCalledByPyTorch() {
  std::array<void*, 5> frames{};
  const int count = ::backtrace(frames.data(), static_cast<int>(frames.size()));
  return std::any_of(frames.begin(), frames.begin() + count, IsInPyTorch);
}

}  // namespace dslaunch::preload
