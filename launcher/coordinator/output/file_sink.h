#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <unordered_map>

#include "launcher/base/fd.h"
#include "launcher/coordinator/output/write_queue.h"

namespace dslaunch {

/// Appends to the file that each target names, making it and its folder if need be. Only some
/// are open at a time. What cannot be written is dropped, and the gap marked if the file recovers.
///
/// A file that is deleted while it is open loses nothing: it is written on, and later put back.
class FileSink final : public Sink {
 public:
  /// A target that is no file: puts back the open files that were missing at the last check too.
  /// Any sooner could make the `rm -r` or the `mkdir` of a script that clears its folder fail.
  static constexpr const char* kCheck = "check";
  /// Another: puts back all that are missing.
  static constexpr const char* kFinalCheck = "final check";

  /// If `private_folder` has to be made again, it is made for our user alone.
  explicit FileSink(std::filesystem::path private_folder = {});

  Result Write(const std::string& target, std::string_view bytes) override;
  void Sync() override;

 private:
  struct Count {
    std::uint64_t written = 0;
    std::uint64_t lost = 0;  ///< Since the last mark.
  };
  struct OpenFile {
    UniqueFd fd;
    bool was_missing = false;
    bool is_synced = true;
  };

  /// Empty, with errno set, if it cannot be opened.
  [[nodiscard]] UniqueFd Create(const std::string& path) const;
  /// These return 0 or an errno.
  [[nodiscard]] int Append(const std::string& path, std::string_view bytes);
  [[nodiscard]] int Check(bool is_final);
  [[nodiscard]] int PutBack(const std::string& path, OpenFile& file);
  [[nodiscard]] int CloseOne();

  std::filesystem::path private_folder_;
  std::size_t max_open_;
  std::unordered_map<std::string, OpenFile> open_;
  std::unordered_map<std::string, Count> counts_;
};

}  // namespace dslaunch
