// The interpreter announces its program by an audit event, with all else set up. A standby waits
// there, so that the interpreter itself then runs the script, as it does in any other start.
#include "launcher/client/preload/restart_hook.h"

#include <sys/types.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "launcher/client/preload/debugger_hook.h"
#include "launcher/client/preload/libc.h"
#include "launcher/client/preload/preload.h"
#include "launcher/client/preload/store_connection.h"
#include "restart_hook_source.h"

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
[[gnu::weak]] const char* Py_GetVersion();
[[gnu::weak]] int PySys_AddAuditHook(int (*hook)(const char*, void*, void*), void* data);
[[gnu::weak]] void* Py_CompileString(const char* source, const char* file_name, int start);
[[gnu::weak]] void* PyImport_ExecCodeModule(const char* name, void* code);
[[gnu::weak]] void* PyImport_GetModuleDict();
[[gnu::weak]] void* PyDict_GetItemString(void* dict, const char* key);
[[gnu::weak]] int PyDict_DelItemString(void* dict, const char* key);
[[gnu::weak]] int PyObject_HasAttrString(void* object, const char* name);
[[gnu::weak]] void* PyObject_CallMethod(void* object, const char* name, const char* format, ...);
[[gnu::weak]] void* PyCFunction_NewEx(void* definition, void* self, void* module);
[[gnu::weak]] void* PyBytes_FromStringAndSize(const char* bytes, ssize_t size);
[[gnu::weak]] char* PyBytes_AsString(void* bytes);
[[gnu::weak]] void* PyTuple_GetItem(void* tuple, ssize_t index);
[[gnu::weak]] void* PyUnicode_EncodeFSDefault(void* text);
[[gnu::weak]] void* Py_BuildValue(const char* format, ...);
[[gnu::weak]] int PyRun_SimpleFileExFlags(FILE* file, const char* name, int closes, void* flags);
[[gnu::weak]] void PyErr_Print();
[[gnu::weak]] void Py_DecRef(void* object);
[[gnu::weak]] int Py_AtExit(void (*function)());
[[gnu::weak]] void Py_Exit(int status);
}
// NOLINTEND(readability-identifier-naming)

