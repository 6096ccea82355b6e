#include "launcher/client/preload/debugger_hook.h"

#include <atomic>
#include <cstdlib>
#include <cstring>

#include "debugger_hook_source.h"
#include "launcher/client/preload/preload.h"

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
[[gnu::weak]] int PySys_AddAuditHook(int (*hook)(const char*, void*, void*), void* data);
[[gnu::weak]] void* Py_CompileString(const char* source, const char* file_name, int start);
[[gnu::weak]] void* PyImport_ExecCodeModule(const char* name, void* code);
[[gnu::weak]] void Py_DecRef(void* object);
}
// NOLINTEND(readability-identifier-naming)

namespace dslaunch::preload {
namespace {

constexpr int kPyFileInput = 257;

/// Unlike PYTHONBREAKPOINT, this event also sees pdb.set_trace() and subclasses such as PyTorch's.
int OnAuditEvent(const char* event, void* /*arguments*/, void* /*data*/) {
  static constinit std::atomic<bool> has_run = false;
  if (std::strcmp(event, "pdb.Pdb") != 0 || has_run.exchange(true)) return 0;
  void* code = Py_CompileString(kDebuggerHookSource, "<dslaunch>", kPyFileInput);
  void* module = code == nullptr ? nullptr : PyImport_ExecCodeModule("_dslaunch_debugger", code);
  Py_DecRef(code);
  Py_DecRef(module);
  return module == nullptr ? -1 : 0;
}

}  // namespace

void WatchForDebugger() {
  const char* socket = std::getenv(kDebuggerVariable);
  if (socket == nullptr || *socket == '\0' || PySys_AddAuditHook == nullptr) return;
  PySys_AddAuditHook(OnAuditEvent, nullptr);
}

}  // namespace dslaunch::preload
