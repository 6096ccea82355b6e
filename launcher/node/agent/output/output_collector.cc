#include "launcher/node/agent/output/output_collector.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>
#include <vector>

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

OutputCollector::Inflow::Inflow(boost::asio::io_context& io, Rank of_rank, Stream of_stream,
                                UniqueFd descriptor, OutputTail& of_tail)
    : rank(of_rank),
      stream(of_stream),
      tail(&of_tail),
      fd(std::in_place, io, std::move(descriptor)),
      next_look(io) {}

OutputCollector::RankInflows::RankInflows(boost::asio::io_context& io, Rank rank, UniqueFd out,
                                          UniqueFd err)
    : inflows{Inflow(io, rank, Stream::kStdout, std::move(out), tail),
              Inflow(io, rank, Stream::kStderr, std::move(err), tail)} {}

OutputCollector::OutputCollector(boost::asio::io_context& io, Events events)
    : io_(&io), events_(std::move(events)), next_sweep_(io), batch_due_(io) {}

void OutputCollector::Add(Rank rank, UniqueFd out, UniqueFd err, std::optional<RingReader> ring) {
  RankInflows& added =
      ranks_.try_emplace(rank, *io_, rank, std::move(out), std::move(err)).first->second;
  added.inflows.front().ring = ring;
  for (Inflow& inflow : added.inflows)
    inflow.fd->WhenReadable([this, &inflow] { Enqueue(inflow); });
}

void OutputCollector::Resume() {
  if (!is_holding_back_ || !events_.has_room()) return;
  is_holding_back_ = false;
  for (Inflow* inflow : queue_) inflow->was_held_back = true;
  SweepSoon();
}

void OutputCollector::CatchUp(Rank rank) {
  for (Inflow& inflow : ranks_.at(rank).inflows) Drain(inflow, kLargestPipe);
}

void OutputCollector::SendNow(Rank rank) {
  CatchUp(rank);
  for (Inflow& inflow : ranks_.at(rank).inflows) Emit(inflow, inflow.lines.Flush());
  SendBatch();
}

void OutputCollector::Finish() {
  for (auto& [rank, of_rank] : ranks_) {
    for (Inflow& inflow : of_rank.inflows) {
      Drain(inflow, kLargestPipe);
      Emit(inflow, inflow.lines.Flush());
      inflow.fd.reset();
    }
  }
  queue_.clear();
  is_holding_back_ = false;
  SendBatch();
}

void OutputCollector::ExpectPrompt(Rank rank) {
  for (Inflow& inflow : ranks_.at(rank).inflows) {
    inflow.lines.ExpectPrompt();
    Enqueue(inflow);  // It may be held already.
  }
}

std::size_t OutputCollector::Reading::ReadOnce() {
  if (is_dry) return 0;
  const std::size_t before = bytes.size();
  if (inflow->fd && inflow->ring && inflow->ring->IsOpen()) {
    // What is in the pipe now is newer than all that the ring will hold until the pipe is read.
    int unread = 0;
    ::ioctl(inflow->fd->Get(), FIONREAD, &unread);
    inflow->ring->TakeInto(bytes);
    if (unread > 0) ReadDescriptor(static_cast<std::size_t>(unread));
  } else {
    ReadDescriptor(kPipeSize);
    if (inflow->ring) inflow->ring->OpenIfWanted();
  }
  is_dry = bytes.size() == before;
  return bytes.size() - before;
}

void OutputCollector::Reading::ReadDescriptor(std::size_t most) {
  std::array<char, kPipeSize> buffer;
  const ssize_t got =
      inflow->fd ? ::read(inflow->fd->Get(), buffer.data(), std::min(most, buffer.size())) : 0;
  has_ended = got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR);  // A pty ends with EIO.
  if (got <= 0) return;
  if (!bytes.empty()) bytes.reserve(kPipeSize);  // A flood, which is spared the copies of growing.
  bytes.append(buffer.data(), static_cast<std::size_t>(got));
}

void OutputCollector::Enqueue(Inflow& inflow) {
  if (!inflow.fd || std::exchange(inflow.is_queued, true)) return;
  queue_.push_back(&inflow);
  SweepSoon();
}

void OutputCollector::SweepSoon() {
  if (queue_.empty() || is_holding_back_ || next_sweep_.IsRunning()) return;
  next_sweep_.StartAfter(Duration(0), [this] { Sweep(); });
}

// A pty gives 4 KiB a call, and a second call at once would sleep until the kernel has refilled it.
// So the inflows are read in turn, round after round, and each one's bytes make one block.
void OutputCollector::Sweep() {
  if (queue_.empty()) return;
  if (!events_.has_room()) {
    is_holding_back_ = true;
    events_.on_activity();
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
      if (reading.inflow->stream != stream) continue;
      if (reading.HasErrors()) TakeStdoutOf(reading.inflow->rank);
      Take(reading);
      AwaitMore(reading);
    }
  }
  SweepSoon();
}

// A pty shows its bytes later than a pipe does, so an error would overtake what led up to it.
void OutputCollector::TakeStdoutOf(Rank rank) {
  AwaitMore(Drain(ranks_.at(rank).inflows.front(), kUsualBacklog));
}

OutputCollector::Reading OutputCollector::Drain(Inflow& inflow, std::size_t limit) {
  Reading reading(inflow);
  while (!reading.is_dry && reading.bytes.size() < limit) reading.ReadOnce();
  Take(reading);
  return reading;
}

void OutputCollector::Take(const Reading& reading) {
  Inflow& inflow = *reading.inflow;
  const bool was_held_back = std::exchange(inflow.was_held_back, false);
  if (!reading.bytes.empty()) {
    events_.on_activity();
    // With nothing to read, the pause would have been the rank's own.
    if (was_held_back) inflow.lines.Resume(Clock::now());
    inflow.tail->Add(inflow.stream, reading.bytes);
    Emit(inflow, inflow.lines.Add(reading.bytes, Clock::now()));
  }
  if (reading.has_ended) {
    Emit(inflow, inflow.lines.Flush());
    inflow.fd.reset();
  }
}

void OutputCollector::AwaitMore(const Reading& reading) {
  Inflow& inflow = *reading.inflow;
  if (!inflow.fd) return;
  // Only a reading that began after the deadline shows that the line's end had not come by then.
  if (const auto deadline = inflow.lines.Deadline()) {
    if (*deadline <= reading.began_at) {
      Emit(inflow, inflow.lines.Flush());
    } else {
      inflow.next_look.StartAt(*deadline, [this, &inflow] { Enqueue(inflow); });
    }
  }
  if (!reading.is_dry) {
    Enqueue(inflow);
  } else if (inflow.ring && inflow.ring->IsOpen()) {
    inflow.next_look.StartAfter(inflow.ring->TimeToNextLook(),
                                [this, &inflow] { Enqueue(inflow); });
  } else {
    inflow.fd->WhenReadable([this, &inflow] { Enqueue(inflow); });
  }
}

void OutputCollector::Emit(const Inflow& inflow, std::string bytes) {
  if (bytes.empty()) return;
  batch_size_ += bytes.size();
  v1::Output::Block& block = *batch_.add_blocks();
  block.set_rank(inflow.rank);
  block.set_is_stderr(inflow.stream == Stream::kStderr);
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
  events_.on_batch(std::exchange(batch_, {}));
}

}  // namespace dslaunch
