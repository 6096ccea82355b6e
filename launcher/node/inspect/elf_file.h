#pragma once

#include <elf.h>
#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/base/fd.h"
#include "launcher/base/proc.h"

namespace dslaunch {

/// The symbols of a 64-bit program or library, at their addresses in one process. A file that
/// cannot be read, or is no such thing, has none.
class ElfFile {
 public:
  ElfFile(pid_t pid, const std::string& path, const std::vector<Mapping>& mappings);

  [[nodiscard]] std::optional<std::uint64_t> AddressOf(std::string_view name) const;

  /// Demangled, or empty.
  [[nodiscard]] std::string FunctionAt(std::uint64_t address) const;

 private:
  template <typename Record>
  [[nodiscard]] std::vector<Record> ReadTable(std::uint64_t offset, std::uint64_t count) const;

  UniqueFd file_;
  std::uint64_t bias_ = 0;  ///< What loading added to the file's addresses.
  std::vector<Elf64_Sym> symbols_;
  Elf64_Shdr names_{};
};

}  // namespace dslaunch
