#include "launcher/node/devices/cpu_layout.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <hwloc.h>

#include <algorithm>
#include <memory>

#include "launcher/base/errors.h"
#include "launcher/base/hwloc_library.h"
#include "launcher/node/devices/node_problem.h"

namespace dslaunch {
namespace {

static_assert(HWLOC_API_VERSION >> 16 == 2, "kHwlocSoname is that of hwloc 2");

[[noreturn]] void Fail(std::string_view reason) {
  throw NodeProblem(exit_status::kLauncher, fmt::format("cannot bind ranks to cores: {}", reason));
}

void* FindSymbol(const char* name) {
  static void* const library = [] {
    void* handle = ::dlopen(kHwlocSoname, RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) Fail(fmt::format("{}; install hwloc 2 on this node", ::dlerror()));
    return handle;
  }();
  void* symbol = ::dlsym(library, name);
  if (symbol == nullptr) Fail(fmt::format("{} has no {}", kHwlocSoname, name));
  return symbol;
}

// A function of the loaded library, with the type that hwloc.h gives it.
#define HWLOC(function) (reinterpret_cast<decltype(&::function)>(FindSymbol(#function)))

Core DescribeCore(const hwloc_obj& thread) {
  Core core;
  if (const int node = HWLOC(hwloc_bitmap_first)(thread.nodeset); node >= 0) {
    core.numa_node = static_cast<std::uint32_t>(node);
  }
  for (const hwloc_obj* above = thread.parent; above != nullptr; above = above->parent) {
    if (above->type == HWLOC_OBJ_PACKAGE) core.socket = above->logical_index;
    if (above->type >= HWLOC_OBJ_L1CACHE && above->type <= HWLOC_OBJ_L5CACHE) {
      core.cache = above->logical_index;
    }
  }
  return core;
}

const hwloc_obj* CoreOf(const hwloc_obj& thread) {
  for (const hwloc_obj* above = thread.parent; above != nullptr; above = above->parent) {
    if (above->type == HWLOC_OBJ_CORE) return above;
  }
  return &thread;
}

}  // namespace

CpuLayout LoadCpuLayout(const std::vector<std::uint32_t>& cpus, const char* synthetic) {
  hwloc_topology_t machine = nullptr;
  if (HWLOC(hwloc_topology_init)(&machine) != 0) Fail("hwloc cannot start");
  const std::unique_ptr<hwloc_topology, decltype(&::hwloc_topology_destroy)> owner(
      machine, HWLOC(hwloc_topology_destroy));
  if ((synthetic != nullptr && HWLOC(hwloc_topology_set_synthetic)(machine, synthetic) != 0) ||
      HWLOC(hwloc_topology_load)(machine) != 0) {
    Fail("hwloc cannot read the machine's layout");
  }

  CpuLayout topology{.numa_nodes =
                         HWLOC(hwloc_get_nbobjs_by_depth)(machine, HWLOC_TYPE_DEPTH_NUMANODE)};
  const int depth = HWLOC(hwloc_get_type_depth)(machine, HWLOC_OBJ_PU);
  const hwloc_obj* last_core = nullptr;
  for (const hwloc_obj* thread = HWLOC(hwloc_get_obj_by_depth)(machine, depth, 0);
       thread != nullptr; thread = thread->next_cousin) {
    if (!std::ranges::binary_search(cpus, thread->os_index)) continue;
    if (CoreOf(*thread) != last_core) topology.cores.push_back(DescribeCore(*thread));
    last_core = CoreOf(*thread);
    topology.cores.back().cpus.push_back(thread->os_index);
  }
  if (topology.cores.empty()) Fail("hwloc sees none of the CPUs that we may use");
  return topology;
}

}  // namespace dslaunch
