#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>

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
  struct Events {
    std::function<bool()> has_room;
    std::function<void(v1::Output)> on_batch;
    /// A rank is found to have written.
    std::function<void()> on_activity;
  };

  OutputCollector(boost::asio::io_context& io, Events events);

  /// `ring` is the one that goes with `out`.
  void Add(Rank rank, UniqueFd out, UniqueFd err, std::optional<RingReader> ring);

  /// Call when there may be room again.
  void Resume();

  /// Takes what the rank has written so far, with or without room.
  void CatchUp(Rank rank);

  /// The same, and sends it at once, unfinished lines too.
  void SendNow(Rank rank);

  /// Takes and sends all that is left. Nothing is read afterwards.
  void Finish();

  void ExpectPrompt(Rank rank);

  [[nodiscard]] bool IsHoldingBack() const { return is_holding_back_; }

  [[nodiscard]] const OutputTail& TailOf(Rank rank) const { return ranks_.at(rank).tail; }

 private:
  /// The reading end of a rank's stdout or stderr.
  struct Inflow {
    Inflow(boost::asio::io_context& io, Rank of_rank, Stream of_stream, UniqueFd descriptor,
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
  struct RankInflows {
    RankInflows(boost::asio::io_context& io, Rank rank, UniqueFd out, UniqueFd err);

    OutputTail tail;
    std::array<Inflow, 2> inflows;
  };

  /// What one inflow has given in a sweep.
  struct Reading {
    explicit Reading(Inflow& from) : inflow(&from) {}

    Inflow* inflow;
    Clock::time_point began_at = Clock::now();
    std::string bytes;
    bool is_dry = false;
    bool has_ended = false;

    [[nodiscard]] bool HasErrors() const {
      return inflow->stream == Stream::kStderr && !bytes.empty();
    }

    /// Returns the number of bytes that it added.
    std::size_t ReadOnce();
    void ReadDescriptor(std::size_t most);
  };

  void Enqueue(Inflow& inflow);
  void SweepSoon();
  void Sweep();
  void TakeStdoutOf(Rank rank);
  Reading Drain(Inflow& inflow, std::size_t limit);
  void Take(const Reading& reading);
  void AwaitMore(const Reading& reading);
  void Emit(const Inflow& inflow, std::string bytes);
  void SendBatch();

  boost::asio::io_context* io_;
  Events events_;
  std::map<Rank, RankInflows> ranks_;
  std::deque<Inflow*> queue_;  ///< Those that may have something, the longest waiting first.
  Timer next_sweep_;
  bool is_holding_back_ = false;
  v1::Output batch_;
  std::size_t batch_size_ = 0;
  Timer batch_due_;
};

}  // namespace dslaunch
