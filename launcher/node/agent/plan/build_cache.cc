#include "launcher/node/agent/plan/build_cache.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <ranges>
#include <string>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "launcher/base/system.h"
#include "launcher/base/system_files.h"

namespace dslaunch {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kBuildsAlwaysKept = 3;
constexpr std::chrono::hours kBuildRenewal{1};
constexpr std::chrono::hours kBuildExpiry{24};
constexpr std::string_view kDraftPrefix = "draft-";

bool IsBuildHash(const std::string& name) {
  return name.size() == 32 && name.find_first_not_of("0123456789abcdef") == std::string::npos;
}

}  // namespace

void PruneBuilds(const fs::path& builds) {
  const auto expired = fs::file_time_type::clock::now() - kBuildExpiry;
  std::vector<std::pair<fs::file_time_type, fs::path>> copies;
  std::error_code ignored;
  for (const fs::path& entry : ListFolder(builds)) {
    std::error_code unknown;
    const fs::file_time_type used_at = fs::last_write_time(entry, unknown);
    if (unknown || !is_directory(fs::symlink_status(entry, ignored))) continue;
    const std::string name = entry.filename();
    if (IsBuildHash(name)) copies.emplace_back(used_at, entry);
    if (name.starts_with(kDraftPrefix) && used_at < expired) remove_all(entry, ignored);
  }
  std::ranges::sort(copies, std::ranges::greater());
  for (const auto& [used_at, copy] : std::views::drop(copies, kBuildsAlwaysKept)) {
    if (used_at >= expired) continue;
    // Renamed first, since we may exit halfway, and half a copy could pass for a whole one.
    const fs::path doomed = builds / (std::string(kDraftPrefix) + copy.filename().native());
    fs::rename(copy, doomed, ignored);
    remove_all(doomed, ignored);
  }
}

void TendBuildCache() {
  try {
    const fs::path copy = OwnExecutable().parent_path().parent_path();
    if (!IsBuildHash(copy.filename()) || copy.parent_path().filename() != "builds") return;
    std::thread([copy] {
      while (true) {
        ::utimensat(AT_FDCWD, copy.c_str(), nullptr, 0);
        PruneBuilds(copy.parent_path());
        std::this_thread::sleep_for(kBuildRenewal);
      }
    }).detach();
  } catch (const std::system_error&) {
    return;  // The job matters more than a tidy cache.
  }
}

}  // namespace dslaunch
