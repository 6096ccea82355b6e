#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <source_location>
#include <string>
#include <string_view>

namespace dslaunch::fuzz {

/// Tries one input. An exception that leaves it is a finding.
using Target = void (*)(std::string_view input);

/// The targets that are linked into this program.
inline std::map<std::string, Target>& Targets() {
  static std::map<std::string, Target> targets;
  return targets;
}

/// `name` is that of the target's source file and of its folder in inputs/.
inline bool Register(const std::string& name, Target target) {
  return Targets().emplace(name, target).second;
}

inline void Require(bool holds, const char* property,
                    std::source_location where = std::source_location::current()) {
  if (holds) return;
  std::fprintf(stderr, "%s:%u: it does not hold that %s\n", where.file_name(), where.line(),
               property);
  std::abort();
}

/// Removes and returns what comes before the first `separator`, which goes too.
inline std::string_view TakeUntil(std::string_view& input, char separator) {
  const std::string_view piece = input.substr(0, input.find(separator));
  input.remove_prefix(std::min(piece.size() + 1, input.size()));
  return piece;
}

/// Removes and returns the first byte, or 0.
inline unsigned TakeByte(std::string_view& input) {
  if (input.empty()) return 0;
  const auto byte = static_cast<unsigned char>(input.front());
  input.remove_prefix(1);
  return byte;
}

}  // namespace dslaunch::fuzz
