#include "launcher/node/collectives/pickle.h"

#include <fmt/format.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

namespace dslaunch {
namespace {

enum class Opcode : std::uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8a,
};

class Unpickler {
 public:
  explicit Unpickler(std::string_view bytes) : bytes_(bytes) {}

  PlainData Read() && {
    while (true) {
      const auto opcode = static_cast<Opcode>(Unsigned(1));
      if (opcode == Opcode::kStop) break;
      Obey(opcode);
    }
    if (stack_.size() != 1 || !marks_.empty()) Refuse("it does not hold one value");
    data_.SetRoot(*stack_.back());
    return std::move(data_);
  }

 private:
  using Kind = Plain::Kind;
  using Items = std::vector<const Plain*>;

  void Obey(Opcode opcode) {
    // clang-format off
    switch (opcode) {
      case Opcode::kProto:      Take(1); return;
      case Opcode::kNone:       Push({}); return;
      case Opcode::kBinFloat:   Take(8); Push({}); return;
      case Opcode::kNewFalse:   PushNumber(0); return;
      case Opcode::kNewTrue:    PushNumber(1); return;
      case Opcode::kBinInt1:    PushNumber(Unsigned(1)); return;
      case Opcode::kBinInt2:    PushNumber(Unsigned(2)); return;
      case Opcode::kBinInt:     PushNumber(Signed(4)); return;
      case Opcode::kLong1:      PushNumber(Signed(Unsigned(1))); return;
      case Opcode::kBinUnicode: PushText(Take(Unsigned(4))); return;
      case Opcode::kEmptyDict:  Push({.kind = Kind::kDict}); return;
      case Opcode::kEmptyList:
      case Opcode::kEmptyTuple: PushList({}); return;
      case Opcode::kTuple1:     PushList(Pop(1)); return;
      case Opcode::kTuple2:     PushList(Pop(2)); return;
      case Opcode::kTuple3:     PushList(Pop(3)); return;
      case Opcode::kTuple:      PushList(PopToMark()); return;
      case Opcode::kAppend:     Extend(Kind::kList, Pop(1)); return;
      case Opcode::kAppends:    Extend(Kind::kList, PopToMark()); return;
      case Opcode::kSetItem:    Extend(Kind::kDict, Pop(2)); return;
      case Opcode::kSetItems:   Extend(Kind::kDict, PopToMark()); return;
      case Opcode::kMark:       Mark(); return;
      case Opcode::kBinPut:     Remember(Unsigned(1)); return;
      case Opcode::kLongBinPut: Remember(Unsigned(4)); return;
      case Opcode::kBinGet:     Recall(Unsigned(1)); return;
      case Opcode::kLongBinGet: Recall(Unsigned(4)); return;
      default: Refuse(fmt::format("opcode {:#x} is not plain data", static_cast<unsigned>(opcode)));
    }
    // clang-format on
  }

  [[noreturn]] void Refuse(std::string_view why) const {
    throw UnreadableDump(fmt::format("at byte {}, {}", at_, why));
  }

  std::string_view Take(std::size_t size) {
    if (size > bytes_.size() - at_) Refuse("it is cut short");
    return bytes_.substr(std::exchange(at_, at_ + size), size);
  }

  std::int64_t Signed(std::size_t size) {
    if (size > sizeof(std::int64_t)) Refuse("a number has more than 64 bits");
    const std::string_view digits = Take(size);
    std::int64_t number = size > 0 && static_cast<std::uint8_t>(digits.back()) >= 0x80 ? -1 : 0;
    for (std::size_t i = size; i-- > 0;) {
      number = (number * 256) + static_cast<std::uint8_t>(digits[i]);
    }
    return number;
  }

  std::uint32_t Unsigned(std::size_t size) {
    return static_cast<std::uint32_t>(static_cast<std::uint64_t>(Signed(size)) &
                                      ((std::uint64_t{1} << (8 * size)) - 1));
  }

  void Push(Plain value) { stack_.push_back(&data_.Add(std::move(value))); }
  void PushNumber(std::int64_t number) { Push({.kind = Kind::kNumber, .number = number}); }
  void PushText(std::string_view text) { Push({.kind = Kind::kText, .text = std::string(text)}); }
  void PushList(Items items) { Push({.kind = Kind::kList, .items = std::move(items)}); }

  /// How many values lie above the last mark.
  [[nodiscard]] std::size_t Height() const {
    return stack_.size() - (marks_.empty() ? 0 : marks_.back());
  }

  Plain& Top() {
    if (Height() == 0) Refuse("a value is missing");
    return *stack_.back();
  }

  Items Pop(std::size_t count) {
    if (count > Height()) Refuse("a value is missing");
    Items items(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  void Mark() {
    if (marks_.size() == PlainData::kDeepest) Refuse("it is nested too deeply");
    marks_.push_back(stack_.size());
  }

  Items PopToMark() {
    if (marks_.empty()) Refuse("a mark is missing");
    Items items = Pop(Height());
    marks_.pop_back();
    return items;
  }

  void Extend(Kind kind, const Items& items) {
    Plain& whole = Top();
    if (whole.kind != kind || (kind == Kind::kDict && items.size() % 2 != 0)) {
      Refuse("items do not fit what they are added to");
    }
    whole.items.insert(whole.items.end(), items.begin(), items.end());
  }

  void Remember(std::uint32_t key) {
    if (memo_.size() == PlainData::kMostValues) Refuse("it has too many values");
    memo_[key] = &Top();
  }

  void Recall(std::uint32_t key) {
    const auto found = memo_.find(key);
    if (found == memo_.end()) Refuse("it refers to a value that it does not have");
    stack_.push_back(found->second);
  }

  std::string_view bytes_;
  std::size_t at_ = 0;
  PlainData data_;
  std::vector<Plain*> stack_;
  std::vector<std::size_t> marks_;
  std::unordered_map<std::uint32_t, Plain*> memo_;
};

}  // namespace

PlainData ReadPickle(std::string_view bytes) {
  if (bytes.size() > PlainData::kMostBytes) throw UnreadableDump("it is too large");
  return Unpickler(bytes).Read();
}

}  // namespace dslaunch
