#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "dslaunch/v1/messages.pb.h"
#include "launcher/base/unix_socket.h"
#include "launcher/wire/frames/frame_socket.h"
#include "launcher/wire/frames/rank_frame.h"

namespace dslaunch {

/// Serves libdslaunch to one attempt's ranks, on a Unix socket that only our user can reach.
class RankServer {
 public:
  struct Events {
    std::function<void(v1::StoreRequest)> on_request;
    std::function<void(Rank, v1::Progress)> on_progress;
  };

  /// `local_ranks` holds each rank's LOCAL_RANK.
  RankServer(boost::asio::io_context& io, std::filesystem::path socket_path,
             v1::Assignment assignment, std::vector<std::uint32_t> local_ranks, Events events);
  RankServer(const RankServer&) = delete;
  RankServer& operator=(const RankServer&) = delete;
  ~RankServer();

  void Answer(const v1::StoreReply& reply);

  /// Handles now what the rank has already sent.
  void CatchUp(Rank rank);

 private:
  struct Client {
    std::unique_ptr<FrameSocket> socket;
    std::optional<Rank> rank;  ///< Known once it has said hello.
  };

  void Serve(UniqueFd socket);
  void Handle(std::uint64_t id, std::string_view body);
  [[nodiscard]] rank_frame::Frame Greet(Client& client, const rank_frame::Frame& hello) const;

  boost::asio::io_context* io_;
  std::filesystem::path socket_path_;
  v1::Assignment assignment_;
  std::vector<std::uint32_t> local_ranks_;
  Events events_;
  UnixAcceptor acceptor_;
  /// A client has one request open at most, so its id is also the request's.
  std::map<std::uint64_t, Client> clients_;
  std::uint64_t next_id_ = 0;
};

}  // namespace dslaunch
