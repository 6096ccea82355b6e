#include "launcher/model/placement/env_file.h"

#include <fmt/format.h>

#include <algorithm>

#include "launcher/base/errors.h"
#include "launcher/base/text.h"
#include "launcher/model/placement/expansion.h"
#include "launcher/model/placement/limits.h"
#include "launcher/model/placement/source.h"
#include "launcher/model/placement/text_file.h"

// Values may be secrets, so no message shows one.

namespace dslaunch {
namespace {

constexpr std::string_view kTwoVariables =
    "the value runs into another variable; put each on its own line, or quote the value";

void SkipSpace(std::string_view& text) {
  while (const std::size_t space = SpaceAt(text)) text.remove_prefix(space);
}

/// Whether only blanks, or blanks and a comment, are left of a line.
bool IsLineEnd(std::string_view text) {
  const std::size_t size = text.size();
  SkipSpace(text);
  return text.empty() || (text.size() < size && text.front() == '#');
}

bool StartsWithOneOf(std::string_view text, std::string_view characters) {
  return !text.empty() && characters.find(text.front()) != kNowhere;
}

/// Removes the "export " that `text` may start with.
bool TakeExport(std::string_view& text) {
  constexpr std::string_view kExport = "export";
  if (!text.starts_with(kExport) || SpaceAt(text.substr(kExport.size())) == 0) return false;
  text.remove_prefix(kExport.size());
  SkipSpace(text);
  return true;
}

/// Unless `any_case`, a lower-case name, as in "--opt a=1", is taken for a part of the value.
bool StartsAssignment(std::string_view text, bool any_case) {
  SkipSpace(text);
  if (TakeExport(text)) return true;
  const std::string_view name = text.substr(0, VariableNameLength(text));
  return !name.empty() && text.substr(name.size()).starts_with('=') &&
         (any_case || !HasLowerCase(name));
}

/// Turns a value as written, with its quotes and escapes, into the input of ExpandVariables.
class ValueReader {
 public:
  // Only a value that was written for a shell follows a shell's rules, so JSON needs no escaping.
  ValueReader(const SourceText& source, std::string_view text, bool is_exported, bool any_case)
      : source_(source),
        start_(text),
        rest_(text),
        any_case_(any_case),
        is_for_shell_(StartsWithOneOf(text, "\"'$") ||
                      (is_exported && !StartsWithOneOf(text, "{["))) {}

  std::string Read() {
    while (!IsLineEnd(rest_)) {
      const std::string_view next = rest_.substr(1);
      if (is_for_shell_ && rest_.front() == ';') {
        if (IsLineEnd(next)) break;
        RefuseSecondAssignment(next);
      }
      if (rest_.front() == '\\' && IsLineEnd(next)) {
        Refuse("goes on after a \\; write it on one line");
      } else if (is_for_shell_ && StartsWithOneOf(rest_, "\"'")) {
        ReadQuoted();
      } else if (SpaceAt(rest_) > 0) {
        const std::string_view blanks = rest_;
        SkipSpace(rest_);
        RefuseSecondAssignment(rest_);
        value_ += blanks.substr(0, blanks.size() - rest_.size());
      } else if (IsAtHomeFolder()) {
        has_references_ = true;
        value_ += "${HOME:-~}";
        rest_ = next;
      } else {
        ReadOne(is_for_shell_ ? R"($"'\`)" : "$");
      }
    }
    return std::move(value_);
  }

  [[nodiscard]] bool HasCommand() const { return has_command_; }
  [[nodiscard]] bool HasReferences() const { return has_references_; }

 private:
  [[noreturn]] void Refuse(std::string_view problem) const {
    source_.FailHidingRest(start_, fmt::format("the value {}", problem));
  }

  void RefuseSecondAssignment(std::string_view text) const {
    if (StartsAssignment(text, any_case_)) source_.FailHidingRest(start_, kTwoVariables);
  }

  /// As in ~/data:~/more.
  [[nodiscard]] bool IsAtHomeFolder() const {
    const bool starts_path = rest_.size() == start_.size() || value_.ends_with(':');
    return starts_path && rest_.starts_with('~') &&
           (IsLineEnd(rest_.substr(1)) || StartsWithOneOf(rest_.substr(1), "/:"));
  }

  void ReadQuoted() {
    const char quote = rest_.front();
    rest_.remove_prefix(1);
    while (!rest_.starts_with(quote)) {
      if (rest_.empty()) Refuse(fmt::format("has a {} that is never closed", quote));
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
    } else if (rest_.starts_with("$(") || (rest_.front() == '`' && next.find('`') != kNowhere)) {
      has_command_ = true;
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
  bool any_case_;
  bool is_for_shell_;
  bool has_command_ = false;
  std::string value_;
  bool has_references_ = false;
};

v1::Variable ParseAssignment(const SourceText& source, std::string_view line,
                             const IsOverruled& is_overruled) {
  const bool is_exported = TakeExport(line);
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
  const bool any_case = is_exported || HasLowerCase(name);
  // In "A= B=1" the blank ends an empty value.
  if (SpaceAt(line) > 0 && StartsAssignment(line, any_case))
    source.FailHidingRest(line, kTwoVariables);
  SkipSpace(line);
  if (line.starts_with("\xE2\x80\x9C") || line.starts_with("\xE2\x80\x98")) {
    source.FailHidingRest(line, "the value starts with a curly quote; use \" or '");
  }
  ValueReader reader(source, line, is_exported, any_case);
  const std::string pattern = reader.Read();
  std::string problem;
  try {
    const std::string plain = ExpandVariables(pattern, {});
    variable.set_expand(reader.HasReferences());
    variable.set_value(variable.expand() ? pattern : plain);
  } catch (const UsageError& error) {
    problem = fmt::format("cannot set {}: {}", Quoted(name), error.what());
  }
  if (reader.HasCommand()) {
    problem =
        "the value holds a command, and none is run; export the variable in a "
        "--venv_script, or keep the text with single quotes";
  }
  if (problem.empty()) return variable;
  const bool extends = pattern.find("${" + variable.name()) != kNowhere;
  if (!is_overruled || !is_overruled(variable.name(), extends))
    source.FailHidingRest(line, problem);
  variable.set_expand(false);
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

std::vector<v1::Variable> ParseEnvFile(std::string_view bytes, std::string_view file_name,
                                       const IsOverruled& is_overruled) {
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
    variables.push_back(ParseAssignment(source, line, is_overruled));
  }
  return variables;
}

bool ExtendsItself(const v1::Variable& variable) {
  const std::string mark(1, '\0');  // No file holds it.
  return variable.expand() &&
         ExpandVariables(variable.value(), {{variable.name(), mark}}).find(mark) != kNowhere;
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
