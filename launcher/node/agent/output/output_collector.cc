#include "launcher/node/agent/output/output_collector.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "launcher/base/system.h"

namespace dslaunch {
namespace {

constexpr std::size_t kPipeSize = 64U << 10U;
constexpr std::size_t kBatchSize = 256U << 10U;

/// More than a pty holds, or a pipe that nobody has enlarged.
constexpr std::size_t kUsualBacklog = 2 * kPipeSize;

/// The most that a pipe can hold. Past it, the writer is some child that is still running.
constexpr std::size_t kLargestPipe = 1U << 20U;

}  // namespace

OutputCollector::Source::Source(boost::asio::io_context& io, Rank of_rank, Stream of_stream,
                                UniqueFd descriptor, OutputTail& of_tail)
    : rank(of_rank),
      stream(of_stream),
      tail(&of_tail),
      fd(std::in_place, io, std::move(descriptor)),
      next_look(io) {}

OutputCollector::RankSources::RankSources(boost::asio::io_context& io, Rank rank, UniqueFd out,
                                          UniqueFd err)
    : sources{Source(io, rank, Stream::kStdout, std::move(out), tail),
              Source(io, rank, Stream::kStderr, std::move(err), tail)} {}

OutputCollector::OutputCollector(boost::asio::io_context& io, Sink sink,
                                 std::function<void()> on_activity)
    : io_(&io),
      sink_(std::move(sink)),
      on_activity_(std::move(on_activity)),
      next_sweep_(io),
      batch_due_(io) {}

void OutputCollector::Add(Rank rank, UniqueFd out, UniqueFd err, std::optional<RingReader> ring) {
  RankSources& added =
      ranks_.try_emplace(rank, *io_, rank, std::move(out), std::move(err)).first->second;
  added.sources.front().ring = ring;
  for (Source& source : added.sources)
    source.fd->WhenReadable([this, &source] { Enqueue(source); });
}

void OutputCollector::Resume() {
  if (!is_holding_back_ || !sink_.has_room()) return;
  is_holding_back_ = false;
  for (Source* source : queue_) source->was_held_back = true;
  SweepSoon();
}

void OutputCollector::CatchUp(Rank rank) {
  for (Source& source : ranks_.at(rank).sources) Drain(source, kLargestPipe);
}

void OutputCollector::Finish() {
  for (auto& [rank, of_rank] : ranks_) {
    for (Source& source : of_rank.sources) {
      Drain(source, kLargestPipe);
      Emit(source, source.lines.Flush());
      source.fd.reset();
    }
  }
  queue_.clear();
  is_holding_back_ = false;
  SendBatch();
}

void OutputCollector::ExpectPrompt(Rank rank) {
  for (Source& source : ranks_.at(rank).sources) {
    source.lines.ExpectPrompt();
    Enqueue(source);  // It may be held already.
  }
}

std::vector<std::string> OutputCollector::LastLines(Rank rank) const {
  return ranks_.at(rank).tail.LastLines();
}

std::size_t OutputCollector::Reading::ReadOnce() {
  if (is_dry) return 0;
  const std::size_t before = bytes.size();
  if (source->fd && source->ring && source->ring->IsOpen()) {
    // What is in the pipe now is newer than all that the ring will hold until the pipe is read.
    int unread = 0;
    ::ioctl(source->fd->Get(), FIONREAD, &unread);
    source->ring->TakeInto(bytes);
    if (unread > 0) ReadDescriptor(static_cast<std::size_t>(unread));
  } else {
    ReadDescriptor(kPipeSize);
    if (source->ring) source->ring->OpenIfWanted();
  }
  is_dry = bytes.size() == before;
  return bytes.size() - before;
}

void OutputCollector::Reading::ReadDescriptor(std::size_t most) {
  std::array<char, kPipeSize> buffer;
  const ssize_t got =
      source->fd ? ::read(source->fd->Get(), buffer.data(), std::min(most, buffer.size())) : 0;
  has_ended = got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR);  // A pty ends with EIO.
  if (got <= 0) return;
  if (!bytes.empty()) bytes.reserve(kPipeSize);  // A flood, which is spared the copies of growing.
  bytes.append(buffer.data(), static_cast<std::size_t>(got));
}

