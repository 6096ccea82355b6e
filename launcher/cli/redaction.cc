#include "launcher/cli/redaction.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "launcher/cli/values.h"

namespace dslaunch {
namespace {

constexpr auto kSecretAnywhere =
    std::to_array<std::string_view>({"secret", "password", "passwd", "passphrase", "credential"});
constexpr auto kSecretEndings = std::to_array<std::string_view>(
    {"token", "apikey", "accesskey", "privatekey", "authorization", "-key", "-key-id", "-pass",
     "-pwd", "-auth", "-pat", "-sig", "-signature", "-cookie", "-connection-string"});
constexpr auto kTokenPrefixes =
    std::to_array<std::string_view>({"hf_", "sk-", "ghp_", "gho_", "ghs_", "github_pat_", "glpat-",
                                     "xoxb-", "xoxp-", "AKIA", "ASIA", "AIza", "eyJ", "wandb_v1_"});

bool IsNameLetter(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '-' || c == '.';
}

/// A known prefix, then a long run without the separators that a mere name would have.
bool IsToken(std::string_view word) {
  constexpr std::size_t kShortestRun = 16;
  const auto has_prefix = [&](std::string_view prefix) { return word.starts_with(prefix); };
  if (std::ranges::none_of(kTokenPrefixes, has_prefix)) return false;
  std::size_t run = 0;
  for (const char c : word) {
    run = std::isalnum(static_cast<unsigned char>(c)) != 0 ? run + 1 : 0;
    if (run == kShortestRun) return true;
  }
  return false;
}

/// A part of the text that follows a word.
struct Span {
  std::size_t begin = 0;
  std::size_t end = 0;
};

/// The value in `=value`, `: value` or `": "value"`, or after a flag, in ` value`. Empty if `rest`
/// starts with none of these.
Span AssignedValue(std::string_view rest, bool after_flag) {
  const std::size_t sign = rest.starts_with('"') || rest.starts_with('\'') ? 1 : 0;
  const bool is_next_word = after_flag && rest.starts_with(' ') && !rest.starts_with(" --");
  if (!is_next_word && (sign >= rest.size() || (rest[sign] != '=' && rest[sign] != ':'))) return {};
  const std::size_t begin = rest.find_first_not_of(' ', sign + 1);
  if (begin == std::string_view::npos) return {};
  const char quote = rest[begin];
  if (quote != '"' && quote != '\'') {
    // A header's value has spaces in it: "Authorization: Bearer x".
    const char* ends = rest[sign] == ':' ? ",}\n" : "&; \n";
    return {begin, std::min(rest.find_first_of(ends, begin), rest.size())};
  }
  std::size_t end = begin + 1;
  while (end < rest.size() && rest[end] != quote) end += rest[end] == '\\' ? 2 : 1;
  return {begin + 1, std::min(end, rest.size())};
}

/// The user and password in `://user:password@host`.
Span UrlCredentials(std::string_view rest) {
  if (!rest.starts_with("://")) return {};
  const std::size_t at = rest.substr(0, rest.find_first_of("/ ", 3)).rfind('@');
  return at == std::string_view::npos ? Span{} : Span{3, at};
}

}  // namespace

bool IsSecretName(std::string_view name) {
  std::string text = "-" + LowerCase(name);
  std::ranges::replace_if(text, [](char c) { return c == '_' || c == '.'; }, '-');
  const auto holds = [&](std::string_view part) { return text.find(part) != std::string::npos; };
  const auto ends = [&](std::string_view part) { return text.ends_with(part); };
  return std::ranges::any_of(kSecretAnywhere, holds) || std::ranges::any_of(kSecretEndings, ends);
}

std::string RedactText(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto length = std::ranges::find_if_not(text, IsNameLetter) - text.begin();
    const std::string_view word = text.substr(0, std::max<std::size_t>(length, 1));
    text.remove_prefix(word.size());
    shown += IsToken(word) ? kRedacted : word;
    const Span secret =
        IsSecretName(word) ? AssignedValue(text, word.starts_with('-')) : UrlCredentials(text);
    if (secret.end > secret.begin) {
      shown.append(text.substr(0, secret.begin)).append(kRedacted);
      text.remove_prefix(secret.end);
    }
  }
  return shown;
}

std::string RedactVariable(std::string_view name, std::string_view value) {
  return IsSecretName(name) && !value.empty() ? std::string(kRedacted) : RedactText(value);
}

std::vector<std::string> RedactCommand(std::span<const std::string> words) {
  std::vector<std::string> shown;
  bool follows_secret_flag = false;
  for (const std::string_view word : words) {
    const std::string_view name = word.substr(0, word.find('='));
    const bool is_secret = std::ranges::all_of(name, IsNameLetter) && IsSecretName(name);
    if (follows_secret_flag && !word.starts_with("--")) {
      shown.emplace_back(kRedacted);
    } else if (is_secret && name != word) {
      shown.push_back(RedactText(name) + "=" + std::string(kRedacted));
    } else {
      shown.push_back(RedactText(word));
    }
    follows_secret_flag = is_secret && name == word && word.starts_with('-');
  }
  return shown;
}

}  // namespace dslaunch
