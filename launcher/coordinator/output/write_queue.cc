#include "launcher/coordinator/output/write_queue.h"

#include <poll.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "launcher/base/signal_watcher.h"
#include "launcher/coordinator/output/spill_file.h"

namespace dslaunch {
namespace {

// Small pieces are joined up to this size, so that a backlog costs few system calls.
constexpr std::size_t kJoinedBytes = std::size_t{64} << 10;

struct Chunk {
  std::string target;
  std::string bytes;
  std::size_t size = 0;
  std::optional<std::uint64_t> spilled_at;
  std::function<void(Sink&)> mark;  ///< In place of bytes.

  [[nodiscard]] std::size_t Memory() const { return sizeof(Chunk) + target.size() + bytes.size(); }
};

}  // namespace

struct WriteQueue::State {
  using Lock = std::unique_lock<std::mutex>;

  void Run() {
    Lock lock(mutex);
    while (!abandoned) {
      if (chunks.empty()) {
        Sleep(lock);
      } else {
        WriteFirst(lock);
      }
    }
  }

  void Sleep(Lock& lock) {
    spill.Clear();
    status.is_idle = true;
    if (rings_when_idle) news->Ring();
    std::array<pollfd, 2> fds{{{.fd = work.Get(), .events = POLLIN},
                               {.fd = status.first_error == 0 ? sink->Watched() : -1}}};
    lock.unlock();
    ::poll(fds.data(), fds.size(), -1);
    work.Clear();
    lock.lock();
    if (fds[1].revents != 0) NoteError(EPIPE);
  }

  void WriteFirst(Lock& lock) {
    Chunk chunk = std::move(chunks.front());
    chunks.pop_front();
    if (chunk.mark) {
      lock.unlock();
      chunk.mark(*sink);
      lock.lock();
      return;
    }
    const std::size_t chunk_memory = chunk.Memory();
    int error = 0;
    if (chunk.spilled_at) {
      lock.unlock();
      chunk.bytes.resize(chunk.size);
      error = spill.Read(*chunk.spilled_at, chunk.bytes);
      lock.lock();
    }
    NoteError(error);
    std::string_view rest = chunk.bytes;
    // An empty chunk is offered too: it makes its file.
    for (bool more = error == 0; more && !abandoned; more = !rest.empty()) {
      lock.unlock();
      const Sink::Result result = sink->Write(chunk.target, rest);
      lock.lock();
      rest.remove_prefix(result.taken);
      status.bytes_taken += result.taken;
      status.has_lost_bytes = status.has_lost_bytes || result.error != 0;
      NoteError(result.error);
    }
    memory -= chunk_memory;
    backlog -= chunk.size;
    if (status.is_full && Load() <= kFullBytes / 2) {
      status.is_full = status.is_overflowing = false;
      news->Ring();
    }
  }

  /// Many tiny chunks weigh more than their bytes.
  [[nodiscard]] std::uint64_t Load() const { return std::max<std::uint64_t>(backlog, memory); }

  void NoteError(int error) {
    if (error == 0 || status.first_error != 0) return;
    status.first_error = error;
    news->Ring();
  }

  void Add(Chunk chunk) {
    backlog += chunk.size;
    if (Load() > kFullBytes) status.is_full = true;
    if (status.is_full && chunk.size > 0 && memory + chunk.size > kMaxMemoryBytes) {
      chunk.spilled_at = spill.Append(chunk.bytes);
      if (chunk.spilled_at) {
        std::string().swap(chunk.bytes);
      } else {
        status.is_overflowing = true;
      }
    }
    // Spilled chunks lie end to end in the file, so they join as those in memory do.
    Chunk* last = chunks.empty() ? nullptr : &chunks.back();
    if (last && !last->mark && last->target == chunk.target &&
        last->size + chunk.size <= kJoinedBytes &&
        last->spilled_at.has_value() == chunk.spilled_at.has_value()) {
      last->bytes += chunk.bytes;
      last->size += chunk.size;
      memory += chunk.bytes.size();
    } else {
      memory += chunk.Memory();
      chunks.push_back(std::move(chunk));
    }
  }

  std::unique_ptr<Sink> sink;
  std::shared_ptr<const Doorbell> news;
  Doorbell work;

  std::mutex mutex;  // Guards the rest.
  std::deque<Chunk> chunks;
  SpillFile spill;
  std::size_t memory = 0;
  std::uint64_t backlog = 0;
  Status status;
  bool rings_when_idle = false;
  bool abandoned = false;
};

WriteQueue::WriteQueue(std::unique_ptr<Sink> sink, std::shared_ptr<const Doorbell> news)
    : state_(std::make_shared<State>()) {
  state_->sink = std::move(sink);
  state_->news = std::move(news);
  const AllSignalsBlocked blocked;  // They are the main thread's.
  // A write to a stalled reader cannot be interrupted, so the thread shares the state and is
  // never joined.
  std::thread([state = state_] { state->Run(); }).detach();
}

WriteQueue::~WriteQueue() {
  const std::scoped_lock lock(state_->mutex);
  state_->abandoned = true;
  state_->work.Ring();
}

void WriteQueue::Push(std::string bytes, std::string target) {
  State::Lock lock(state_->mutex);
  const std::size_t size = bytes.size();
  state_->Add({.target = std::move(target), .bytes = std::move(bytes), .size = size});
  const bool was_idle = std::exchange(state_->status.is_idle, false);
  lock.unlock();
  if (was_idle) state_->work.Ring();
}

void WriteQueue::Mark(bool syncs, std::function<void()> reached) {
  const std::scoped_lock lock(state_->mutex);
  state_->chunks.push_back({.mark = [syncs, reached = std::move(reached)](Sink& sink) {
    if (syncs) sink.Sync();
    reached();
  }});
  if (std::exchange(state_->status.is_idle, false)) state_->work.Ring();
}

void WriteQueue::RingWhenIdle() {
  const std::scoped_lock lock(state_->mutex);
  state_->rings_when_idle = true;
}

WriteQueue::Status WriteQueue::GetStatus() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->status;
}

}  // namespace dslaunch
