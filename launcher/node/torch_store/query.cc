#include "launcher/node/torch_store/query.h"

#include <fmt/format.h>

#include <array>
#include <utility>

namespace dslaunch::torch_store {
namespace {

struct Shape {
  bool has_key_count = false;
  std::size_t strings = 0;  ///< For each key, if they are counted.
  std::size_t number_bytes = 0;
};

constexpr auto kShapes = std::to_array<Shape>({
    {.number_bytes = 4},                    // kValidate
    {.strings = 2},                         // kSet
    {.strings = 3},                         // kCompareSet
    {.strings = 1},                         // kGet
    {.strings = 1, .number_bytes = 8},      // kAdd
    {.has_key_count = true, .strings = 1},  // kCheck
    {.has_key_count = true, .strings = 1},  // kWait
    {},                                     // kCountKeys
    {.strings = 1},                         // kDelete
    {.strings = 2},                         // kAppend
    {.has_key_count = true, .strings = 1},  // kMultiGet
    {.has_key_count = true, .strings = 2},  // kMultiSet
    {},                                     // kCancelWait
    {.number_bytes = 4},                    // kPing
    {.strings = 2},                         // kQueuePush
    {.strings = 1},                         // kQueuePop
    {.strings = 1},                         // kQueueLength
    {},                                     // kListKeys
    {.strings = 1, .number_bytes = 8},      // kBarrier
});

const Shape& ShapeOf(QueryType type) { return kShapes.at(static_cast<std::size_t>(type)); }

template <typename Number>
Number NumberIn(std::string_view bytes) {
  Number number{};
  bytes.copy(reinterpret_cast<char*>(&number), sizeof number);
  return number;
}

[[noreturn]] void RefuseProtocol() {
  throw Refusal(Refusal::Kind::kOtherProtocol,
                "it does not speak the protocol of PyTorch 2.2 or later");
}

}  // namespace

std::optional<Query> QueryReader::Read(std::string_view& bytes) {
  while (part_ != Part::kEnd) {
    const std::string_view more = bytes.substr(0, part_size_ - piece_.size());
    piece_ += more;
    bytes.remove_prefix(more.size());
    if (piece_.size() < part_size_) return std::nullopt;
    Take(std::exchange(piece_, {}));
  }
  if (query_.type == QueryType::kValidate && std::cmp_not_equal(query_.number, kMagicNumber)) {
    RefuseProtocol();
  }
  is_validated_ = true;
  query_bytes_ = 0;
  part_ = Part::kType;
  part_size_ = 1;
  return std::exchange(query_, {});
}

void QueryReader::Take(std::string piece) {
  switch (part_) {
    case Part::kType:
      Begin(NumberIn<std::uint8_t>(piece));
      break;
    case Part::kKeyCount: {
      const auto keys = NumberIn<std::uint64_t>(piece);
      if (keys > limits_.keys_in_query) {
        throw Refusal(Refusal::Kind::kTooLarge,
                      fmt::format("it named {} keys at once, and the limit is {}", keys,
                                  limits_.keys_in_query));
      }
      string_count_ *= keys;
      ExpectStringOrNumber();
      break;
    }
    case Part::kSize:
      Expect(Part::kString, NumberIn<std::uint64_t>(piece));
      break;
    case Part::kString:
      query_.strings.push_back(std::move(piece));
      ExpectStringOrNumber();
      break;
    case Part::kNumber:
      query_.number = piece.size() == sizeof(std::uint32_t) ? NumberIn<std::uint32_t>(piece)
                                                            : NumberIn<std::int64_t>(piece);
      part_ = Part::kEnd;
      break;
    case Part::kEnd:
      break;
  }
}

void QueryReader::Begin(std::uint8_t type) {
  if (!is_validated_ && type != static_cast<std::uint8_t>(QueryType::kValidate)) RefuseProtocol();
  if (type >= kShapes.size()) {
    throw Refusal(Refusal::Kind::kUnknownQuery,
                  fmt::format("it sent a query of type {}, which may be from a PyTorch newer than "
                              "this dslaunch",
                              type));
  }
  query_.type = static_cast<QueryType>(type);
  string_count_ = ShapeOf(query_.type).strings;
  if (ShapeOf(query_.type).has_key_count) {
    Expect(Part::kKeyCount, sizeof(std::uint64_t));
  } else {
    ExpectStringOrNumber();
  }
}

void QueryReader::Expect(Part part, std::uint64_t size) {
  if (size > limits_.message_bytes - query_bytes_) {
    throw Refusal(Refusal::Kind::kTooLarge,
                  fmt::format("it sent a query of more than {} bytes", limits_.message_bytes));
  }
  query_bytes_ += size;
  part_ = part;
  part_size_ = size;
}

void QueryReader::ExpectStringOrNumber() {
  if (query_.strings.size() < string_count_) {
    Expect(Part::kSize, sizeof(std::uint64_t));
  } else {
    Expect(Part::kNumber, ShapeOf(query_.type).number_bytes);
  }
}

}  // namespace dslaunch::torch_store
