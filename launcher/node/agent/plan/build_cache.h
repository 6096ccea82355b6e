#pragma once

#include <filesystem>

// The copies of dslaunch that ssh leaves on a node, in dslaunch/builds/HASH/ under its cache. Nodes
// may share that folder, so a copy's time of change is the only sign that a job still uses it.
namespace dslaunch {

/// Removes the copies that were not used for a day, but for the three used last, and the remains
/// of copying as old. Nothing else in the folder is touched.
void PruneBuilds(const std::filesystem::path& builds);

/// If this program is such a copy, starts a thread that marks it as used and prunes, every hour.
void TendBuildCache();

}  // namespace dslaunch
