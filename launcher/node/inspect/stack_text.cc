#include "launcher/node/inspect/stack_text.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "launcher/base/proc.h"
#include "launcher/base/text.h"

namespace dslaunch {
namespace {

constexpr std::size_t kNowhere = std::string_view::npos;

/// What comes before and after the last `separator`. Without one, all comes before.
std::pair<std::string_view, std::string_view> SplitAtLast(std::string_view text,
                                                          std::string_view separator) {
  const std::size_t at = text.rfind(separator);
  if (at == kNowhere) return {text, {}};
  return {text.substr(0, at), text.substr(at + separator.size())};
}

std::string_view AfterFirstWord(std::string_view text) {
  return Trim(text.substr(std::min(text.find(' '), text.size())));
}

std::string_view FileName(std::string_view path) { return path.substr(path.rfind('/') + 1); }

v1::StackFrame FrameAt(std::string_view function, std::string_view file_and_line) {
  const auto [file, line] = SplitAtLast(file_and_line, ":");
  const auto number = ParseNumber<std::uint32_t>(line);
  return MakeFrame(function, number ? file : file_and_line, number.value_or(0));
}

/// What follows "#3  0x00007f21 " on each such line.
std::vector<std::string_view> NumberedFrames(std::string_view text) {
  std::vector<std::string_view> frames;
  for (std::string_view line : SplitLines(text)) {
    if (!line.starts_with('#') || frames.size() == kMostFrames) continue;
    if (line.starts_with("#0 ")) frames.clear();
    line = AfterFirstWord(line);
    frames.push_back(line.starts_with("0x") ? AfterFirstWord(line) : line);
  }
  return frames;
}

}  // namespace

v1::StackFrame MakeFrame(std::string_view function, std::string_view file, std::uint32_t line) {
  constexpr std::size_t kLongestName = 256;
  v1::StackFrame frame;
  frame.set_function(function.substr(0, kLongestName));
  frame.set_file(file.substr(file.size() - std::min(file.size(), kLongestName)));
  frame.set_line(line);
  return frame;
}

std::string ShortenFunction(std::string_view demangled) {
  constexpr std::string_view kOperatorSigns = "<>=-";
  std::string name;
  int depth = 0;
  for (const char c : demangled.substr(0, demangled.find('@'))) {
    const std::size_t stem = name.find_last_not_of(kOperatorSigns) + 1;
    const bool in_operator = depth == 0 && name.substr(0, stem).ends_with("operator");
    const bool is_sign = in_operator && kOperatorSigns.find(c) != kNowhere;
    if (!is_sign && (c == '<' || c == '(' || c == '[')) {
      ++depth;
    } else if (!is_sign && (c == '>' || c == ')' || c == ']')) {
      depth = std::max(depth - 1, 0);
    } else if (depth == 0) {
      name += c;
    }
  }
  // Brackets that are gone leave "::::" for an anonymous namespace, and qualifiers on their own.
  for (const std::string_view leftover : {" const", " &&", " &"}) {
    for (std::size_t at = 0; (at = name.find(leftover)) != kNowhere;) {
      name.erase(at, leftover.size());
    }
  }
  for (std::size_t at = 0; (at = name.find("::::")) != kNowhere;) name.erase(at, 2);
  std::string_view rest = Trim(name);
  if (rest.find("operator ") == kNowhere) rest.remove_prefix(rest.rfind(' ') + 1);
  if (rest.starts_with("::")) rest.remove_prefix(2);
  return std::string(rest);
}

Frames ParsePySpy(std::string_view text) {
  // The oldest thread is the main one. Its name shows only once `threading` has been imported.
  std::vector<Frames> threads;
  std::optional<std::size_t> main;
  for (const std::string_view line : SplitLines(text)) {
    const std::size_t open = line.find(" (", 4);
    if (line.starts_with("Thread ")) {
      if (line.ends_with("\"MainThread\"")) main = threads.size();
      threads.emplace_back();
    } else if (line.starts_with("    ") && line.ends_with(')') && open != kNowhere &&
               !threads.empty() && threads.back().size() < kMostFrames) {
      threads.back().push_back(
          FrameAt(line.substr(4, open - 4), line.substr(open + 2, line.size() - open - 3)));
    }
  }
  return threads.empty() ? Frames() : threads[main.value_or(0)];
}

Frames ParseFaultHandler(std::string_view text) {
  constexpr std::string_view kOpening = "  File \"";
  Frames frames;
  bool is_wanted = false;
  for (const std::string_view line : SplitLines(text)) {
    if (!line.starts_with(' ')) {
      is_wanted = line.starts_with("Current thread") || line.starts_with("Stack (");
    } else if (is_wanted && line.starts_with(kOpening) && frames.size() < kMostFrames) {
      const auto [file, rest] = SplitAtLast(line.substr(kOpening.size()), "\", line ");
      const auto [number, function] = SplitAtLast(rest, " in ");
      frames.push_back(MakeFrame(function, file, ParseNumber<std::uint32_t>(number).value_or(0)));
    }
  }
  return frames;
}

Frames ParseEuStack(std::string_view text) {
  Frames frames;
  for (const std::string_view frame : NumberedFrames(text)) {
    const auto [function, module] = SplitAtLast(frame, "- ");
    frames.push_back(MakeFrame(ShortenFunction(function), FileName(module)));
  }
  return frames;
}

Frames ParseGdb(std::string_view text) {
  Frames frames;
  for (std::string_view frame : NumberedFrames(text)) {
    if (frame.starts_with("in ")) frame.remove_prefix(3);
    const auto [call, library] = SplitAtLast(frame, ") from ");
    const auto [function, source] = SplitAtLast(call, ") at ");
    const std::string name = function.starts_with("??") ? "" : ShortenFunction(function);
    frames.push_back(source.empty() ? MakeFrame(name, FileName(library)) : FrameAt(name, source));
  }
  return frames;
}

}  // namespace dslaunch