void OutputCollector::Enqueue(Source& source) {
  if (!source.fd || std::exchange(source.is_queued, true)) return;
  queue_.push_back(&source);
  SweepSoon();
}

void OutputCollector::SweepSoon() {
  if (queue_.empty() || is_holding_back_ || next_sweep_.IsRunning()) return;
  next_sweep_.StartAfter(Duration(0), [this] { Sweep(); });
}

// A pty gives 4 KiB a call, and a second call at once would sleep until the kernel has refilled it.
// So the sources are read in turn, round after round, and each one's bytes make one block.
void OutputCollector::Sweep() {
  if (queue_.empty()) return;
  if (!sink_.has_room()) {
    is_holding_back_ = true;
    on_activity_();
    return;
  }
  std::vector<Reading> readings;
  std::size_t total = 0;
  for (; !queue_.empty() && total < kBatchSize; queue_.pop_front()) {
    queue_.front()->is_queued = false;
    total += readings.emplace_back(*queue_.front()).ReadOnce();
    if (readings.back().HasErrors()) total += kUsualBacklog;  // What TakeStdoutOf may add.
  }
  while (total < kBatchSize && !std::ranges::all_of(readings, &Reading::is_dry)) {
    for (Reading& reading : readings) total += total < kBatchSize ? reading.ReadOnce() : 0;
  }
  for (const Stream stream : {Stream::kStdout, Stream::kStderr}) {
    for (const Reading& reading : readings) {
      if (reading.source->stream != stream) continue;
      if (reading.HasErrors()) TakeStdoutOf(reading.source->rank);
      Take(reading);
      AwaitMore(reading);
    }
  }
  SweepSoon();
}

// A pty shows its bytes later than a pipe does, so an error would overtake what led up to it.
void OutputCollector::TakeStdoutOf(Rank rank) {
  AwaitMore(Drain(ranks_.at(rank).sources.front(), kUsualBacklog));
}

OutputCollector::Reading OutputCollector::Drain(Source& source, std::size_t limit) {
  Reading reading(source);
  while (!reading.is_dry && reading.bytes.size() < limit) reading.ReadOnce();
  Take(reading);
  return reading;
}

void OutputCollector::Take(const Reading& reading) {
  Source& source = *reading.source;
  const bool was_held_back = std::exchange(source.was_held_back, false);
  if (!reading.bytes.empty()) {
    on_activity_();
    // With nothing to read, the pause would have been the rank's own.
    if (was_held_back) source.lines.Resume(Clock::now());
    source.tail->Add(source.stream, reading.bytes);
    Emit(source, source.lines.Add(reading.bytes, Clock::now()));
  }
  if (reading.has_ended) {
    Emit(source, source.lines.Flush());
    source.fd.reset();
  }
}

void OutputCollector::AwaitMore(const Reading& reading) {
  Source& source = *reading.source;
  if (!source.fd) return;
  // Only a reading that began after the deadline shows that the line's end had not come by then.
  if (const auto deadline = source.lines.Deadline()) {
    if (*deadline <= reading.began_at) {
      Emit(source, source.lines.Flush());
    } else {
      source.next_look.StartAt(*deadline, [this, &source] { Enqueue(source); });
    }
  }
  if (!reading.is_dry) {
    Enqueue(source);
  } else if (source.ring && source.ring->IsOpen()) {
    source.next_look.StartAfter(source.ring->TimeToNextLook(),
                                [this, &source] { Enqueue(source); });
  } else {
    source.fd->WhenReadable([this, &source] { Enqueue(source); });
  }
}

void OutputCollector::Emit(const Source& source, std::string bytes) {
  if (bytes.empty()) return;
  batch_size_ += bytes.size();
  v1::Output::Block& block = *batch_.add_blocks();
  block.set_rank(source.rank);
  block.set_is_stderr(source.stream == Stream::kStderr);
  block.set_data(std::move(bytes));
  block.set_unix_us(UnixMicroseconds());
  if (batch_size_ >= kBatchSize) {
    SendBatch();
  } else if (!batch_due_.IsRunning()) {
    batch_due_.StartAfter(std::chrono::milliseconds(1), [this] { SendBatch(); });
  }
}

void OutputCollector::SendBatch() {
  if (batch_size_ == 0) return;
  batch_size_ = 0;
  sink_.write(std::exchange(batch_, {}));
}

}  // namespace dslaunch
