#pragma once

#include <string>
#include <string_view>

namespace dslaunch {

/// A file's bytes as UTF-8 with "\n" line ends and no byte-order marks. Reads UTF-16 after its
/// mark, CRLF and lone CR; other bytes pass through. Throws UsageError if it is too large or not
/// text.
[[nodiscard]] std::string DecodeText(std::string_view bytes, std::string_view file_name);

}  // namespace dslaunch
