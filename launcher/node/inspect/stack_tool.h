#pragma once

#include <sys/types.h>

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "launcher/base/types.h"
#include "launcher/node/inspect/stack_text.h"

namespace dslaunch {

/// A program that prints another's stack. It owns nothing, as a detached thread may read it at
/// exit.
struct StackTool {
  std::string_view name;
  std::span<const char* const> arguments;  ///< The pid follows.
  Frames (*parse)(std::string_view);
};

extern const StackTool kPySpy;
extern const StackTool kEuStack;
extern const StackTool kGdb;

/// Runs the tool until it ends or `should_give_up`, and reaps it. Throws std::runtime_error with
/// its complaint if it shows no frames.
[[nodiscard]] Frames RunStackTool(const StackTool& tool, const std::string& executable, pid_t pid,
                                  Environment environment,
                                  const std::function<bool()>& should_give_up);

}  // namespace dslaunch
