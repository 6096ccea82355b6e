#include "launcher/placement/env_file.h"

#include <fmt/format.h>

#include <algorithm>

#include "launcher/base/errors.h"
#include "launcher/placement/expansion.h"
#include "launcher/placement/limits.h"
#include "launcher/placement/source.h"
#include "launcher/placement/text_file.h"

// Values may be secrets, so no message shows one.

namespace dslaunch {
namespace {

void SkipSpace(std::string_view& text) {
  while (const std::size_t space = SpaceAt(text)) text.remove_prefix(space);
}

/// Whether only blanks, or blanks and a comment, are left of a line.
bool IsLineEnd(std::string_view text) {
  const std::size_t size = text.size();
  SkipSpace(text);
  return text.empty() || (text.size() < size && text.front() == '#');
}

/// Turns a value as written, with its quotes and escapes, into the input of ExpandVariables.
class ValueReader {
 public:
  ValueReader(const SourceText& source, std::string_view text)
      : source_(source), start_(text), rest_(text) {}

  std::string Read() {
    // Quotes count only in a value that starts with one, so that JSON needs no escaping.
    const bool has_quotes = rest_.starts_with('"') || rest_.starts_with('\'');
    while (!IsLineEnd(rest_)) {
      if (has_quotes && (rest_.front() == '"' || rest_.front() == '\'')) {
        ReadQuoted();
      } else if (SpaceAt(rest_) > 0) {
        const std::string_view blanks = rest_;
        SkipSpace(rest_);
        value_ += blanks.substr(0, blanks.size() - rest_.size());
      } else {
        ReadOne(has_quotes ? R"($"'\)" : "$");
      }
    }
    return std::move(value_);
  }

  [[nodiscard]] bool HasReferences() const { return has_references_; }

 private:
  void ReadQuoted() {
    const char quote = rest_.front();
    rest_.remove_prefix(1);
    while (!rest_.starts_with(quote)) {
      if (rest_.empty()) {
        source_.FailHidingRest(start_,
                               fmt::format("the value has a {} that is never closed", quote));
      }
      if (quote == '"') {
        ReadOne(R"($"\`)");
      } else {
        ReadLiteral();
      }
    }
    rest_.remove_prefix(1);
  }

  /// One character or reference. A backslash is dropped only before one of `escapable`.
  void ReadOne(std::string_view escapable) {
    const std::string_view next = rest_.substr(1);
    if (rest_.front() == '\\' && !next.empty() &&
        escapable.find(next.front()) != std::string_view::npos) {
      rest_.remove_prefix(1);
      ReadLiteral();
    } else if (rest_.starts_with("$$")) {
      ReadLiteral();
      ReadLiteral();
    } else if (rest_.starts_with("${")) {
      has_references_ = true;
      value_ += "${";
      rest_.remove_prefix(2);
    } else if (const std::size_t name = rest_.front() == '$' ? VariableNameLength(next) : 0) {
      // The braces end the name where a closing quote did.
      has_references_ = true;
      value_ += fmt::format("${{{}}}", next.substr(0, name));
      rest_.remove_prefix(1 + name);
    } else {
      ReadLiteral();
    }
  }

  void ReadLiteral() {
    value_.append(rest_.front() == '$' ? 2 : 1, rest_.front());
    rest_.remove_prefix(1);
  }

  SourceText source_;
  std::string_view start_;
  std::string_view rest_;
  std::string value_;
  bool has_references_ = false;
};

v1::Variable ParseAssignment(const SourceText& source, std::string_view line) {
  constexpr std::string_view kExport = "export";
  if (line.starts_with(kExport) && SpaceAt(line.substr(kExport.size())) > 0) {
    line.remove_prefix(kExport.size());
    SkipSpace(line);
  }
  const std::string_view name = line.substr(0, VariableNameLength(line));
  line.remove_prefix(name.size());
  SkipSpace(line);
  if (name.empty() || !line.starts_with('=')) {
    source.FailHidingRest(line, "expected NAME=VALUE, with letters, digits and _ in the name");
  }
  line.remove_prefix(1);

  v1::Variable variable;
  variable.set_name(name);
  if (IsLineEnd(line)) return variable;
  SkipSpace(line);
  if (line.starts_with("\xE2\x80\x9C") || line.starts_with("\xE2\x80\x98")) {
    source.FailHidingRest(line, "the value starts with a curly quote; use \" or '");
  }
  ValueReader reader(source, line);
  const std::string pattern = reader.Read();
  try {
    const std::string plain = ExpandVariables(pattern, {});
    variable.set_expand(reader.HasReferences());
    variable.set_value(variable.expand() ? pattern : plain);
  } catch (const UsageError& error) {
    source.FailHidingRest(line, fmt::format("cannot set {}: {}", Quoted(name), error.what()));
  }
  return variable;
}

void ApplyVariable(const v1::Variable& variable, Environment& environment) {
  try {
    std::string value =
        variable.expand() ? ExpandVariables(variable.value(), environment) : variable.value();
    CheckVariableSize(variable.name().size() + value.size() + sizeof "=");
    environment.insert_or_assign(variable.name(), std::move(value));
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("cannot set {}: {}", Quoted(variable.name()), error.what()));
  }
}

}  // namespace

std::vector<v1::Variable> ParseEnvFile(std::string_view bytes, std::string_view file_name) {
  const std::string text = DecodeText(bytes, file_name);
  const SourceText source = SourceText::File(file_name, text);
  std::vector<v1::Variable> variables;
  for (std::string_view rest = text; !rest.empty();) {
    std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    SkipSpace(line);
    if (line.empty() || line.front() == '#') continue;
    if (variables.size() == kMaxVariables) {
      source.FailHidingRest(line,
                            fmt::format("this is past the limit of {} variables", kMaxVariables));
    }
    variables.push_back(ParseAssignment(source, line));
  }
  return variables;
}

void ApplyVariables(const v1::NodeSetup& setup, Environment& environment) {
  std::size_t total = 0;
  for (const v1::Variable& variable : setup.variables()) {
    ApplyVariable(variable, environment);
    total += environment.at(variable.name()).size();
    if (total > kMaxFileBytes) {
      throw UsageError(fmt::format("cannot set {}: the values so far expand to more than {} MiB",
                                   Quoted(variable.name()), kMaxFileBytes >> 20U));
    }
  }
}

}  // namespace dslaunch
