#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// Hides what looks secret in all that the launcher prints or stores. The ranks get the real values.

namespace dslaunch {

inline constexpr std::string_view kRedacted = "<redacted>";

/// For a variable, flag or key: HF_TOKEN_READ and --api-key are, --tokenizer and MAX_TOKENS are
/// not.
[[nodiscard]] bool IsSecretName(std::string_view name);

// From now on this process hides these secrets wherever they turn up, even without their names.
// Call them before any thread starts.
void RememberSecrets(std::span<const std::string> command);
void RememberSecret(std::string_view name, std::string_view value);

/// Where they begin and end in `text`, ascending. They may overlap.
[[nodiscard]] std::vector<std::pair<std::size_t, std::size_t>> FindRememberedSecrets(
    std::string_view text);

/// For sentences and tracebacks. Hides remembered secrets, passwords in URLs, well-known kinds of
/// token, and the values in `NAME=value`, `--name value` and `"name": "value"` of a secret name.
[[nodiscard]] std::string Redact(std::string_view text);

// Neither of these is prose, so `name=value` and `name: value` count too.
[[nodiscard]] std::string RedactVariable(std::string_view name, std::string_view value);
[[nodiscard]] std::vector<std::string> RedactCommand(std::span<const std::string> words);

}  // namespace dslaunch
