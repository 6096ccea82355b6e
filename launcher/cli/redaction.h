#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

// Hides what looks secret in text that is printed or stored. The ranks get the real values.

namespace dslaunch {

inline constexpr std::string_view kRedacted = "<redacted>";

/// For a variable, flag or key: HF_TOKEN and --api-key are, --tokenizer and MAX_TOKENS are not.
[[nodiscard]] bool IsSecretName(std::string_view name);

/// Hides passwords in URLs, well-known kinds of token, and the values in `name=value` and
/// `"name": "value"` where the name is secret.
[[nodiscard]] std::string RedactText(std::string_view text);

[[nodiscard]] std::string RedactVariable(std::string_view name, std::string_view value);

/// Also hides the word after a flag with a secret name.
[[nodiscard]] std::vector<std::string> RedactCommand(std::span<const std::string> words);

}  // namespace dslaunch
