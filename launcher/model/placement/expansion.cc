#include "launcher/model/placement/expansion.h"

#include <absl/strings/strip.h>
#include <fmt/format.h>

#include <cctype>

#include "launcher/base/errors.h"
#include "launcher/model/placement/limits.h"

namespace dslaunch {
namespace {

constexpr int kMaxDepth = 16;

class Expander {
 public:
  Expander(std::string_view text, const Environment& environment)
      : rest_(text), environment_(environment) {}

  /// Reads to the end of the text or, inside a ${...}, to its closing brace.
  std::string Read(int depth) {
    if (depth > kMaxDepth) {
      throw UsageError(fmt::format("${{...}} is nested more than {} deep", kMaxDepth));
    }
    std::string result;
    while (!rest_.empty() && (depth == 0 || rest_.front() != '}')) {
      if (Take("$$")) {
        result += '$';
      } else if (Take("${")) {
        result += ReadBraces(depth);
      } else if (rest_.front() == '$' && VariableNameLength(rest_.substr(1)) > 0) {
        rest_.remove_prefix(1);
        result += ReadValue();
      } else {
        result += rest_.front();
        rest_.remove_prefix(1);
      }
      CheckVariableSize(result.size());
    }
    return result;
  }

 private:
  bool Take(std::string_view prefix) { return absl::ConsumePrefix(&rest_, prefix); }

  std::string ReadValue() {
    const std::string_view name = rest_.substr(0, VariableNameLength(rest_));
    rest_.remove_prefix(name.size());
    const auto found = environment_.find(name);
    return found == environment_.end() ? "" : found->second;
  }

  std::string ReadBraces(int depth) {
    const bool has_name = VariableNameLength(rest_) > 0;
    std::string value = ReadValue();
    if (Take(":-")) {
      std::string fallback = Read(depth + 1);
      if (value.empty()) value = std::move(fallback);
    } else if (Take(":+")) {
      std::string replacement = Read(depth + 1);
      if (!value.empty()) value = std::move(replacement);
    }
    if (!has_name || !Take("}")) {
      throw UsageError(
          "only ${NAME}, ${NAME:-text} and ${NAME:+text} can be expanded; "
          "single quotes keep a $ as it is");
    }
    return value;
  }

  std::string_view rest_;
  const Environment& environment_;
};

}  // namespace

std::size_t VariableNameLength(std::string_view text) {
  std::size_t length = 0;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (c != '_' && (length == 0 ? std::isalpha(byte) : std::isalnum(byte)) == 0) break;
    ++length;
  }
  return length;
}

std::string ExpandVariables(std::string_view text, const Environment& environment) {
  return Expander(text, environment).Read(0);
}

void CheckVariableSize(std::size_t bytes) {
  if (bytes <= kMaxVariableBytes) return;
  throw UsageError(fmt::format("it is longer than the {} KiB that Linux passes to a program",
                               kMaxVariableBytes >> 10U));
}

}  // namespace dslaunch
