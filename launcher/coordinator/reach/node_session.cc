#include "launcher/coordinator/reach/node_session.h"

#include <utility>

#include "launcher/wire/tunnel/ticket.h"
#include "launcher/wire/tunnel/user_files.h"

namespace dslaunch {

NodeSession::NodeSession(boost::asio::io_context& io, SessionOrders orders)
    : io_(&io), orders_(std::move(orders)), finish_(io) {}

void NodeSession::HangUp() {
  if (tunnel_) tunnel_->HangUp();
}

void NodeSession::HangUpWhenUnused() {
  if (tunnel_) tunnel_->HangUpWhenUnused();
}

Tunnel& NodeSession::OpenTunnel(UniqueFd to_node, UniqueFd from_node) {
  Tunnel::Events events{
      .on_word = [this](const WordReader::Line& line) { OnWord(line); },
      .on_ready =
          [this](UniqueFd connection) {
            SetWait("its agent has started, but has not greeted the launcher");
            orders_.on_connection(std::move(connection));
          },
      .on_error =
          [this](std::string reason) { Finish(SessionEnd::Kind::kFinal, std::move(reason)); },
      .on_end = [this] { OnStreamEnd(); }};
  return tunnel_.emplace(*io_, std::move(to_node), std::move(from_node), std::move(events));
}

void NodeSession::SendTicket() {
  v1::Ticket ticket = orders_.ticket;
  if (ticket.has_start() && orders_.is_retry) {
    orders_.staged = std::make_shared<const v1::Manifest>(ListForRetry(*orders_.staged));
  }
  if (ticket.has_start()) *ticket.mutable_start()->mutable_staged() = *orders_.staged;
  tunnel_->Send(EncodeTicket(ticket));
  has_sent_ticket_ = true;
  SetWait("its agent has not started");
}

void NodeSession::OnWord(const WordReader::Line& line) {
  if (line.word == word::kFailed) {
    Finish(SessionEnd::Kind::kFinal, line.text);
  } else if (line.word == word::kNeed) {
    SetWait("the --stage files have not arrived");
    tunnel_->Send(UploadFiles(orders_.staged, line.text));
  }
}

void NodeSession::Finish(SessionEnd::Kind kind, std::string reason) {
  if (finish_.IsRunning()) return;
  finish_.StartAfter(
      {}, [on_end = orders_.on_end, end = SessionEnd{kind, std::move(reason)}] { on_end(end); });
}

}  // namespace dslaunch
