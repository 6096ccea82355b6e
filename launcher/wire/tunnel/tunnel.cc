#include "launcher/wire/tunnel/tunnel.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

namespace dslaunch {
namespace {

/// How many bytes were taken, or nothing if the reader is gone.
std::optional<std::size_t> SendSome(int socket, std::string_view bytes) {
  const ssize_t size = ::send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  if (size >= 0) return static_cast<std::size_t>(size);
  if (errno == EAGAIN || errno == EINTR) return 0;
  return std::nullopt;
}

}  // namespace

Tunnel::Tunnel(boost::asio::io_context& io, UniqueFd to_node, UniqueFd from_node, Events events)
    : io_(&io),
      events_(std::move(events)),
      to_node_(io, std::move(to_node)),
      from_node_(io, std::move(from_node)) {
  from_node_.WhenReadable([this] { Read(); });
}

void Tunnel::Send(std::string bytes) {
  Send([bytes = std::move(bytes)]() mutable { return std::exchange(bytes, {}); });
}

void Tunnel::Send(Upload upload) {
  uploads_.push_back(std::move(upload));
  to_node_.WhenWritable([this] { Write(); });
}

void Tunnel::HangUp() { ::shutdown(to_node_.Get(), SHUT_WR); }

void Tunnel::HangUpWhenUnused() {
  hang_up_when_unused_ = true;
  if (is_unused_) HangUp();
}

// One block a turn, so that a long upload never holds up the loop.
void Tunnel::Write() {
  if (outbound_.empty()) FetchOutbound();
  if (outbound_.empty()) return;
  const auto sent = SendSome(to_node_.Get(), std::string_view(outbound_).substr(outbound_sent_));
  if (!sent) return;  // The command is ending, and its stdout will say so.
  outbound_sent_ += *sent;
  if (outbound_sent_ == outbound_.size()) {
    outbound_ = std::string();
    outbound_sent_ = 0;
  }
  to_node_.WhenWritable([this] { Write(); });
}

void Tunnel::FetchOutbound() {
  try {
    for (; !uploads_.empty(); uploads_.pop_front()) {
      outbound_ = uploads_.front()();
      if (!outbound_.empty()) return;
    }
  } catch (const std::exception& error) {
    uploads_.clear();
    events_.on_error(error.what());
  }
  if (!local_) return;
  ReadBuffer buffer;
  const auto bytes = ReadSome(local_->Get(), buffer);
  if (!bytes) {
    is_unused_ = true;
    if (hang_up_when_unused_) HangUp();
  } else if (bytes->empty()) {
    local_->WhenReadable([this] { Write(); });
  } else {
    outbound_ = *bytes;
  }
}

void Tunnel::Read() {
  ReadBuffer buffer;  // Left uninitialised: read fills it.
  const auto bytes = ReadSome(from_node_.Get(), buffer);
  if (!bytes) {
    local_.reset();
    events_.on_end();
    return;
  }
  if (local_) {
    Deliver(*bytes);
    return;
  }
  try {
    ReadWords(*bytes);
  } catch (const std::exception& error) {
    events_.on_error(error.what());
  }
  Deliver(inbound_);
}

void Tunnel::ReadWords(std::string_view bytes) {
  words_.Feed(bytes);
  while (const auto line = words_.Next()) {
    if (line->word != word::kReady) {
      events_.on_word(*line);
      continue;
    }
    auto [ours, theirs] = MakeSocketPair();
    local_.emplace(*io_, std::move(ours));
    local_->WhenReadable([this] { Write(); });
    inbound_ = words_.TakeRest();
    events_.on_ready(std::move(theirs));
  }
}

void Tunnel::Deliver(std::string_view bytes) {
  if (!bytes.empty()) bytes.remove_prefix(SendSome(local_->Get(), bytes).value_or(bytes.size()));
  inbound_ = std::string(bytes);  // They may be its own.
  if (inbound_.empty()) {
    from_node_.WhenReadable([this] { Read(); });
  } else {
    local_->WhenWritable([this] { Deliver(inbound_); });
  }
}

}  // namespace dslaunch
