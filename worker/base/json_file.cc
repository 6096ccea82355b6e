#include "worker/base/json_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <set>
#include <string>
#include <vector>

#include "worker/base/errors.h"
#include "worker/base/system.h"
#include "worker/base/text_encoding.h"

namespace dslaunch::worker {
namespace {

using nlohmann::json;

/// Where the string or comment that starts at `at` ends; `at` if none starts there.
std::size_t EndOfRun(std::string_view text, std::size_t at) {
  const std::string_view rest = text.substr(at);
  if (rest.starts_with('#') || rest.starts_with("//")) {
    return std::min(text.find_first_of("\r\n", at), text.size());
  }
  if (rest.starts_with("/*")) {
    const std::size_t close = text.find("*/", at + 2);
    return close == std::string_view::npos ? at : close + 2;
  }
  if (!rest.starts_with('"')) return at;
  for (++at; at < text.size() && text[at] != '"'; ++at) {
    if (text[at] == '\\') ++at;
  }
  return std::min(at + 1, text.size());
}

/// Blanks comments and trailing commas, which keeps the lines and columns of errors.
void BlankLiberties(std::string& text) {
  std::size_t last_mark = std::string::npos;
  for (std::size_t at = 0; at < text.size();) {
    const char first = text[at];
    const std::size_t end = std::max(EndOfRun(text, at), at + 1);
    if (first == '#' || (first == '/' && end > at + 1)) {
      for (; at < end; ++at) text[at] = text[at] == '\n' ? '\n' : ' ';
      continue;
    }
    if (text.compare(at, 2, "/*") == 0) return;  // It is never closed, as the parser will say.
    const bool closes = first == '}' || first == ']';
    if (closes && last_mark != std::string::npos && text[last_mark] == ',') text[last_mark] = ' ';
    if (std::isspace(static_cast<unsigned char>(first)) == 0) last_mark = at;
    at = end;
  }
}

bool IsTooDeep(std::string_view text) {
  int depth = 0;
  for (std::size_t at = 0; at < text.size() && depth <= kMaxJsonDepth; ++at) {
    if (text[at] == '"') at = EndOfRun(text, at) - 1;
    if (text[at] == '{' || text[at] == '[') ++depth;
    if (text[at] == '}' || text[at] == ']') --depth;
  }
  return depth > kMaxJsonDepth;
}

}  // namespace

json ParseLenientJson(std::string_view bytes, std::string_view source) {
  std::string text = ToUtf8(bytes, source);
  BlankLiberties(text);
  // The parser would take a NUL for the end of the text.
  if (text.find('\0') != std::string::npos) {
    throw UsageError(fmt::format("{} holds a NUL byte: save it as UTF-8 text", source));
  }
  if (IsTooDeep(text)) {
    throw UsageError(fmt::format("{} nests more than {} levels deep", source, kMaxJsonDepth));
  }
  std::vector<std::set<std::string>> keys;
  const auto refuse_repeats = [&](int /*depth*/, json::parse_event_t event, const json& value) {
    if (event == json::parse_event_t::object_start) keys.emplace_back();
    if (event == json::parse_event_t::object_end) keys.pop_back();
    if (event == json::parse_event_t::key && !keys.back().insert(value.get<std::string>()).second) {
      throw UsageError(fmt::format("{} has the key {} twice: keep one", source, value.dump()));
    }
    return true;
  };
  try {
    return json::parse(text, refuse_repeats);
  } catch (const json::exception& error) {
    const std::string_view words = error.what();  // behind the library's own "[number] "
    throw UsageError(fmt::format("{}: {:.300}", source, words.substr(words.find("] ") + 2)));
  }
}

json ReadLenientJson(const std::filesystem::path& path, std::size_t max_size) {
  const File file(path, O_RDONLY);
  std::string bytes;
  std::array<char, 1 << 16> block{};
  while (const ssize_t count = ::read(file.Descriptor(), block.data(), block.size())) {
    if (count < 0) ThrowFileError("read", path);
    bytes.append(block.data(), static_cast<std::size_t>(count));
    if (bytes.size() > max_size) {
      throw UsageError(fmt::format("{} is larger than {} KiB: is it the right file?", path.string(),
                                   max_size / 1024));
    }
  }
  return ParseLenientJson(bytes, path.string());
}

json ParseStrictJson(std::string_view text) {
  return json::parse(IsTooDeep(text) ? "" : text, nullptr, /*allow_exceptions=*/false);
}

std::int64_t CountIn(const json& value, std::int64_t maximum) {
  const std::int64_t count = value.is_number_integer() ? value.get<std::int64_t>() : -1;
  return count >= 0 && count <= maximum ? count : -1;
}

}  // namespace dslaunch::worker
