#include "launcher/coordinator/council/archive.h"

#include <fcntl.h>
#include <unistd.h>

#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "launcher/base/errors.h"
#include "launcher/base/system_files.h"
#include "launcher/wire/frames/size_prefix.h"

namespace dslaunch {

Archive::Archive(UniqueFd file) : file_(std::move(file)) {
  Extent found;
  if (::pread(file_.Get(), &found, sizeof found, 0) == sizeof found && found.end > 0)
    extent_ = found;
}

Council::Memory Archive::Read() const {
  const std::string bytes = ReadAt(file_.Get(), static_cast<std::size_t>(extent_.begin),
                                   static_cast<std::size_t>(extent_.end - extent_.begin));
  Council::Memory memory;
  for (std::string_view rest = bytes; rest.size() >= kSizePrefix;) {
    const std::string_view body = rest.substr(kSizePrefix, BodySize(rest));
    internal::Archived part;
    if (!part.ParseFromString(body)) throw std::runtime_error("the job's journal is damaged");
    memory.state = part.state();
    ExtendJournal(memory.journal, std::vector(part.entries().begin(), part.entries().end()));
    rest.remove_prefix(kSizePrefix + body.size());
  }
  return memory;
}

void Archive::Add(const internal::CouncilState& state, std::span<const internal::Entry> entries,
                  bool is_whole) {
  internal::Archived part;
  *part.mutable_state() = state;
  part.mutable_entries()->Add(entries.begin(), entries.end());
  const std::string frame = Framed(part);
  // The file must not grow for ever, as `ulimit -f` holds for it too.
  const bool wraps = is_whole && Extent().begin + std::ssize(frame) <= extent_.begin;
  const std::int64_t offset = wraps ? Extent().begin : extent_.end;
  const Extent next{.begin = is_whole ? offset : extent_.begin, .end = offset + std::ssize(frame)};
  if (::pwrite(file_.Get(), frame.data(), frame.size(), offset) != std::ssize(frame) ||
      ::pwrite(file_.Get(), &next, sizeof next, 0) != sizeof next) {
    ThrowErrno("cannot keep the job's journal in memory (--no-takeover does without)");
  }
  if (wraps) {
    if (::ftruncate(file_.Get(), next.end) != 0) ThrowErrno("cannot shorten the job's journal");
  } else if (next.begin > extent_.begin) {
    ::fallocate(file_.Get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, sizeof next,
                next.begin - std::int64_t{sizeof next});
  }
  extent_ = next;
}

}  // namespace dslaunch
