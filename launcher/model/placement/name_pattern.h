#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/model/placement/source.h"

namespace dslaunch {

/// Removes and returns what comes before the first comma outside brackets. The comma stays.
[[nodiscard]] std::string_view TakeListItem(std::string_view& list);

/// A host name with Slurm's ranges, such as "rack[0-3]-gpu[01-04,07]". Refers to the source's text.
class NamePattern {
 public:
  /// Fails on a bad character, a name that is too long, or more than kMaxHosts names.
  NamePattern(const SourceText& source, std::string_view text);

  [[nodiscard]] std::uint32_t Size() const { return size_; }

  /// The last bracket varies fastest.
  [[nodiscard]] std::vector<std::string> Expand() const;

 private:
  struct Range {
    std::uint64_t first;
    std::uint64_t last;
    std::size_t width;  ///< Numbers are padded with zeros to this.
  };
  struct Part {
    std::string_view prefix;
    std::vector<Range> ranges;  ///< Empty for plain text at the end.
  };

  static Range ParseRange(const SourceText& source, std::string_view text);
  /// Returns the most digits that a number of this bracket has.
  std::size_t AddRanges(const SourceText& source, std::string_view list);

  std::vector<Part> parts_;
  std::uint32_t size_ = 1;
};

}  // namespace dslaunch
