#include "worker/ddp/npz.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "worker/base/errors.h"
#include "worker/data/archive_reader.h"

namespace dslaunch::worker::ddp {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr std::uint64_t kMaxNpySize = (kMaxFeatures * kMaxFeatures * sizeof(double)) + 65'536;

template <typename Number>
Number NumberAt(std::string_view bytes, std::size_t index) {
  Number number{};
  std::memcpy(&number, bytes.data() + (index * sizeof number), sizeof number);
  return number;
}

std::string_view Skip(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

/// Removes the preamble and the header, a Python dict, from `bytes`, and returns the header.
std::string_view TakeHeader(std::string_view& bytes) {
  if (bytes.size() < 12 || !bytes.starts_with(kNpyMagic)) throw Failure("is not a NumPy array");
  const bool is_version_1 = bytes[kNpyMagic.size()] == 1;
  bytes.remove_prefix(kNpyMagic.size() + 2);
  const std::size_t size =
      is_version_1 ? NumberAt<std::uint16_t>(bytes, 0) : NumberAt<std::uint32_t>(bytes, 0);
  bytes.remove_prefix(is_version_1 ? 2 : 4);
  if (size > bytes.size()) throw Failure("ends inside its header");
  const std::string_view header = bytes.substr(0, size);
  bytes.remove_prefix(size);
  return header;
}

/// The header from the value of `key` on.
std::string_view ValueOf(std::string_view header, std::string_view key) {
  const std::size_t at = header.find(key);
  if (at == std::string_view::npos) throw Failure(fmt::format("has no {} in its header", key));
  return Skip(header.substr(at + key.size()), ": ");
}

std::vector<std::int64_t> ParseShape(std::string_view text) {
  std::vector<std::int64_t> shape;
  // Python 2 wrote an L after each number.
  for (text = Skip(text, "( "); !text.starts_with(')'); text = Skip(text, "L, ")) {
    std::int64_t side = 0;
    const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), side);
    if (error != std::errc() || side < 1 || side > kMaxFeatures || shape.size() == 2) {
      throw Failure(fmt::format("is not a vector or a matrix with sides of 1 to {}", kMaxFeatures));
    }
    shape.push_back(side);
    text.remove_prefix(static_cast<std::size_t>(rest - text.data()));
  }
  if (shape.empty()) throw Failure("is a single number, not a vector or a matrix");
  return shape;
}

NumpyArray ParseArray(std::string_view bytes) {
  const std::string_view header = TakeHeader(bytes);
  const std::string_view type = ValueOf(header, "'descr'").substr(0, 5);
  if (type != "'<f8'" && type != "'<f4'") {
    throw Failure(fmt::format("has the type {:?}: save it as float64 or float32", type));
  }
  const bool is_double = type == "'<f8'";
  const bool by_columns = ValueOf(header, "'fortran_order'").starts_with("True");
  NumpyArray array{.shape = ParseShape(ValueOf(header, "'shape'"))};

  const auto rows = static_cast<std::size_t>(array.shape[0]);
  const auto columns = static_cast<std::size_t>(array.shape.size() == 2 ? array.shape[1] : 1);
  if (const std::size_t size = rows * columns * (is_double ? 8 : 4); bytes.size() != size) {
    throw Failure(fmt::format("has {} bytes of values, not {}", bytes.size(), size));
  }
  array.values.resize(rows * columns);
  for (std::size_t i = 0; i < array.values.size(); ++i) {
    const std::size_t at = by_columns ? (i % columns * rows) + (i / columns) : i;
    array.values[i] = is_double ? NumberAt<double>(bytes, at) : NumberAt<float>(bytes, at);
  }
  return array;
}

}  // namespace

NumpyArray ParseNpy(std::string_view bytes, const std::string& name) {
  try {
    return ParseArray(bytes);
  } catch (const Failure& failure) {
    throw Failure(fmt::format("{} {}", name, failure.what()));
  }
}

NumpyArray ReadFromNpz(const std::filesystem::path& path, const std::string& key) {
  if (!std::filesystem::exists(path)) throw Failure("there is no " + path.string());
  ArchiveReader archive(path);
  std::vector<std::string> others;
  while (const auto name = archive.Next()) {
    if (*name == key + ".npy") {
      return ParseNpy(archive.Read(kMaxNpySize), fmt::format("{} in {}", key, path.string()));
    }
    if (others.size() < 8) others.push_back(std::filesystem::path(*name).stem());
  }
  throw Failure(fmt::format("{} has no array called {}; it has {}", path.string(), key, others));
}

}  // namespace dslaunch::worker::ddp
