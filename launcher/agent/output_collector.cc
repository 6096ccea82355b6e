#include "launcher/agent/output_collector.h"

#include <unistd.h>

#include <cerrno>
#include <utility>

#include "launcher/base/system.h"

namespace dslaunch {
namespace {

constexpr std::size_t kTurnSize = 64U << 10U;
constexpr std::size_t kBatchSize = 256U << 10U;

/// The most that a pipe can hold. Past it, the writer is some child that is still running.
constexpr std::size_t kLargestPipe = 1U << 20U;

}  // namespace

OutputCollector::Source::Source(boost::asio::io_context& io, Rank of_rank, Stream of_stream,
                                UniqueFd descriptor, OutputTail& of_tail)
    : rank(of_rank),
      stream(of_stream),
      tail(&of_tail),
      fd(std::in_place, io, std::move(descriptor)),
      unfinished_line(io) {}

OutputCollector::RankSources::RankSources(boost::asio::io_context& io, Rank rank, UniqueFd out,
                                          UniqueFd err)
    : sources{Source(io, rank, Stream::kStdout, std::move(out), tail),
              Source(io, rank, Stream::kStderr, std::move(err), tail)} {}

OutputCollector::OutputCollector(boost::asio::io_context& io, Sink sink,
                                 std::function<void()> on_activity)
    : io_(&io), sink_(std::move(sink)), on_activity_(std::move(on_activity)), batch_due_(io) {}

void OutputCollector::Add(Rank rank, UniqueFd out, UniqueFd err) {
  RankSources& added =
      ranks_.try_emplace(rank, *io_, rank, std::move(out), std::move(err)).first->second;
  for (Source& source : added.sources) source.fd->WhenReadable([this, &source] { Serve(source); });
}

void OutputCollector::Resume() {
  // Longest waiting first, and only while there is room, so that no rank starves.
  std::vector<Source*> waiting = std::exchange(paused_, {});
  auto next = waiting.begin();
  for (; next != waiting.end() && sink_.has_room(); ++next) {
    (*next)->paused = false;
    (*next)->lines.Resume(Clock::now());
    Serve(**next);
  }
  paused_.insert(paused_.begin(), next, waiting.end());
}

void OutputCollector::CatchUp(Rank rank) {
  for (Source& source : ranks_.at(rank).sources) Read(source, kLargestPipe);
}

void OutputCollector::Finish() {
  for (auto& [rank, of_rank] : ranks_) {
    for (Source& source : of_rank.sources) {
      Read(source, kLargestPipe);
      Emit(source, source.lines.Flush());
      source.fd.reset();
    }
  }
  paused_.clear();
  SendBatch();
}

void OutputCollector::ExpectPrompt(Rank rank) {
  for (Source& source : ranks_.at(rank).sources) source.lines.ExpectPrompt();
}

std::vector<std::string> OutputCollector::LastLines(Rank rank) const {
  return ranks_.at(rank).tail.LastLines();
}

void OutputCollector::Serve(Source& source) {
  if (!source.fd || source.paused) return;
  if (!sink_.has_room()) {
    source.paused = true;
    paused_.push_back(&source);
    on_activity_();
    return;
  }
  // Reading comes first: the line's end may be there although its time is up.
  Read(source, kTurnSize);
  if (!source.fd) return;
  if (const auto deadline = source.lines.Deadline()) {
    if (*deadline <= Clock::now()) {
      Emit(source, source.lines.Flush());
    } else {
      source.unfinished_line.StartAt(*deadline, [this, &source] { Serve(source); });
    }
  }
  source.fd->WhenReadable([this, &source] { Serve(source); });
}

void OutputCollector::Read(Source& source, std::size_t limit) {
  for (std::size_t total = 0; source.fd && total < limit;) {
    // A pty gives 4 KiB a call, so calls are gathered into one block.
    std::array<char, kTurnSize> buffer;
    std::size_t size = 0;
    ssize_t got = 0;
    while (size < buffer.size() &&
           (got = ::read(source.fd->Get(), &buffer[size], buffer.size() - size)) > 0) {
      size += static_cast<std::size_t>(got);
    }
    // A pty ends with EIO.
    const bool ended = got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR);
    if (size > 0) {
      on_activity_();
      source.tail->Add(source.stream, {buffer.data(), size});
      Emit(source, source.lines.Add({buffer.data(), size}, Clock::now()));
    }
    if (ended) {
      Emit(source, source.lines.Flush());
      source.fd.reset();
    }
    if (size < buffer.size()) return;
    total += size;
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
