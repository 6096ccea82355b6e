#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace dslaunch::worker {

/// Unpacks an archive's regular files into `folder`, and returns the names at its top level.
///
/// Nothing is written if a name leads outside the folder, or if the disk has no room. Links are not
/// unpacked. The files gather in a hidden folder and then move into place, where they replace no
/// file that is already there. The caller keeps other processes away from `folder`.
std::vector<std::string> UnpackArchive(const std::filesystem::path& archive,
                                       const std::filesystem::path& folder, bool draw_bar);

}  // namespace dslaunch::worker
