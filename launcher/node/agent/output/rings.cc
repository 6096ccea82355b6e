#include "launcher/node/agent/output/rings.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include "launcher/base/system.h"

namespace dslaunch {
namespace {

/// Longer than a writer usually waits for a core.
constexpr Duration kRingLinger{50};

}  // namespace

void RingReader::OpenIfWanted() {
  if (is_open_ || !ring_->is_wanted) return;
  is_open_ = true;
  last_used_ = Clock::now();
  ring_->state = Ring::State::kOpen;
}

// One whose writer was killed never closes.
Duration RingReader::TimeToNextLook() const {
  return Clock::now() - last_used_ < kRingLinger ? Duration(1) : kRingLinger;
}

void RingReader::TakeInto(std::string& bytes) {
  const Clock::time_point now = Clock::now();
  if (ring_->written == read_ && now - last_used_ > kRingLinger &&
      ring_->Change(Ring::State::kOpen, Ring::State::kClosed)) {
    is_open_ = false;
    ring_->is_wanted = false;
  }
  const std::uint32_t size = std::min(ring_->written - read_, Ring::kSize);
  if (size == 0) return;
  const std::uint32_t at = read_ % Ring::kSize;
  const std::uint32_t first = std::min(size, Ring::kSize - at);
  bytes.reserve(bytes.size() + size);
  bytes.append(&ring_->bytes[at], first).append(ring_->bytes.data(), size - first);
  read_ += size;
  last_used_ = now;
  ring_->read = read_;
  ::syscall(SYS_futex, &ring_->read, FUTEX_WAKE, INT_MAX);
}

Rings::Rings(std::size_t count)
    : file_(::memfd_create("dslaunch-rings", MFD_CLOEXEC | MFD_ALLOW_SEALING)) {
  const std::size_t size = count * sizeof(Ring);
  if (!file_ || ::ftruncate(file_.Get(), static_cast<off_t>(size)) != 0) return;
  ::fcntl(file_.Get(), F_ADD_SEALS, F_SEAL_SHRINK);
  void* memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file_.Get(), 0);
  if (memory != MAP_FAILED) rings_ = {static_cast<Ring*>(memory), count};
}

Rings::~Rings() {
  if (!rings_.empty()) ::munmap(rings_.data(), rings_.size_bytes());
}

std::string Rings::NameOf(std::size_t index) const {
  if (rings_.empty()) return "";
  return fmt::format("{}:{}", index * sizeof(Ring), PathForOthers(file_.Get()));
}

std::optional<RingReader> Rings::ReaderOf(std::size_t index) const {
  return rings_.empty() ? std::nullopt : std::optional(RingReader(rings_[index]));
}

}  // namespace dslaunch
