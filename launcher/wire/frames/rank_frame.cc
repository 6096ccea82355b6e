#include "launcher/wire/frames/rank_frame.h"

namespace dslaunch::rank_frame {
namespace {

template <typename Number>
void Put(std::string& bytes, Number number) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
}

template <typename Number>
bool Take(std::string_view& bytes, Number& number) {
  if (bytes.size() < sizeof number) return false;
  bytes.copy(reinterpret_cast<char*>(&number), sizeof number);
  bytes.remove_prefix(sizeof number);
  return true;
}

}  // namespace

std::string Encode(const Frame& frame) {
  std::string bytes(kSizePrefix, '\0');
  Put(bytes, kVersion);
  Put(bytes, frame.code);
  Put(bytes, frame.number);
  Put(bytes, frame.timeout_ms);
  for (const std::string& field : frame.fields) {
    Put(bytes, static_cast<std::uint32_t>(field.size()));
    bytes += field;
  }
  FillSizePrefix(bytes);
  return bytes;
}

std::optional<Frame> Decode(std::string_view body) {
  Frame frame;
  std::uint8_t version = 0;
  if (!Take(body, version) || version != kVersion || !Take(body, frame.code) ||
      !Take(body, frame.number) || !Take(body, frame.timeout_ms)) {
    return std::nullopt;
  }
  while (!body.empty()) {
    std::uint32_t size = 0;
    if (!Take(body, size) || size > body.size()) return std::nullopt;
    frame.fields.emplace_back(body.substr(0, size));
    body.remove_prefix(size);
  }
  return frame;
}

}  // namespace dslaunch::rank_frame
