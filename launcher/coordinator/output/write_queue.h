#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "launcher/coordinator/output/doorbell.h"

namespace dslaunch {

/// Where a WriteQueue's bytes end up. It is used on the queue's thread, and may block.
class Sink {
 public:
  struct Result {
    std::size_t taken = 0;  ///< Written or given up on; the rest is offered again.
    int error = 0;
  };

  Sink() = default;
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;
  virtual ~Sink() = default;

  virtual Result Write(const std::string& target, std::string_view bytes) = 0;

  /// Puts what it has written on the disk.
  virtual void Sync() {}

  /// A pipe or socket whose reader's leaving counts as EPIPE even with nothing to write, or -1.
  [[nodiscard]] virtual int Watched() const { return -1; }
};

/// Feeds a Sink in order from a thread of its own, so that Push never waits for it. A backlog
/// beyond kMaxMemoryBytes waits in a temporary file. Thread-safe.
class WriteQueue {
 public:
  static constexpr std::size_t kFullBytes = std::size_t{2} << 20;
  static constexpr std::size_t kMaxMemoryBytes = std::size_t{8} << 20;

  struct Status {
    bool is_idle = true;
    /// The backlog has passed kFullBytes, and is not yet down to half of that.
    bool is_full = false;
    /// The temporary file can take no more, so the backlog is growing in memory.
    bool is_overflowing = false;
    int first_error = 0;
    /// A write has failed, as opposed to the reader leaving with nothing more to read.
    bool has_lost_bytes = false;
    std::uint64_t bytes_taken = 0;
  };

  /// Rings `news` on the first error and when it is no longer full.
  WriteQueue(std::unique_ptr<Sink> sink, std::shared_ptr<const Doorbell> news);
  WriteQueue(const WriteQueue&) = delete;
  WriteQueue& operator=(const WriteQueue&) = delete;
  /// Abandons the backlog, and does not wait for a write that is blocked.
  ~WriteQueue();

  void Push(std::string bytes, std::string target = {});

  /// `reached` runs on the queue's thread, once all before it is written, and perhaps synced.
  void Mark(bool syncs, std::function<void()> reached);

  /// From now on, also rings whenever the backlog is gone.
  void RingWhenIdle();

  [[nodiscard]] Status GetStatus() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace dslaunch