namespace dslaunch::preload {
namespace {

constexpr int kOldestMinor = 9;
constexpr int kNewestMinor = 14;
constexpr int kModuleInput = 257;  // Py_file_input

enum class Stage : std::uint8_t { kStarting, kLoading, kLoaded, kRunning };

std::atomic<Stage> stage = Stage::kStarting;
void* hook_module = nullptr;

/// Names, each with a NUL. A thread that adds one while they are taken may lose it.
std::array<char, 1U << 20U> used_names;
std::atomic<std::size_t> used_size = 0;
std::atomic<bool> notes_uses = false;

void* TakeUses(void* /*self*/, void* /*unused*/) {
  const std::size_t size = used_size.exchange(0);
  if (size > used_names.size()) ::_exit(1);  // Only a standby notes any, and this one is no use.
  return PyBytes_FromStringAndSize(used_names.data(), static_cast<ssize_t>(size));
}

/// What this library read from the environment as it was loaded, it reads again.
void* AdoptVariables(void* /*self*/, void* /*unused*/) {
  notes_uses = false;
  ReadStoreVariable();
  ExpectStoreSoon();
  WatchForDebugger();
  return Py_BuildValue("");
}

/// Exits with 1 as soon as the interpreter has ended, without taking libtorch apart.
void* HastenExit(void* /*self*/, void* /*unused*/) {
  Py_AtExit([] {
    static_cast<void>(std::fflush(nullptr));
    ::_exit(1);
  });
  return Py_BuildValue("");
}

template <auto kFunction>
void* ForPython() {
  static struct {  // PyMethodDef
    const char* name = "dslaunch";
    void* (*function)(void*, void*) = kFunction;
    int flags = 4;  // METH_NOARGS
    const char* doc = nullptr;
  } definition;
  return PyCFunction_NewEx(&definition, nullptr, nullptr);
}

/// To go on could run an edited script, or a standby's beside its rank.
void* OrExit(void* result) {
  if (result != nullptr) return result;
  PyErr_Print();
  ::_exit(1);
}

/// True once `os` has been imported, and before any .pth file or sitecustomize has run.
bool IsSiteRunning() {
  void* site = PyDict_GetItemString(PyImport_GetModuleDict(), "site");
  return site != nullptr && PyObject_HasAttrString(site, "main") != 0;
}

void LoadModules() {
  stage = Stage::kLoading;
  for (const auto& [name, source] : kRestartModules) {
    void* code = OrExit(Py_CompileString(source, "<dslaunch>", kModuleInput));
    hook_module = OrExit(PyImport_ExecCodeModule(name, code));
    Py_DecRef(code);
  }
  for (const auto& [name, source] : kRestartModules) {
    PyDict_DelItemString(PyImport_GetModuleDict(), name);
  }
  stage = Stage::kLoaded;
}

void BeginProgram(const char* event, void* arguments) {
  stage = Stage::kRunning;
  const char* copy = PyBytes_AsString(OrExit(
      PyObject_CallMethod(hook_module, "begin", "sONNN", event, arguments, ForPython<TakeUses>(),
                          ForPython<AdoptVariables>(), ForPython<HastenExit>())));
  if (*copy == '\0') return;
  // What the interpreter would do next, but with the launched text under the script's name.
  FILE* file = std::fopen(copy, "rbe");
  if (file == nullptr) {
    std::perror(copy);
    ::_exit(1);
  }
  void* name = OrExit(PyUnicode_EncodeFSDefault(PyTuple_GetItem(arguments, 0)));
  Py_Exit(PyRun_SimpleFileExFlags(file, PyBytes_AsString(name), 1, nullptr) == 0 ? 0 : 1);
}

/// Shows a standby what an import is about to do to the world outside it.
int AnnounceEffect(const char* event, void* arguments) {
  const std::string_view name = event;
  if (name != "open" && !name.starts_with("os.") && !name.ends_with(".connect")) return 0;
  void* result = PyObject_CallMethod(hook_module, "before_effect", "sO", event, arguments);
  Py_DecRef(result);
  return result == nullptr ? -1 : 0;
}

int OnEvent(const char* event, void* arguments, void* /*data*/) {
  if (stage == Stage::kRunning) return notes_uses ? AnnounceEffect(event, arguments) : 0;
  if (stage == Stage::kLoading) return 0;
  const std::string_view name = event;
  const bool runs_program = name.starts_with("cpython.run_");
  const bool runs_code = name == "import" || name == "exec";
  if (stage == Stage::kStarting && (runs_program || (runs_code && IsSiteRunning()))) LoadModules();
  if (runs_program) BeginProgram(event, arguments);
  return 0;
}

bool IsKnownVersion() {
  const char* version = Py_GetVersion();
  if (std::strncmp(version, "3.", 2) != 0) return false;
  const long minor = std::strtol(version + 2, nullptr, 10);
  return minor >= kOldestMinor && minor <= kNewestMinor;
}

}  // namespace

void WatchForProgram() {
  const char* wish = std::getenv(kRestartVariable);
  if (wish == nullptr || *wish == '\0' || PySys_AddAuditHook == nullptr || !IsKnownVersion()) {
    return;
  }
  notes_uses = std::string_view(wish).starts_with("standby:");
  PySys_AddAuditHook(OnEvent, nullptr);
}

void NoteVariableUse(const char* name) {
  if (!notes_uses.load(std::memory_order_relaxed)) return;
  const std::size_t size = std::strlen(name) + 1;
  const std::size_t at = used_size.fetch_add(size);
  if (at + size <= used_names.size()) std::copy_n(name, size, &used_names[at]);
}

}  // namespace dslaunch::preload
