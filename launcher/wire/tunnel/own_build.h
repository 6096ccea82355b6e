#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "launcher/base/fd.h"
#include "launcher/wire/tunnel/tunnel.h"

namespace dslaunch {

/// The linker's hash of the running program.
[[nodiscard]] std::string OwnBuildId();

struct OwnFile {
  std::string folder;  ///< In a copy.
  std::string name;
  UniqueFd content;
};

/// The running program, last, and its libraries other than glibc's. Held open, they outlast an
/// upgrade or removal of dslaunch. `with_hwloc` adds what CPU binding loads, if we have it.
[[nodiscard]] std::vector<OwnFile> OpenOwnFiles(bool with_hwloc);

/// Those files as a tar archive of HASH/bin/dslaunch
/// and HASH/lib/dslaunch/. HASH/SHA256SUMS lists them for `sha256sum -c`, and HASH is how its own
/// SHA-256 begins. The program comes last, so an archive that was cut short lacks it.
class BuildArchive {
 public:
  /// Reads every file, for the hash.
  explicit BuildArchive(std::vector<OwnFile> files);

  [[nodiscard]] const std::string& Hash() const { return hash_; }
  [[nodiscard]] std::uint64_t Size() const;

  /// The archive must outlive the upload.
  [[nodiscard]] Upload StartUpload() const;

 private:
  struct File {
    OwnFile own;
    std::uint64_t size = 0;
  };
  class Sender;

  std::vector<File> files_;
  std::string checksums_;
  std::string hash_;
};

}  // namespace dslaunch
