#include "launcher/command/flags/job_file.h"

#define TOML_ENABLE_FORMATTERS 0
#define TOML_MAX_NESTED_VALUES 8

#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <re2/re2.h>
#include <toml++/toml.h>

#include <algorithm>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "launcher/base/errors.h"
#include "launcher/base/redaction.h"
#include "launcher/base/system.h"
#include "launcher/base/text.h"
#include "launcher/command/flags/flag_lookup.h"
#include "launcher/command/flags/user_file.h"
#include "launcher/model/placement/text_file.h"

namespace dslaunch {
namespace {

constexpr std::int64_t kJobFileSchema = 1;
constexpr std::size_t kMaxJobFileBytes = std::size_t{1} << 20U;
/// The library recurses over a.b.c..., and limits only arrays and braces.
constexpr std::ptrdiff_t kMostDotsInALine = 1000;

class JobFileReader {
 public:
  explicit JobFileReader(std::string_view file_name) : file_name_(file_name) {}

  Preset Read(const toml::table& table) && {
    if (const toml::node* schema = table.get("schema");
        schema != nullptr && schema->value_exact<std::int64_t>() != kJobFileSchema) {
      Fail(*schema, "this version of dslaunch reads only schema = 1");
    }
    for (const auto& [key, node] : table) {
      if (key == "command") {
        ReadCommand(node);
      } else if (key == "env" && node.is_table()) {
        ReadEnvTable(*node.as_table());
      } else if (key != "schema") {
        ReadFlag(key.str(), node);
      }
    }
    return std::move(preset_);
  }

 private:
  [[noreturn]] void Fail(const toml::node& node, std::string_view message) const {
    throw UsageError(fmt::format("{}:{}: {}", file_name_, node.source().begin.line, message));
  }

  [[nodiscard]] std::string TextOf(std::string_view key, const toml::node& node) const {
    if (const auto text = node.value_exact<std::string>()) {
      if (text->find('\0') != std::string::npos) Fail(node, "a value cannot hold a zero byte");
      return *text;
    }
    if (const auto number = node.value_exact<std::int64_t>()) return std::to_string(*number);
    if (const auto truth = node.value_exact<bool>()) return *truth ? "true" : "false";
    if (node.is_floating_point()) {  // 3.10 or 1e5 would not arrive as it is written.
      Fail(node,
           fmt::format("put the number for {} in quotes, to keep it as written", Quoted(key)));
    }
    Fail(node, fmt::format("{} takes a number, or text in quotes", Quoted(key)));
  }

  [[nodiscard]] std::string ValueOf(const Flag& flag, const toml::node& node) const {
    if (flag.value == "TIME") {
      if (const auto seconds = node.value_exact<double>()) return fmt::format("{:f}", *seconds);
      if (const auto time = node.value_exact<toml::time>()) {
        return fmt::format("{:02}:{:02}:{:02}", time->hour, time->minute, time->second);
      }
    }
    if (const toml::array* list = node.as_array();
        list != nullptr && flag.value.ends_with(",...")) {
      std::vector<std::string> items;
      for (const toml::node& item : *list) items.push_back(TextOf(flag.name, item));
      return fmt::format("{}", fmt::join(items, ","));
    }
    if (node.is_boolean()) Fail(node, fmt::format("{} takes {}", flag.name, flag.value));
    std::string text = TextOf(flag.name, node);
    if (!flag.TakesPath() || (text != "~" && !text.starts_with("~/"))) return text;
    return Lookup(CurrentEnvironment(), "HOME").value_or(AccountHome()) + text.substr(1);
  }

