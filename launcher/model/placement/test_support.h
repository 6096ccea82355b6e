#pragma once

#include <ostream>
#include <string>

#include "launcher/base/errors.h"
#include "launcher/model/placement/env_file.h"
#include "launcher/model/placement/host.h"

namespace dslaunch {

/// The text of the UsageError that `action` throws.
template <typename Action>
std::string UsageErrorOf(Action action) {
  try {
    action();
  } catch (const UsageError& error) {
    return error.what();
  }
  return "(no error)";
}

inline void PrintTo(const Host& host, std::ostream* out) {
  *out << host.user << '@' << host.name << " port=" << host.port.value_or(0)
       << " slots=" << (host.slots ? std::to_string(*host.slots) : "unset");
  for (const std::uint32_t slot : host.included_slots) *out << " +" << slot;
  for (const std::uint32_t slot : host.excluded_slots) *out << " -" << slot;
}

inline Environment ApplyEnvFile(std::string_view text, Environment environment = {}) {
  v1::NodeSetup setup;
  for (const v1::Variable& variable : ParseEnvFile(text, "env")) *setup.add_variables() = variable;
  ApplyVariables(setup, environment);
  return environment;
}

}  // namespace dslaunch
