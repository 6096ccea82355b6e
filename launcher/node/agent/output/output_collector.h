#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "dslaunch/v1/messages.pb.h"
#include "launcher/base/timer.h"
#include "launcher/base/watched_fd.h"
#include "launcher/node/agent/output/line_buffer.h"
#include "launcher/node/agent/output/output_tail.h"
#include "launcher/node/agent/output/rings.h"

namespace dslaunch {

/// Reads one attempt's ranks and passes their lines on in batches. Without room downstream it
/// stops reading, and the ranks then wait in their own writes.
class OutputCollector {
 public:
  struct Sink {
    std::function<bool()> has_room;
    std::function<void(v1::Output)> write;
  };

  /// `on_activity` runs whenever a rank is found to have written.
  OutputCollector(boost::asio::io_context& io, Sink sink, std::function<void()> on_activity);

  /// `ring` is the one that goes with `out`.
  void Add(Rank rank, UniqueFd out, UniqueFd err, std::optional<RingReader> ring);

  /// Call when there may be room again.
  void Resume();

  /// Takes what the rank has written so far, with or without room.
  void CatchUp(Rank rank);

  /// Takes and sends all that is left. Nothing is read afterwards.
  void Finish();

  void ExpectPrompt(Rank rank);

  [[nodiscard]] bool IsHoldingBack() const { return is_holding_back_; }

  [[nodiscard]] std::vector<std::string> LastLines(Rank rank) const;
  [[nodiscard]] const OutputTail& TailOf(Rank rank) const { return ranks_.at(rank).tail; }

 private:
  struct Source {
    Source(boost::asio::io_context& io, Rank of_rank, Stream of_stream, UniqueFd descriptor,
           OutputTail& of_tail);

    Rank rank;
    Stream stream;
    OutputTail* tail;
    std::optional<WatchedFd> fd;  ///< Empty after the stream's end.
    std::optional<RingReader> ring;
    LineBuffer lines;
    Timer next_look;  ///< For an unfinished line, or at the ring.
    bool is_queued = false;
    bool was_held_back = false;
  };
  struct RankSources {
    RankSources(boost::asio::io_context& io, Rank rank, UniqueFd out, UniqueFd err);

    OutputTail tail;
    std::array<Source, 2> sources;
  };

  /// What one source has given in a sweep.
  struct Reading {
    explicit Reading(Source& from) : source(&from) {}

    Source* source;
    Clock::time_point began_at = Clock::now();
    std::string bytes;
    bool is_dry = false;
    bool has_ended = false;

    [[nodiscard]] bool HasErrors() const {
      return source->stream == Stream::kStderr && !bytes.empty();
    }

    /// Returns the number of bytes that it added.
    std::size_t ReadOnce();
    void ReadDescriptor(std::size_t most);
  };

  void Enqueue(Source& source);
  void SweepSoon();
  void Sweep();
  void TakeStdoutOf(Rank rank);
  Reading Drain(Source& source, std::size_t limit);
  void Take(const Reading& reading);
  void AwaitMore(const Reading& reading);
  void Emit(const Source& source, std::string bytes);
  void SendBatch();

  boost::asio::io_context* io_;
  Sink sink_;
  std::function<void()> on_activity_;
  std::map<Rank, RankSources> ranks_;
  std::deque<Source*> queue_;  ///< Those that may have something, the longest waiting first.
  Timer next_sweep_;
  bool is_holding_back_ = false;
  v1::Output batch_;
  std::size_t batch_size_ = 0;
  Timer batch_due_;
};

}  // namespace dslaunch
