// py-spy does this for more versions, but few nodes have it, and Yama's usual setting lets only a
// process's ancestors read its memory: the agent is one, and a tool that it starts is not.
#include "launcher/node/inspect/python_stack.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <boost/locale/utf.hpp>
#include <cerrno>
#include <cstring>
#include <iterator>
#include <stdexcept>

#include "launcher/base/errors.h"
#include "launcher/base/system_files.h"
#include "launcher/node/inspect/elf_file.h"

namespace dslaunch {
namespace {

using Address = std::uint64_t;

/// Where a version keeps the members that lead from _PyRuntime to a frame's name and line.
enum Member : std::uint8_t {
  kRuntimeInterpreters,
  kInterpreterNext,
  kInterpreterThreads,
  kThreadNext,
  kThreadFrame,
  kFrameCaller,
  kFrameCode,
  kFrameInstruction,
  kFrameOwner,  ///< From 3.11, like kCodeInstructions.
  kCodeFile,
  kCodeName,
  kCodeFirstLine,
  kCodeLineTable,
  kCodeInstructions,
  kMemberCount,
};
using Layout = std::array<Address, kMemberCount>;

constexpr int kOldestMinor = 9;
/// From this version, _PyRuntime starts with a table of offsets for debuggers.
constexpr int kFirstSelfDescribing = 13;

/// offsetof() in each version's headers: of the member itself, or of its entry in that table.
constexpr auto kLayouts = std::to_array<Layout>({
    {32, 0, 8, 8, 24, 24, 32, 104, 0, 104, 112, 40, 120, 0},
    {32, 0, 8, 8, 24, 24, 32, 96, 0, 104, 112, 40, 120, 0},
    {40, 0, 16, 8, 56, 48, 32, 56, 69, 112, 120, 72, 136, 184},
    {40, 0, 72, 8, 56, 8, 0, 56, 70, 112, 120, 68, 136, 192},
    {40, 64, 72, 168, 184, 232, 240, 248, 264, 280, 288, 312, 304, 344},
    {40, 64, 72, 192, 208, 256, 264, 272, 288, 320, 328, 352, 344, 384},
});

[[noreturn]] void ThrowUnreadable() {
  throw std::runtime_error("its Python frames were not as expected");
}

class Interpreter {
 public:
  Interpreter(pid_t pid, const ElfFile& file, Address runtime, const std::vector<Mapping>& mappings)
      : memory_(::open(fmt::format("/proc/{}/mem", pid).c_str(), O_RDONLY | O_CLOEXEC)),
        runtime_(runtime) {
    if (!memory_) ThrowErrno("cannot read its memory");
    if (const auto version = file.AddressOf("Py_Version")) {
      minor_ = static_cast<int>((Read<std::uint32_t>(*version) >> 16U) & 0xFFU);
    }
    for (const int minor : {9, 10}) {
      const auto names_it = [&](const Mapping& mapping) {
        return mapping.path.find(fmt::format("python3.{}", minor)) != std::string::npos;
      };
      if (minor_ == 0 && std::ranges::any_of(mappings, names_it)) minor_ = minor;
    }
    constexpr Address kIsFreeThreaded = 16;
    if (minor_ < kOldestMinor || minor_ >= kOldestMinor + std::ssize(kLayouts) ||
        (minor_ >= kFirstSelfDescribing && Read(runtime + kIsFreeThreaded) != 0)) {
      throw std::runtime_error("dslaunch itself reads only Python 3.9 to 3.14, with the GIL");
    }
    at_ = kLayouts.at(static_cast<std::size_t>(minor_ - kOldestMinor));
    if (minor_ < kFirstSelfDescribing) return;
    for (Address& offset : at_) offset = Read(runtime + offset);
  }

  [[nodiscard]] Frames MainThreadFrames() const {
    const Address interpreter =
        Oldest(Read(runtime_ + at_[kRuntimeInterpreters]), kInterpreterNext);
    const Address thread = Oldest(Read(interpreter + at_[kInterpreterThreads]), kThreadNext);
    Address frame = Read(thread + at_[kThreadFrame]);
    // These two versions go through a _PyCFrame.
    if (minor_ == 11 || minor_ == 12) frame = Read(frame + (minor_ == 11 ? 8 : 0));

    constexpr std::uint8_t kFirstOwnerWithoutCode = 3;
    Frames frames;
    for (std::size_t seen = 0; frame != 0 && frames.size() < kMostFrames; ++seen) {
      if (seen > 2 * kMostFrames) ThrowUnreadable();
      if (minor_ < 12 || Read<std::uint8_t>(frame + at_[kFrameOwner]) < kFirstOwnerWithoutCode) {
        frames.push_back(ReadFrame(frame));
      }
      frame = Read(frame + at_[kFrameCaller]);
    }
    return frames;
  }

 private:
  // Offsets that all versions share.
  static constexpr Address kObjectLength = 16;
  static constexpr Address kObjectRest = 32;

  [[nodiscard]] std::string ReadBytes(Address address, std::uint64_t size) const {
    constexpr std::uint64_t kLargest = 4U << 20U;
    std::string bytes = ReadAt(memory_.Get(), address, std::min(size, kLargest));
    if (bytes.size() != size) ThrowUnreadable();
    return bytes;
  }

  template <typename Value = Address>
  [[nodiscard]] Value Read(Address address) const {
    Value value{};
    std::memcpy(&value, ReadBytes(address, sizeof value).data(), sizeof value);
    return value;
  }

