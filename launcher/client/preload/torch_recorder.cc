#include "launcher/client/preload/torch_recorder.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/types.h>

#include <array>
#include <cstddef>
#include <cstdlib>
#include <cstring>

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
[[gnu::weak]] int Py_IsInitialized();
[[gnu::weak]] int PyGILState_Ensure();
[[gnu::weak]] void PyGILState_Release(int state);
[[gnu::weak]] void* PyImport_GetModuleDict();
[[gnu::weak]] void* PyModule_GetDict(void* module);
[[gnu::weak]] void* PyDict_GetItemString(void* dict, const char* key);
[[gnu::weak]] int PyDict_SetItemString(void* dict, const char* key, void* value);
[[gnu::weak]] int PyDict_DelItemString(void* dict, const char* key);
[[gnu::weak]] void* PyBool_FromLong(long value);
[[gnu::weak]] void* PyRun_StringFlags(const char* code, int start, void* globals, void* locals,
                                      void* flags);
[[gnu::weak]] const char* PyUnicode_AsUTF8AndSize(void* text, ssize_t* size);
[[gnu::weak]] int PyObject_IsTrue(void* object);
[[gnu::weak]] void PyErr_Clear();
[[gnu::weak]] void Py_DecRef(void* object);
}
// NOLINTEND(readability-identifier-naming)

namespace dslaunch::preload {
namespace {

/// libstdc++'s std::string, as functions with "cxx11" in their symbols return it.
struct TheirString {
  char* data;
  std::size_t size;
  std::array<char, 16> short_text;
};

constexpr int kExpression = 258;  // Py_eval_input

void* libtorch = nullptr;
void (*their_delete)(void*) = nullptr;
int (*graph_task_id)() = nullptr;
std::uintptr_t name_getter = 0;
std::size_t name_getter_size = 0;

void* Loaded(const char* library) { return ::dlopen(library, RTLD_LAZY | RTLD_NOLOAD); }

template <typename Function>
Function* Find(void* library, const char* symbol) {
  return library == nullptr ? nullptr : reinterpret_cast<Function*>(::dlsym(library, symbol));
}

/// What the loader gave libtorch: the program's own, such as another allocator's, comes first.
template <typename Function>
Function* FindInRuntime(const char* symbol) {
  void* global = ::dlsym(RTLD_DEFAULT, symbol);
  return global != nullptr ? reinterpret_cast<Function*>(global) : Find<Function>(libtorch, symbol);
}

template <typename... Flags>
void Dump(void* library, const char* symbol, Save save, const char* ending, Flags... flags) {
  TheirString text{};
  if (auto* dump = Find<TheirString(Flags...)>(library, symbol)) {
    try {
      text = dump(flags...);
    } catch (...) {  // As for a thread's name that is cut inside a character.
      text = {};
    }
  }
  const bool is_on_heap = text.size >= text.short_text.size();
  save(is_on_heap ? std::string_view(text.data, text.size) : std::string_view(), ending);
  if (is_on_heap) their_delete(text.data);
}

void* LibraryOf(Backend backend) {
  return backend == Backend::kGloo ? libtorch : Loaded("libtorch_cuda.so");
}

const char* BriefDumpOf(Backend backend) {
  return backend == Backend::kGloo ? "_ZN4c10d18dump_fr_trace_jsonB5cxx11Ebb"
                                   : "_ZN4c10d20dump_nccl_trace_jsonB5cxx11Ebb";
}

/// As PyTorch reads a yes or a no.
bool IsSetTo(const char* variable, bool wanted) {
  const char* value = std::getenv(variable);
  return value != nullptr && *value != '\0' &&
         std::strchr(wanted ? "1yYtT" : "0nNfF", *value) != nullptr;
}

void* GlobalsOf(const char* module_name) {
  void* module = PyDict_GetItemString(PyImport_GetModuleDict(), module_name);
  return module == nullptr ? nullptr : PyModule_GetDict(module);
}

}  // namespace

// The compiler calls these for the `catch` above. We link no C++ runtime, and use libtorch's.
// NOLINTBEGIN(misc-use-internal-linkage)
[[gnu::used]] int Personality(int version, int actions, std::uint64_t kind, void* exception,
                              void* context) asm("__gxx_personality_v0");
[[gnu::used]] void* BeginCatch(void* exception) asm("__cxa_begin_catch");
[[gnu::used]] void EndCatch() asm("__cxa_end_catch");
// NOLINTEND(misc-use-internal-linkage)

int Personality(int version, int actions, std::uint64_t kind, void* exception, void* context) {
  return FindInRuntime<decltype(Personality)>("__gxx_personality_v0")(version, actions, kind,
                                                                      exception, context);
}

void* BeginCatch(void* exception) {
  return FindInRuntime<decltype(BeginCatch)>("__cxa_begin_catch")(exception);
}

void EndCatch() { FindInRuntime<decltype(EndCatch)>("__cxa_end_catch")(); }

bool FindRecorder() {
  libtorch = Loaded("libtorch_cpu.so");
  const auto can_dump = [](Backend backend) {
    return Find<void()>(LibraryOf(backend), BriefDumpOf(backend)) != nullptr;
  };
  if (libtorch == nullptr || !(can_dump(Backend::kGloo) || can_dump(Backend::kNccl))) return false;
  their_delete = FindInRuntime<void(void*)>("_ZdlPv");
  graph_task_id = Find<int()>(libtorch, "_ZN5torch8autograd25get_current_graph_task_idEv");
  void* getter = ::dlsym(libtorch, "_ZN3c1013getThreadNameB5cxx11Ev");
  Dl_info place{};
  void* symbol = nullptr;
  if (getter != nullptr && ::dladdr1(getter, &place, &symbol, RTLD_DL_SYMENT) != 0 &&
      symbol != nullptr) {
    name_getter = reinterpret_cast<std::uintptr_t>(getter);
    name_getter_size = static_cast<const ElfW(Sym)*>(symbol)->st_size;
  }
  return their_delete != nullptr && FindInRuntime<void()>("__gxx_personality_v0") != nullptr;
}

bool IsNotingACall(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) - name_getter < name_getter_size;
}

