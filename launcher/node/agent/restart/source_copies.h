#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <set>
#include <string_view>
#include <utility>

#include "dslaunch/v1/messages.pb.h"

namespace dslaunch {

/// The copies that a node's Pythons keep of the user's source files, on their way to other nodes.
class SourceCopies {
 public:
  /// Past this much text in all, files are only listed.
  static constexpr std::size_t kMostSentBytes = 8U << 20U;

  explicit SourceCopies(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// Adds those that have been neither sent nor received: their text to `kit`, and their digests
  /// to `code`. False if it left out any text.
  [[nodiscard]] bool AddNewTo(v1::RestartKit& kit, v1::LaunchedCode& code);

  /// A copy that is here already stays. So does the text of a file that this node has had since
  /// before the launch, which may be its own.
  void Receive(const v1::RestartKit& kit);

 private:
  std::filesystem::path folder_;
  std::set<std::filesystem::path> known_;
  std::size_t sent_bytes_ = 0;
  std::int64_t launched_at_us_ = 0;
};

/// Readers find the whole file or none. Throws std::runtime_error.
void StoreWhole(const std::filesystem::path& path, std::string_view content);

}  // namespace dslaunch
