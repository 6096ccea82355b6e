#include "launcher/node/agent/rank_server.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstring>
#include <utility>

#include "dslaunch/dslaunch.h"
#include "launcher/base/errors.h"
#include "utf8_validity.h"

namespace dslaunch {
namespace {

UniqueFd ListenAt(const std::filesystem::path& path) {
  UniqueFd socket = ListenOnUnixSocket(path.native());
  if (!socket) ThrowErrno("cannot listen at " + path.string());
  return socket;
}

v1::Progress ReadProgress(const rank_frame::Frame& report) {
  v1::Progress progress;
  progress.set_step(report.number);
  const std::size_t fields = std::min(report.fields.size(), 2 * rank_frame::kMaxMetrics);
  for (std::size_t i = 0; i + 1 < fields; i += 2) {
    const std::string& name = report.fields[i];
    double value = 0;
    // Protobuf would refuse the whole message over one name that is not UTF-8.
    if (report.fields[i + 1].size() != sizeof value || !utf8_range::IsStructurallyValid(name)) {
      continue;
    }
    std::memcpy(&value, report.fields[i + 1].data(), sizeof value);
    (*progress.mutable_values())[name] = value;
  }
  return progress;
}

}  // namespace

RankServer::RankServer(boost::asio::io_context& io, std::filesystem::path socket_path,
                       v1::Assignment assignment, std::vector<std::uint32_t> local_ranks,
                       Events events)
    : io_(&io),
      socket_path_(std::move(socket_path)),
      assignment_(std::move(assignment)),
      local_ranks_(std::move(local_ranks)),
      events_(std::move(events)),
      acceptor_(io, ListenAt(socket_path_), std::bind_front(&RankServer::Serve, this)) {}

RankServer::~RankServer() { ::unlink(socket_path_.c_str()); }

void RankServer::Answer(const v1::StoreReply& reply) {
  const auto client = clients_.find(reply.id());
  if (client == clients_.end()) return;
  client->second.socket->Send(rank_frame::Encode({.code = static_cast<std::uint8_t>(reply.status()),
                                                  .number = reply.number(),
                                                  .fields = {reply.value()}}));
}

void RankServer::CatchUp(Rank rank) {
  for (auto next = clients_.begin(); next != clients_.end();) {
    const Client& client = (next++)->second;  // Catching up may remove it.
    if (client.rank == rank) client.socket->CatchUp();
  }
}

void RankServer::Serve(UniqueFd socket) {
  const std::uint64_t id = next_id_++;
  clients_[id].socket = std::make_unique<FrameSocket>(
      *io_, std::move(socket), rank_frame::kMaxFrameSize,
      FrameSocket::Events{.on_frame = [this, id](std::string_view body) { Handle(id, body); },
                          .on_closed = [this, id] { clients_.erase(id); }});
}

void RankServer::Handle(std::uint64_t id, std::string_view body) {
  Client& client = clients_.at(id);
  std::optional<rank_frame::Frame> frame = rank_frame::Decode(body);
  if (!frame) {
    client.socket->Send(rank_frame::Encode(
        {.code = DSLAUNCH_DISCONNECTED,
         .fields = {"the dslaunch agent cannot read this libdslaunch; use one no newer than it"}}));
    clients_.erase(id);
  } else if (!client.rank) {
    client.socket->Send(rank_frame::Encode(Greet(client, *frame)));
  } else if (frame->code == static_cast<std::uint8_t>(rank_frame::Operation::kProgress)) {
    events_.on_progress(*client.rank, ReadProgress(*frame));
  } else {
    v1::StoreRequest request;
    request.set_id(id);
    request.set_rank(*client.rank);
    request.set_operation(frame->code);
    request.set_number(frame->number);
    request.set_timeout_ms(frame->timeout_ms);
    for (std::string& field : frame->fields) request.add_arguments(std::move(field));
    events_.on_request(std::move(request));
  }
}

rank_frame::Frame RankServer::Greet(Client& client, const rank_frame::Frame& hello) const {
  const std::int64_t first = assignment_.first_rank();
  if (hello.code != static_cast<std::uint8_t>(rank_frame::Operation::kHello) ||
      hello.fields.empty() || hello.fields[0] != std::to_string(assignment_.attempt()) ||
      hello.number < first || hello.number - first >= std::ssize(local_ranks_)) {
    return {.code = DSLAUNCH_DISCONNECTED,
            .fields = {fmt::format("rank {} is not on this node in attempt {} of job {}",
                                   hello.number, assignment_.attempt(), assignment_.job_id())}};
  }
  client.rank = static_cast<Rank>(hello.number);
  std::vector<std::string> facts(rank_frame::kHelloFieldCount);
  facts[rank_frame::kWorldSize] = std::to_string(assignment_.world_size());
  facts[rank_frame::kLocalRank] =
      std::to_string(local_ranks_[*client.rank - assignment_.first_rank()]);
  facts[rank_frame::kLocalWorldSize] = std::to_string(local_ranks_.size());
  facts[rank_frame::kNodeRank] = std::to_string(assignment_.node_rank());
  facts[rank_frame::kNodeCount] = std::to_string(assignment_.node_count());
  facts[rank_frame::kOutputIsTerminal] = assignment_.output_is_terminal() ? "1" : "0";
  facts[rank_frame::kJobId] = assignment_.job_id();
  facts[rank_frame::kHost] = assignment_.host();
  return {.code = DSLAUNCH_OK, .fields = std::move(facts)};
}

}  // namespace dslaunch