int CurrentBackwardPass() { return graph_task_id == nullptr ? -1 : graph_task_id(); }

void SpareGraphCaptures() {
  int relaxed = 2;  // CU_STREAM_CAPTURE_MODE_RELAXED
  auto* exchange = Find<int(int*)>(Loaded("libcuda.so.1"), "cuThreadExchangeStreamCaptureMode");
  if (exchange != nullptr) exchange(&relaxed);
}

bool MayNcclEventsDangle() {
  return IsSetTo("TORCH_NCCL_CUDA_EVENT_CACHE", false) ||
         IsSetTo("TORCH_NCCL_BLOCKING_WAIT", true) || IsSetTo("NCCL_BLOCKING_WAIT", true);
}

void DumpBriefly(Backend backend, Save save, const char* ending) {
  Dump(LibraryOf(backend), BriefDumpOf(backend), save, ending, /*includeCollectives=*/true,
       /*onlyActive=*/false);
}

bool PythonIsRunning() { return Py_IsInitialized != nullptr && Py_IsInitialized() != 0; }

bool PythonHasEnded() { return Py_IsInitialized != nullptr && Py_IsInitialized() == 0; }

Gil::Gil() : state_(PyGILState_Ensure()) {}

Gil::~Gil() {
  PyErr_Clear();
  PyGILState_Release(state_);
}

bool HasCapturedGraphs(const Gil& /*gil*/) {
  // The stream is made by the first capture that names none. An instance refers to its class.
  constexpr const char* kQuestion = R"((graph.default_capture_stream is not None
    or torch.cuda.is_initialized() and CUDAGraph in map(type, __import__("gc").get_referrers(CUDAGraph))))";
  static constinit bool has_captured = false;
  void* globals = has_captured ? nullptr : GlobalsOf("torch.cuda.graphs");
  void* answer = globals == nullptr
                     ? nullptr
                     : PyRun_StringFlags(kQuestion, kExpression, globals, globals, nullptr);
  has_captured = has_captured || (answer != nullptr && PyObject_IsTrue(answer) == 1);
  Py_DecRef(answer);
  PyErr_Clear();
  return has_captured;
}

void DumpFully(const Gil& /*gil*/, Backend backend, Save save, const char* ending) {
  void* torch = GlobalsOf("torch");
  // Naming C++ frames runs addr2line for many seconds.
  if (torch == nullptr || std::getenv("TORCH_FR_CPP_STACK") != nullptr ||
      std::getenv("TORCH_NCCL_TRACE_CPP_STACK") != nullptr) {
    save({}, ending);
    return;
  }
  // The dump asks whether torch has this attribute, which would import the compiler beside the
  // script's own imports. No other thread sees the stand-in, as no bytecode runs meanwhile.
  constexpr const char* kCompiler = "_inductor";
  void* stand_in = PyDict_GetItemString(torch, kCompiler) == nullptr ? PyBool_FromLong(0) : nullptr;
  if (stand_in != nullptr) PyDict_SetItemString(torch, kCompiler, stand_in);
  Dump(LibraryOf(backend),
       backend == Backend::kGloo ? "_ZN4c10d13dump_fr_traceB5cxx11Ebbb"
                                 : "_ZN4c10d15dump_nccl_traceB5cxx11Ebbb",
       save, ending, /*includeCollectives=*/true, /*includeStackTraces=*/true,
       /*onlyActive=*/false);
  if (stand_in != nullptr) PyDict_DelItemString(torch, kCompiler);
  Py_DecRef(stand_in);
}

void ListLiveGroups(const Gil& /*gil*/, Save save, const char* ending) {
  constexpr const char* kListing = R"(__import__("json").dumps([
    {"name": name, "desc": group.group_desc, "backend": kind,
     "ranks": str(list(_world.pg_group_ranks[group])),
     "is_unused": backend._get_sequence_number_for_group() == 0}
    for group, name in list(_world.pg_names.items())
    for kind, backend in {b.name(): b for b in map(group._get_backend, group._device_types)}.items()
    if kind in ("gloo", "nccl")]))";
  void* globals = GlobalsOf("torch.distributed.distributed_c10d");
  void* list = globals == nullptr
                   ? nullptr
                   : PyRun_StringFlags(kListing, kExpression, globals, globals, nullptr);
  ssize_t size = 0;
  const char* text = list == nullptr ? nullptr : PyUnicode_AsUTF8AndSize(list, &size);
  save({text, text == nullptr ? 0 : static_cast<std::size_t>(size)}, ending);
  Py_DecRef(list);
  PyErr_Clear();
}

}  // namespace dslaunch::preload
