#include "launcher/model/diagnosis/traceback.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <string_view>

#include "launcher/base/text.h"

namespace dslaunch {
namespace {

constexpr std::size_t kMostLinesAfter = 15;

/// Without the "[rank3]: " that PyTorch adds, and the colours that Python 3.13 may add.
std::string Plain(std::string_view line) {
  if (const std::size_t end = line.find("]:"); line.starts_with("[rank") && end < 16) {
    line.remove_prefix(std::min(end + 3, line.size()));
  }
  std::string plain;
  for (std::size_t colour = 0; (colour = line.find("\x1b[")) != std::string_view::npos;) {
    plain += line.substr(0, colour);
    line.remove_prefix(std::min(line.find('m', colour), line.size() - 1) + 1);
  }
  return plain.append(line);
}

bool IsPythonHeader(std::string_view line) {
  return line.ends_with("Traceback (most recent call last):");
}

bool LinksChain(std::string_view line) {
  return line.starts_with("During handling of the above exception") ||
         line.starts_with("The above exception was the direct cause");
}

bool NamesException(std::string_view line) {
  const std::string_view name = line.substr(0, line.find(':'));
  return !name.empty() && std::ranges::all_of(name, [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '.' || c == '<' || c == '>';
  });
}

/// A C++ stack, or what Python's fault handler prints of every thread when the process aborts.
bool IsOfAStackDump(std::string_view line) {
  constexpr auto kStarts = std::to_array<std::string_view>(
      {"frame #", "Fatal Python error: Aborted", "Thread 0x", "Current thread ", "  File \"",
       "  <no Python frame>", "  Binary file \"", "Extension modules: "});
  return std::ranges::any_of(kStarts, [&](auto start) { return line.starts_with(start); });
}

/// Follows the lines, and remembers the latest exception of one language.
class Scanner {
 public:
  void Begin(std::size_t line, bool continues_chain, bool is_surely_uncaught) {
    if (!continues_chain || !found_) found_ = Traceback{.first_line = line};
    found_->is_surely_uncaught = is_surely_uncaught;
    found_->lines_after = 0;
    in_frames_ = true;
    in_first_message_ = false;
  }

  void Read(std::string_view line, bool names_exception) {
    if (!found_) return;
    if (in_frames_) {
      if (!names_exception) return;
      in_frames_ = false;
      in_first_message_ = found_->exception.empty();
      if (in_first_message_) found_->exception = Trim(line);
    } else if (IsOfAStackDump(line) || Trim(line).empty()) {
      return;
    } else {
      ++found_->lines_after;
    }
    if (in_first_message_) found_->details.append(line).append("\n");
  }

  [[nodiscard]] std::optional<Traceback> Result() const {
    const bool holds =
        found_ && !found_->exception.empty() && found_->lines_after <= kMostLinesAfter;
    return holds ? found_ : std::nullopt;
  }

 private:
  std::optional<Traceback> found_;
  bool in_frames_ = false;
  bool in_first_message_ = false;
};

}  // namespace

std::optional<Traceback> FindTraceback(std::span<const std::string> lines) {
  Scanner python;
  Scanner native;
  bool continues_chain = false;
  for (std::size_t index = 0; index < lines.size(); ++index) {
    const std::string line = Plain(lines[index]);
    if (IsPythonHeader(line)) {
      // The prefix is the work of PyTorch's sys.excepthook.
      python.Begin(index, continues_chain,
                   /*is_surely_uncaught=*/lines[index].starts_with("[rank"));
    } else {
      python.Read(line, NamesException(line));
    }
    if (!Trim(line).empty()) continues_chain = LinksChain(line);

    constexpr std::string_view kWhat = "  what():";
    if (line.starts_with("terminate called after throwing")) {
      native.Begin(index, /*continues_chain=*/false, /*is_surely_uncaught=*/true);
    } else {
      native.Read(line.starts_with(kWhat) ? line.substr(kWhat.size()) : line,
                  line.starts_with(kWhat));
    }
  }
  // An abort that follows a Python exception is only its aftermath.
  const std::optional<Traceback> found = python.Result();
  return found ? found : native.Result();
}

}  // namespace dslaunch
