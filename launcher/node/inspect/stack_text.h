#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "dslaunch/v1/survey.pb.h"

// Reads the stacks that other programs print. Lines that are not frames are passed over.
namespace dslaunch {

/// Innermost first.
using Frames = std::vector<v1::StackFrame>;

inline constexpr std::size_t kMostFrames = 128;

/// Cuts overlong names short.
[[nodiscard]] v1::StackFrame MakeFrame(std::string_view function, std::string_view file,
                                       std::uint32_t line = 0);

/// A C++ function's name without its result, template arguments and parameters.
[[nodiscard]] std::string ShortenFunction(std::string_view demangled);

/// The main thread in `py-spy dump`.
[[nodiscard]] Frames ParsePySpy(std::string_view text);

/// The thread that took the signal, in the output of Python's fault handler.
[[nodiscard]] Frames ParseFaultHandler(std::string_view text);

/// `eu-stack -m` for one thread.
[[nodiscard]] Frames ParseEuStack(std::string_view text);

/// gdb's `backtrace`.
[[nodiscard]] Frames ParseGdb(std::string_view text);

}  // namespace dslaunch
