#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

// What the client of PyTorch's TCPStore sends, from PyTorch 2.2 on: a byte for the type, then
// strings, each after its size in 8 bytes, then a number. All are in the machine's byte order.
namespace dslaunch::torch_store {

struct Limits {
  std::size_t message_bytes = std::size_t{256} << 20U;  ///< Of one query, or of one answer.
  std::size_t keys_in_query = std::size_t{1} << 20U;
  std::size_t stored_bytes = std::size_t{4} << 30U;
};

/// Ends a client's connection, as the protocol has no answer for an error. Reads like "it sent".
class Refusal : public std::runtime_error {
 public:
  enum class Kind : std::uint8_t { kOtherProtocol, kUnknownQuery, kTooLarge, kNotANumber };

  Refusal(Kind kind, const std::string& text) : std::runtime_error(text), kind_(kind) {}

  [[nodiscard]] Kind GetKind() const { return kind_; }

 private:
  Kind kind_;
};

/// In the order of c10d::detail::QueryType.
enum class QueryType : std::uint8_t {
  kValidate,
  kSet,
  kCompareSet,
  kGet,
  kAdd,
  kCheck,
  kWait,
  kCountKeys,
  kDelete,
  kAppend,
  kMultiGet,
  kMultiSet,
  kCancelWait,
  kPing,
  kQueuePush,
  kQueuePop,
  kQueueLength,
  kListKeys,
  kBarrier,
};

/// Every client opens with a kValidate of this number.
inline constexpr std::uint32_t kMagicNumber = 0x3C85F7CE;

struct Query {
  QueryType type{};
  std::vector<std::string> strings;  ///< Each key, followed by its values if it has any.
  std::int64_t number = 0;

  bool operator==(const Query&) const = default;
};

/// Reads one client's queries, however the network has cut them.
class QueryReader {
 public:
  explicit QueryReader(Limits limits) : limits_(limits) {}

  /// Takes bytes off the front, up to the end of one query. Throws Refusal.
  [[nodiscard]] std::optional<Query> Read(std::string_view& bytes);

 private:
  enum class Part : std::uint8_t { kType, kKeyCount, kSize, kString, kNumber, kEnd };

  void Take(std::string piece);
  void Begin(std::uint8_t type);
  void Expect(Part part, std::uint64_t size);
  void ExpectStringOrNumber();

  Limits limits_;
  bool is_validated_ = false;
  Query query_;
  std::size_t query_bytes_ = 0;
  std::size_t string_count_ = 0;
  Part part_ = Part::kType;
  std::size_t part_size_ = 1;
  std::string piece_;  ///< What has come of that part.
};

}  // namespace dslaunch::torch_store
