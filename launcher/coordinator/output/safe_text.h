#pragma once

// Makes users' bytes fit for the places where we quote them.

#include <cstddef>
#include <string>
#include <string_view>

namespace dslaunch {

[[nodiscard]] bool IsUtf8(std::string_view bytes);

/// Replaces each byte that is not part of a UTF-8 character with U+FFFD.
[[nodiscard]] std::string ToUtf8(std::string_view bytes);

/// How many bytes at the end are the start of a character that is cut short.
[[nodiscard]] std::size_t CutCharacterSize(std::string_view bytes);

/// At most `limit` bytes of whole characters, then "..." if anything was left out.
[[nodiscard]] std::string Clip(std::string_view text, std::size_t limit);

/// The size of the terminal control sequence (ESC [ ... letter) that `bytes` start with, or 0.
[[nodiscard]] std::size_t ControlSequenceSize(std::string_view bytes);

/// UTF-8 without control sequences. Control characters but tab and newline are spelled \x07.
[[nodiscard]] std::string Printable(std::string_view bytes);

/// Printable text for an XML element or a quoted attribute.
[[nodiscard]] std::string EscapeXml(std::string_view bytes);

/// Breaks up what a GitHub Actions runner would obey: "::" opening a line, and "##[" anywhere.
[[nodiscard]] std::string DefuseWorkflowCommands(std::string_view printable);

}  // namespace dslaunch
