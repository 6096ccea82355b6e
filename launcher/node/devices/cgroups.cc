#include "launcher/node/devices/cgroups.h"

#include <algorithm>
#include <string>

#include "launcher/base/system_files.h"
#include "launcher/model/placement/source.h"

namespace dslaunch {

std::vector<Cgroup> OwnCgroups(std::string_view controller, const std::filesystem::path& root) {
  std::vector<Cgroup> groups;
  const std::string memberships = ReadSystemFile(root / "proc/self/cgroup");
  for (const std::string_view line : Split(memberships, '\n')) {
    const std::vector<std::string_view> fields = Split(line, ':');  // id:controllers:path
    if (fields.size() < 3) continue;
    const bool is_v2 = fields[1].empty();
    if (!is_v2 && std::ranges::count(Split(fields[1], ','), controller) == 0) continue;
    const std::filesystem::path mount = root / "sys/fs/cgroup" / (is_v2 ? "" : controller);
    for (auto group = std::filesystem::path(fields[2].begin(), line.end()).relative_path();;
         group = group.parent_path()) {
      groups.push_back({.folder = mount / group, .is_v2 = is_v2});
      if (group.empty()) break;
    }
  }
  return groups;
}

}  // namespace dslaunch
