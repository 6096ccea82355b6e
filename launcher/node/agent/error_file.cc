#include "launcher/node/agent/error_file.h"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

namespace dslaunch {

std::string ReadTraceback(const std::filesystem::path& error_file) {
  constexpr std::uintmax_t kMaxFileSize = 4U << 20U;
  constexpr std::size_t kMaxTraceback = 32U << 10U;
  std::error_code error;
  if (file_size(error_file, error) > kMaxFileSize || error) return {};

  const auto record =
      nlohmann::json::parse(std::ifstream(error_file), nullptr, /*allow_exceptions=*/false);
  for (const char* place : {"/message/extraInfo/py_callstack", "/message/message", "/message"}) {
    const nlohmann::json::json_pointer pointer(place);
    if (!record.contains(pointer) || !record[pointer].is_string()) continue;
    const auto& text = record[pointer].get_ref<const std::string&>();
    return text.substr(text.size() - std::min(text.size(), kMaxTraceback));
  }
  return {};
}

}  // namespace dslaunch
