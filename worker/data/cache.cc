#include "worker/data/cache.h"

#include <fmt/format.h>

#include "worker/base/errors.h"
#include "worker/base/system.h"

namespace dslaunch::worker {

std::optional<std::filesystem::path> FindCache() {
  if (const auto cache = Variable("DSLAUNCH_CACHE")) return std::filesystem::path(*cache) / "data";
  if (const auto cache = Variable("XDG_CACHE_HOME"))
    return std::filesystem::path(*cache) / "dslaunch/data";
  if (const auto home = Variable("HOME"))
    return std::filesystem::path(*home) / ".cache/dslaunch/data";
  return std::nullopt;
}

std::filesystem::path MakeCache() {
  try {
    const auto cache = FindCache();
    if (!cache) throw Failure("HOME is not set");
    MakeWritableFolder(*cache);
    return *cache;
  } catch (const Failure& failure) {
    throw Failure(fmt::format("{}; set DSLAUNCH_CACHE to a writable folder", failure.what()));
  }
}

}  // namespace dslaunch::worker
