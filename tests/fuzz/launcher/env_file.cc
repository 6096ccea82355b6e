// The input is a .deepspeed_env.

#include "launcher/model/placement/env_file.h"

#include "launcher/base/text.h"
#include "launcher/model/placement/expansion.h"
#include "tests/fuzz/launcher/checks.h"

namespace dslaunch::fuzz {
namespace {

/// The message's second line quotes the file, with "?" for a blank that is not ASCII.
void CheckNoValueIsShown(std::string_view message) {
  TakeUntil(message, '\n');
  std::string_view quoted = TakeUntil(message, '\n');
  TakeUntil(quoted, '=');
  Require(quoted.find_first_not_of(" ?.") == std::string_view::npos, "an error shows no value");
}

void FuzzEnvFile(std::string_view input) {
  // Twice HALF is exactly as long as a variable may be.
  Environment environment = {
      {"HOME", "/home/$me"}, {"EMPTY", ""}, {"HALF", std::string(kMaxVariableBytes / 2, 'h')}};
  try {
    v1::NodeSetup sent;
    for (const v1::Variable& variable : ParseEnvFile(input, "env")) {
      Require(sent.add_variables()->ParseFromString(variable.SerializeAsString()),
              "a variable can reach an agent");
    }
    ApplyVariables(sent, environment);
  } catch (const UsageError& error) {
    CheckMessage(error.what());
    CheckNoValueIsShown(error.what());
    return;
  }
  for (const auto& [name, value] : environment) {
    Require(!name.empty() && VariableNameLength(name) == name.size(), "a name is a shell's");
    Require(value.find('\0') == std::string::npos &&
                name.size() + value.size() + sizeof "=" <= kMaxVariableBytes,
            "execve takes the variable");
    if (value.size() > 1000) continue;
    const auto again = ParseEnvFile(name + '=' + ShellQuote(value), "again");
    Require(again.size() == 1 && !again[0].expand() && again[0].value() == value,
            "a value survives being quoted");
  }
}

const bool kEnvFile = Register("env_file", FuzzEnvFile);

}  // namespace
}  // namespace dslaunch::fuzz
