#include "launcher/base/redaction.h"

#include <algorithm>
#include <array>
#include <boost/algorithm/string/replace.hpp>
#include <cctype>
#include <cstdint>
#include <cstring>
#include <functional>
#include <map>

#include "launcher/base/text.h"

#include <absl/strings/ascii.h>

namespace dslaunch {
namespace {

using Words = std::span<const std::string_view>;

constexpr auto kSecretAnywhere = std::to_array<std::string_view>(
    {"secret", "password", "passwd", "passphrase", "credential", "webhook"});
constexpr auto kSecretEndings = std::to_array<std::string_view>(
    {"token", "apikey", "accesskey", "privatekey", "authorization", "-key", "-key-id", "-api-keys",
     "-pass", "-pwd", "-auth", "-pat", "-sig", "-signature", "-cookie", "-connection-string"});
/// These also count before a word that tells one secret from another, as in HF_TOKEN_READ...
constexpr auto kSecretWords =
    std::to_array<std::string_view>({"-token-", "-key-", "-apikey-", "-pat-", "-pwd-"});
/// ...but not before one that makes the name a setting's.
constexpr auto kSettingEndings = std::to_array<std::string_view>(
    {"-file",  "-path", "-dir",    "-url",   "-name",  "-type",  "-mode",   "-id",
     "-ids",   "-len",  "-length", "-size",  "-count", "-limit", "-budget", "-dim",
     "-index", "-loss", "-weight", "-ratio", "-prob",  "-ttl",   "-timeout"});
constexpr auto kTokenPrefixes =
    std::to_array<std::string_view>({"hf_", "sk-", "ghp_", "gho_", "ghs_", "github_pat_", "glpat-",
                                     "xoxb-", "xoxp-", "AKIA", "ASIA", "AIza", "eyJ", "wandb_v1_"});

/// Unlike "key" and "token", these mean nothing else in a sentence or in source code.
constexpr auto kPlainlySecret = std::to_array<std::string_view>(
    {"secret", "passw", "passphrase", "apikey", "api-key", "access-key", "authorization"});

/// Whether it has `least` letters and digits mixed, or more letters in a row than a word has.
bool HasRandomRun(std::string_view text, std::size_t least) {
  constexpr std::size_t kLongestWord = 15;
  while (!text.empty()) {
    const std::string_view run(text.begin(), std::ranges::find_if_not(text, absl::ascii_isalnum));
    const auto digits = static_cast<std::size_t>(std::ranges::count_if(run, absl::ascii_isdigit));
    if (digits < run.size() && run.size() >= (digits > 0 ? least : kLongestWord + 1)) return true;
    text.remove_prefix(std::min(run.size() + 1, text.size()));
  }
  return false;
}

/// Not a number, a plain word or a path, all of which stand in innocent text too.
bool LooksRandom(std::string_view value) {
  constexpr std::size_t kShortestRun = 7;
  constexpr std::size_t kShortestBase64 = 32;
  const bool may_be_base64 =
      value.size() >= kShortestBase64 && value.find_first_of("._-") == std::string_view::npos;
  const bool is_path = value.starts_with("./") || value.starts_with("~/") ||
                       (value.starts_with('/') && !may_be_base64);
  return !is_path && HasRandomRun(value, kShortestRun);
}

/// For what merely follows a secret's name, as the program does in `--env HF_TOKEN worker_cifar10`.
bool IsSurelyRandom(std::string_view value) {
  constexpr std::size_t kShortestRun = 12;
  return value.find_first_of("./") == std::string_view::npos && HasRandomRun(value, kShortestRun);
}

/// Each text and what stands for it, in descending order: before any text that it starts with.
std::map<std::string, std::string, std::greater<>>& Remembered() {
  static std::map<std::string, std::string, std::greater<>> texts;
  return texts;
}

/// A secret that could be innocent text is known only after its `lead`, such as "--password ".
void Remember(std::string_view lead, std::string_view secret) {
  const bool stands_alone = LooksRandom(secret);
  if (!stands_alone && (lead.empty() || secret.empty() || kRedacted.starts_with(secret))) return;
  const std::string kept(stands_alone ? "" : lead);
  const std::string text = kept + std::string(secret);
  // The second is as ShellQuote spells it.
  for (const std::string& spelling : {text, boost::replace_all_copy(text, "'", R"('\'')")}) {
    Remembered()[spelling] = kept + std::string(kRedacted);
  }
}

std::string WithoutRemembered(std::string text) {
  for (const auto& [secret, shown] : Remembered()) boost::replace_all(text, secret, shown);
  return text;
}

/// "-hf-token" for HF_TOKEN_2 and for --hf-token.
std::string Normalized(std::string_view name) {
  std::string text = "-";
  for (const unsigned char c : name.substr(std::min(name.find_first_not_of('-'), name.size()))) {
    text += c == '_' || c == '.' ? '-' : static_cast<char>(std::tolower(c));
  }
  text.erase(text.find_last_not_of("-0123456789") + 1);
  return text;
}

bool Holds(std::string_view text, Words parts) {
  return std::ranges::any_of(
      parts, [&](std::string_view part) { return text.find(part) != std::string_view::npos; });
}

bool IsNameLetter(char c) {
  return absl::ascii_isalnum(static_cast<unsigned char>(c)) || c == '_' || c == '-' || c == '.';
}

/// A known prefix, then a long run without the separators that a mere name would have.
bool IsToken(std::string_view word) {
  constexpr std::size_t kShortestRun = 16;
  const auto has_prefix = [&](std::string_view prefix) { return word.starts_with(prefix); };
  if (std::ranges::none_of(kTokenPrefixes, has_prefix)) return false;
  std::size_t run = 0;
  for (const char c : word) {
    run = absl::ascii_isalnum(static_cast<unsigned char>(c)) ? run + 1 : 0;
    if (run == kShortestRun) return true;
  }
  return false;
}

/// A part of the text that follows a word.
struct Span {
  std::size_t begin = 0;
  std::size_t end = 0;
};

enum class TextKind : std::uint8_t { kProse, kSetting };

bool StartsWithQuote(std::string_view text) {
  return text.starts_with('"') || text.starts_with('\'');
}

/// The value in `=value`, `: value`, `": "value"` or ` value`. Empty if `rest` starts with none.
Span AssignedValue(std::string_view rest, TextKind kind) {
  const std::size_t sign = StartsWithQuote(rest) ? 1 : 0;
  const bool is_next_word = rest.starts_with(' ') && !rest.starts_with(" --");
  if (!is_next_word && (sign >= rest.size() || (rest[sign] != '=' && rest[sign] != ':'))) return {};
  std::size_t begin = rest.find_first_not_of(' ', sign + 1);
  if (begin == std::string_view::npos) return {};
  if (StartsWithQuote(rest.substr(begin))) {
    std::size_t end = begin + 1;
    while (end < rest.size() && rest[end] != rest[begin] && rest[end] != '\n') {
      end += rest[end] == '\\' ? 2 : 1;
    }
    return {begin + 1, std::min(end, rest.size())};
  }
  for (const std::string_view scheme : {"Bearer ", "Basic "}) {
    if (rest.substr(begin).starts_with(scheme)) begin += scheme.size();
  }
  // A header's value may have spaces in it.
  const char* ends = rest[sign] == ':' ? ",}\n" : "&; \n";
  if (kind == TextKind::kProse) ends = "&; \n\"'";
  return {begin, std::min(rest.find_first_of(ends, begin), rest.size())};
}

/// Whether `value`, a part of the `rest` after a secret's name, is that secret. In prose it may be
/// the next word of a sentence, or source code such as key="input_ids".
bool IsMeantAsSecret(char before, std::string_view name, std::string_view rest, Span value,
                     TextKind kind) {
  const std::string_view lead = rest.substr(0, value.begin);
  const std::string_view text = rest.substr(value.begin, value.end - value.begin);
  const bool is_flag = name.starts_with('-');
  if (lead.starts_with(' ') && !is_flag) return IsSurelyRandom(text);
  if (kind == TextKind::kSetting || LooksRandom(text)) return true;
  if (lead.starts_with(' ')) return false;
  const bool is_plain = Holds(Normalized(name), kPlainlySecret);
  if (lead.starts_with('=')) {
    return is_plain || is_flag || before == '?' || before == '&' ||
           (!HasLowerCase(name) && name != "KEY");
  }
  const bool ends_line = value.end == rest.size() || rest[value.end] == '\n';
  return is_plain && (ends_line || lead.find_first_not_of(": ") != std::string_view::npos);
}

/// The user and password in `://user:password@host`.
Span UrlCredentials(std::string_view rest) {
  if (!rest.starts_with("://")) return {};
  const std::size_t at = rest.substr(0, rest.find_first_of("/ \n", 3)).rfind('@');
  return at == std::string_view::npos ? Span{} : Span{3, at};
}

/// Is told of each value that was hidden for its name or its place, and of what led up to it.
using OnSecret = void (*)(std::string_view lead, std::string_view secret);

void Forget(std::string_view /*lead*/, std::string_view /*secret*/) {}

std::string HideByForm(std::string_view text, TextKind kind, OnSecret on_secret) {
  std::string shown;
  while (!text.empty()) {
    // A colour's code must not become the start of a word.
    if (text.starts_with("\x1b[")) {
      const std::string_view code =
          text.substr(0, std::min(text.find_first_not_of("0123456789;", 2), text.size()) + 1);
      shown += code;
      text.remove_prefix(code.size());
      continue;
    }
    const auto length = std::ranges::find_if_not(text, IsNameLetter) - text.begin();
    const std::string_view word = text.substr(0, std::max<std::size_t>(length, 1));
    const char before = shown.empty() ? ' ' : shown.back();
    text.remove_prefix(word.size());
    shown += IsToken(word) ? kRedacted : word;
    if (length == 0) continue;
    Span secret = UrlCredentials(text);
    if (const std::string_view login = text.substr(0, secret.end); !login.empty()) {
      // Alone, the user's name is no secret.
      const std::size_t colon = login.find(':', secret.begin);
      if (colon != std::string_view::npos) on_secret("", login.substr(colon + 1));
    } else if (word == "Bearer" || IsSecretName(word)) {
      secret = AssignedValue(text, kind);
      if (!IsMeantAsSecret(before, word, text, secret, kind)) continue;
      on_secret(std::string(word).append(text.substr(0, secret.begin)),
                text.substr(secret.begin, secret.end - secret.begin));
    }
    if (secret.end > secret.begin) {
      shown.append(text.substr(0, secret.begin)).append(kRedacted);
      text.remove_prefix(secret.end);
    }
  }
  return shown;
}

std::string HideVariable(std::string_view name, std::string_view value, OnSecret on_secret,
                         std::string_view lead = "") {
  if (value.empty() || !IsSecretName(name)) return HideByForm(value, TextKind::kSetting, on_secret);
  on_secret(lead, value);
  return std::string(kRedacted);
}

std::vector<std::string> HideInCommand(std::span<const std::string> words, OnSecret on_secret) {
  std::vector<std::string> shown;
  std::string_view awaiting;  // A secret's name that has had no value yet.
  for (const std::string_view word : words) {
    const std::string_view name = word.substr(0, word.find('='));
    const bool is_secret = std::ranges::all_of(name, IsNameLetter) && IsSecretName(name);
    const bool is_flag_value = awaiting.starts_with('-') && !word.starts_with("--");
    if (is_flag_value || (!awaiting.empty() && IsSurelyRandom(word))) {
      shown.push_back(HideVariable(awaiting, word, on_secret));
    } else if (is_secret && name != word) {
      const std::string_view lead = word.substr(0, name.size() + 1);
      shown.push_back(HideByForm(name, TextKind::kSetting, on_secret) + "=" +
                      HideVariable(name, word.substr(lead.size()), on_secret, lead));
    } else {
      shown.push_back(HideByForm(word, TextKind::kSetting, on_secret));
    }
    const std::size_t bare_size = name.size() + (name.starts_with('-') ? 0 : 1);
    awaiting = is_secret && word.size() <= bare_size ? name : "";
  }
  return shown;
}

}  // namespace

bool IsSecretName(std::string_view name) {
  if (name == "PWD") return false;
  const std::string text = Normalized(name);
  const auto ends = [&](Words parts) {
    return std::ranges::any_of(parts, [&](auto part) { return text.ends_with(part); });
  };
  if (Holds(text, kSecretAnywhere) || ends(kSecretEndings)) return true;
  // A flag that starts with such a word, as --token-dropout does, is a model's.
  const std::size_t start = HasLowerCase(name) && !text.empty() ? 1 : 0;
  return Holds(std::string_view(text).substr(start), kSecretWords) && !ends(kSettingEndings);
}

void RememberSecrets(std::span<const std::string> command) { HideInCommand(command, Remember); }

void RememberSecret(std::string_view name, std::string_view value) {
  HideVariable(name, value, Remember);
}

std::vector<std::pair<std::size_t, std::size_t>> FindRememberedSecrets(std::string_view text) {
  std::vector<std::pair<std::size_t, std::size_t>> places;
  for (const auto& [secret, shown] : Remembered()) {
    std::string_view rest = text;
    // Floods pass through here, and string_view's search is far slower.
    while (const void* found = ::memmem(rest.data(), rest.size(), secret.data(), secret.size())) {
      const auto begin = static_cast<std::size_t>(static_cast<const char*>(found) - text.data());
      places.emplace_back(begin + shown.size() - kRedacted.size(), begin + secret.size());
      rest = text.substr(begin + secret.size());
    }
  }
  std::ranges::sort(places);
  return places;
}

std::string Redact(std::string_view text) {
  return HideByForm(WithoutRemembered(std::string(text)), TextKind::kProse, Forget);
}

std::string RedactVariable(std::string_view name, std::string_view value) {
  return WithoutRemembered(HideVariable(name, value, Forget));
}

std::vector<std::string> RedactCommand(std::span<const std::string> words) {
  std::vector<std::string> shown = HideInCommand(words, Forget);
  for (std::string& word : shown) word = WithoutRemembered(std::move(word));
  return shown;
}

}  // namespace dslaunch
