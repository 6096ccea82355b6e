#include "worker/detection/coco/json_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "worker/base/errors.h"
#include "worker/base/system.h"
#include "worker/base/text_encoding.h"

namespace dslaunch::worker::coco::json {
namespace {

class Rejection : public std::runtime_error {
 public:
  Rejection(Position place, const std::string& problem) : runtime_error(problem), where(place) {}

  Position where;
};

/// "FILE:LINE:COLUMN", or "FILE" without a position.
std::string Locate(const std::filesystem::path& file, std::string_view text, Position where) {
  if (where == nullptr) return file.string();
  const std::string_view before = text.substr(0, static_cast<std::size_t>(where - text.data()));
  const std::size_t line_start = before.rfind('\n') + 1;
  return fmt::format("{}:{}:{}", file.string(), std::ranges::count(before, '\n') + 1,
                     before.size() - line_start + 1);
}

std::string_view ExplainSyntax(simdjson::error_code error) {
  switch (error) {
    case simdjson::EMPTY:
      return "the file is empty";
    case simdjson::UTF8_ERROR:
      return "the text is not UTF-8; save it as that";
    case simdjson::CAPACITY:
      return "the file is over the limit of 4 GB; split the set";
    case simdjson::MEMALLOC:
      return "there is not enough memory to read the file";
    case simdjson::INCOMPLETE_ARRAY_OR_OBJECT:
    case simdjson::UNCLOSED_STRING:
      return "the JSON does not end as it should; was the file cut short?";
    case simdjson::SCALAR_DOCUMENT_AS_VALUE:
      return "this is not a JSON object or list";
    case simdjson::TRAILING_CONTENT:
      return "more follows the end of the JSON value";
    case simdjson::UNESCAPED_CHARS:
      return "this is not valid JSON: a string has a line break, or lacks a quote";
    default:
      return "this is not valid JSON";
  }
}

void Parse(const std::filesystem::path& file, simdjson::padded_string_view text,
           const std::function<void(Value)>& read) {
  simdjson::ondemand::parser parser;
  simdjson::ondemand::document document;
  const auto fail = [&](Position where, std::string_view problem) {
    throw Failure(fmt::format("{}: {}", Locate(file, text, where), problem));
  };
  if (const auto error = parser.iterate(text).get(document)) fail(nullptr, ExplainSyntax(error));
  try {
    read(document.get_value());
    if (!document.at_end()) throw simdjson::simdjson_error(simdjson::TRAILING_CONTENT);
  } catch (const Rejection& rejection) {
    fail(rejection.where, rejection.what());
  } catch (const simdjson::simdjson_error& error) {
    Position where = nullptr;
    const bool anywhere = error.error() == simdjson::INCOMPLETE_ARRAY_OR_OBJECT ||
                          document.current_location().get(where) != simdjson::SUCCESS;
    fail(anywhere ? nullptr : where, ExplainSyntax(error.error()));
  }
}

}  // namespace

void ReadFile(const std::filesystem::path& file, const std::function<void(Value)>& read) {
  const MappedFile bytes(file);
  if (HasByteOrderMark(AsText(bytes.Bytes())) || bytes.Bytes().empty()) {
    std::string text = ToUtf8(AsText(bytes.Bytes()), file.string());
    Parse(file, simdjson::pad(text), read);
    return;
  }
  // Mapped, so that a node's ranks share one copy.
  const simdjson::padded_memory_map padded(file.c_str());
  if (!padded.is_valid()) ThrowFileError("read", file);
  Parse(file, padded.view(), read);
}

void Reject(Position where, const std::string& problem) { throw Rejection(where, problem); }

Position PositionOf(Value& value) { return value.raw_json_token().data(); }

std::string_view Token(Value& value) {
  const std::string_view padded = value.raw_json_token();
  return padded.substr(0, padded.find_last_not_of(" \t\r\n") + 1);
}

}  // namespace dslaunch::worker::coco::json
