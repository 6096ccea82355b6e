#pragma once

#include <string_view>
#include <vector>

#include "launcher/model/placement/source.h"

namespace dslaunch {

/// Splits a hostfile into lines of words, without its comments. "=" is a word of its own.
class HostWords {
 public:
  HostWords(const SourceText& source, std::string_view text) : source_(source), rest_(text) {}

  /// The next line that has any words; empty at the end.
  [[nodiscard]] std::vector<std::string_view> NextLine();

 private:
  /// Stops at a word or a line end.
  void SkipSpaceAndComments();

  SourceText source_;
  std::string_view rest_;
};

}  // namespace dslaunch