  /// New interpreters and threads go at the front of their lists.
  [[nodiscard]] Address Oldest(Address item, Member next) const {
    constexpr int kLongestList = 10000;
    for (int i = 0; i < kLongestList; ++i) {
      const Address older = Read(item + at_.at(next));
      if (older == 0) return item;
      item = older;
    }
    ThrowUnreadable();
  }

  [[nodiscard]] std::string ReadString(Address object) const {
    const unsigned state = Read<std::uint8_t>(object + kObjectRest);
    const std::size_t width = (state >> 2U) & 7U;
    const bool is_compact = (state & 0x20U) != 0;
    const bool is_ascii = (state & 0x40U) != 0;
    if (!is_compact || (width != 1 && width != 2 && width != 4)) ThrowUnreadable();
    const Address ascii_header = minor_ < 12 ? 48 : 40;
    const Address other_header = minor_ < 12 ? 72 : 56;
    const std::string units = ReadBytes(object + (is_ascii ? ascii_header : other_header),
                                        Read(object + kObjectLength) * width);
    std::string text;
    for (std::size_t i = 0; i + width <= units.size(); i += width) {
      std::uint32_t code = 0;
      std::memcpy(&code, &units[i], width);
      boost::locale::utf::utf_traits<char>::encode(code, std::back_inserter(text));
    }
    return text;
  }

  [[nodiscard]] v1::StackFrame ReadFrame(Address frame) const {
    constexpr Address kTagBits = 7;
    const Address code = Read(frame + at_[kFrameCode]) & ~kTagBits;
    const Address instruction = frame + at_[kFrameInstruction];
    const std::int64_t offset =
        minor_ < 11 ? std::int64_t{Read<std::int32_t>(instruction)} * (minor_ == 10 ? 2 : 1)
                    : static_cast<std::int64_t>(Read(instruction) - code - at_[kCodeInstructions]);
    const Address table = Read(code + at_[kCodeLineTable]);
    const std::int64_t line =
        FindPythonLine(minor_, ReadBytes(table + kObjectRest, Read(table + kObjectLength)),
                       Read<std::int32_t>(code + at_[kCodeFirstLine]), offset);
    v1::StackFrame read =
        MakeFrame(ReadString(Read(code + at_[kCodeName])), ReadString(Read(code + at_[kCodeFile])),
                  static_cast<std::uint32_t>(std::max<std::int64_t>(line, 0)));
    read.set_offset(static_cast<std::uint32_t>(offset));
    return read;
  }

  UniqueFd memory_;
  Address runtime_;
  int minor_ = 0;
  Layout at_{};
};

bool MayHoldPython(const Mapping& mapping) {
  return mapping.FileName().starts_with("python") || mapping.FileName().starts_with("libpython");
}

/// Six bits a byte, lowest first, and the sign in the lowest bit of all.
std::int64_t ReadSignedVarint(std::string_view bytes) {
  std::uint64_t value = 0;
  unsigned shift = 0;
  for (const char byte : bytes.substr(0, 6)) {
    value |= std::uint64_t{static_cast<std::uint8_t>(byte) & 0x3FU} << shift;
    shift += 6;
    if ((static_cast<std::uint8_t>(byte) & 0x40U) == 0) break;
  }
  const auto magnitude = static_cast<std::int64_t>(value >> 1U);
  return (value & 1U) != 0 ? -magnitude : magnitude;
}

/// From 3.11. An entry's first byte has its top bit set, then a form, then a length.
std::int64_t FindInLocationTable(std::string_view table, std::int64_t line, std::int64_t offset) {
  std::int64_t end = 0;
  for (std::size_t i = 0; i < table.size() && end <= offset; ++i) {
    const unsigned byte = static_cast<std::uint8_t>(table[i]);
    if (byte < 0x80) continue;
    const unsigned form = (byte >> 3U) & 15U;
    if (form == 13 || form == 14) line += ReadSignedVarint(table.substr(i + 1));
    if (form == 11 || form == 12) line += form - 10;
    end += 2 * std::int64_t{(byte & 7U) + 1};
  }
  return line;
}

}  // namespace

std::int64_t FindPythonLine(int minor, std::string_view table, std::int64_t first_line,
                            std::int64_t offset) {
  if (minor >= 11) return FindInLocationTable(table, first_line, offset);
  // Pairs of steps in bytes and in lines. In 3.9 the bytes come before the new line, in 3.10 on it.
  constexpr std::int8_t kNoLine = -128;
  std::int64_t line = first_line;
  std::int64_t end = 0;
  for (std::size_t i = 0; i + 1 < table.size() && end <= offset; i += 2) {
    end += static_cast<std::uint8_t>(table[i]);
    const auto step = static_cast<std::int8_t>(table[i + 1]);
    if (minor == 9 ? end <= offset : step != kNoLine) line += step;
  }
  return line;
}

bool IsPython(const std::vector<Mapping>& mappings) {
  return std::ranges::any_of(mappings, MayHoldPython);
}

Frames ReadPythonStack(pid_t pid, const std::vector<Mapping>& mappings) {
  for (const Mapping& mapping : mappings) {
    if (mapping.offset != 0 || !MayHoldPython(mapping)) continue;
    const ElfFile file(pid, mapping.path, mappings);
    const auto runtime = file.AddressOf("_PyRuntime");
    if (!runtime) continue;
    const Interpreter interpreter(pid, file, *runtime, mappings);
    // A running thread may change its frames under us.
    constexpr int kRetries = 20;
    for (int i = 0; i < kRetries; ++i) {
      try {
        return interpreter.MainThreadFrames();
      } catch (const std::runtime_error&) {
        continue;
      }
    }
    return interpreter.MainThreadFrames();
  }
  throw std::runtime_error("cannot find its Python interpreter's state");
}

}  // namespace dslaunch