  /// As a shell splits it. What a shell would go on to do is refused.
  [[nodiscard]] std::vector<std::string> SplitCommand(const toml::node& node) const {
    std::string text = absl::StrReplaceAll(TextOf("command", node), {{"\\\n", ""}});
    const std::string source = fmt::format("{}:{}: command", file_name_, node.source().begin.line);
    std::vector<std::string> words = ParseWords({source, text});
    RE2::GlobalReplace(&text, R"('[^']*'|"(?:[^"\\]|\\.)*"|\\.)", "x");
    if (std::string sign; RE2::PartialMatch(text, R"(([|&;<>$`]|(?:^|\s)[#~]))", &sign)) {
      Fail(node,
           fmt::format("command has {}, and no shell will read it; quote it, or use sh -c '...'",
                       Quoted(Trim(sign))));
    }
    return words;
  }

  void Add(const Flag& flag, const toml::node& node, std::string text) {
    const std::string source =
        fmt::format("{} ({}:{})", Spelling(flag), file_name_, node.source().begin.line);
    preset_.flags.emplace_back(&flag, Setting{source, std::move(text)});
  }

  void ReadCommand(const toml::node& node) {
    if (const toml::array* words = node.as_array()) {
      for (const toml::node& word : *words) preset_.command.push_back(TextOf("command", word));
    } else {
      preset_.command = SplitCommand(node);
    }
    RememberSecrets(preset_.command);
  }

  void ReadEnvTable(const toml::table& table) {
    for (const auto& [name, node] : table) {
      if (name == "command")
        Fail(node, "command is under [env] here; move [env] to the file's end");
      if (!HasLowerCase(name.str()) || FindFlag(name.str(), FlagScope::kJob) == nullptr) {
        Add(*FindFlag("env", FlagScope::kJob), node,
            fmt::format("{}={}", name.str(), TextOf(name.str(), node)));
      } else {
        Fail(node, fmt::format("the flag {} is under [env] here; move [env] to the file's end",
                               name.str()));
      }
    }
  }

  void ReadFlag(std::string_view key, const toml::node& node) {
    const std::string_view name = key.substr(std::min(key.find_first_not_of('-'), key.size()));
    const Flag* flag = FindFlag(name, FlagScope::kJob);
    if (flag == nullptr) {
      const Flag* meant = SuggestFlag(name, FlagScope::kJob);
      Fail(node, fmt::format("unknown key {}; {}", Quoted(key),
                             meant != nullptr ? fmt::format("did you mean {}?", meant->name)
                                              : "the keys are command, env and those of --help"));
    }
    for (const std::string_view own : {"job-file", "without", "help", "version"}) {
      if (flag->name == own) Fail(node, fmt::format("{} is only for the command line", own));
    }
    if (!flag->repeats && !seen_.insert(flag).second) {
      Fail(node, fmt::format("{} is given twice, in two spellings", flag->name));
    }
    if (flag->IsSwitch()) {
      if (!node.is_boolean()) Fail(node, fmt::format("{} takes true or false", flag->name));
      if (node.value_or(false)) Add(*flag, node, "");
    } else if (const toml::array* values = node.as_array(); values != nullptr && flag->repeats) {
      for (const toml::node& value : *values) Add(*flag, value, ValueOf(*flag, value));
    } else {
      Add(*flag, node, ValueOf(*flag, node));
    }
  }

  std::string_view file_name_;
  std::set<const Flag*> seen_;
  Preset preset_;
};

}  // namespace

Preset ParseJobFile(std::string_view bytes, std::string_view file_name) {
  if (bytes.size() > kMaxJobFileBytes) {
    throw UsageError(fmt::format("{}: the file is larger than the limit of 1 MiB", file_name));
  }
  const std::string text = DecodeText(bytes, file_name);
  for (const std::string_view line : Split(text, '\n')) {
    if (std::ranges::count(line, '.') <= kMostDotsInALine) continue;
    throw UsageError(fmt::format("{}:{}: the line has more than {} dots; break it up", file_name,
                                 SourceText::File(file_name, text).LineOf(line), kMostDotsInALine));
  }
  try {
    return JobFileReader(file_name).Read(toml::parse(text));
  } catch (const toml::parse_error& error) {
    throw UsageError(fmt::format(
        "{}:{}:{}: {}; a job file is TOML, with lines like hostfile = \"hosts\"", file_name,
        error.source().begin.line, error.source().begin.column, error.description()));
  }
}

Preset ReadJobFile(const std::filesystem::path& path) {
  return ParseJobFile(ReadUserFile(path, "job file"), path.native());
}

}  // namespace dslaunch
