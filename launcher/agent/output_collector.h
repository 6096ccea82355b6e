#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "dslaunch/v1/messages.pb.h"
#include "launcher/agent/line_buffer.h"
#include "launcher/agent/output_tail.h"
#include "launcher/base/timer.h"
#include "launcher/base/watched_fd.h"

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

  void Add(Rank rank, UniqueFd out, UniqueFd err);

  /// Call when there may be room again.
  void Resume();

  /// Takes what the rank has written so far, with or without room.
  void CatchUp(Rank rank);

  /// Takes and sends all that is left. Nothing is read afterwards.
  void Finish();

  void ExpectPrompt(Rank rank);

  [[nodiscard]] bool IsHoldingBack() const { return !paused_.empty(); }

  [[nodiscard]] std::vector<std::string> LastLines(Rank rank) const;

 private:
  struct Source {
    Source(boost::asio::io_context& io, Rank of_rank, Stream of_stream, UniqueFd descriptor,
           OutputTail& of_tail);

    Rank rank;
    Stream stream;
    OutputTail* tail;
    std::optional<WatchedFd> fd;  ///< Empty after the stream's end.
    LineBuffer lines;
    Timer unfinished_line;
    bool paused = false;
  };
  struct RankSources {
    RankSources(boost::asio::io_context& io, Rank rank, UniqueFd out, UniqueFd err);

    OutputTail tail;
    std::array<Source, 2> sources;
  };

  void Serve(Source& source);
  void Read(Source& source, std::size_t limit);
  void Emit(const Source& source, std::string bytes);
  void SendBatch();

  boost::asio::io_context* io_;
  Sink sink_;
  std::function<void()> on_activity_;
  std::map<Rank, RankSources> ranks_;
  std::vector<Source*> paused_;
  v1::Output batch_;
  std::size_t batch_size_ = 0;
  Timer batch_due_;
};

}  // namespace dslaunch
