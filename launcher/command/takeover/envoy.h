#pragma once

#include <filesystem>
#include <functional>
#include <list>
#include <optional>
#include <string>

#include "dslaunch/v1/council.pb.h"
#include "launcher/wire/council/coordinator_search.h"
#include "launcher/wire/frames/frame_socket.h"

namespace dslaunch {

/// Stands in on the launching machine for a coordinator that is now on another. It mirrors the
/// job's folder, passes on what `dslaunch status` and the like ask, and writes the reports.
class Envoy {
 public:
  struct Events {
    /// The job has ended and all is here, or no coordinator has answered for very long.
    std::function<void()> on_done;
    /// No coordinator seems to be left. It comes again and again.
    std::function<void()> on_deserted;
  };

  Envoy(boost::asio::io_context& io, std::filesystem::path folder, v1::CouncilFile file,
        Events events);

 private:
  /// A command, and its own connection to the coordinator.
  struct Client {
    Client(boost::asio::io_context& io, SharedCredential credential)
        : caller(io, std::move(credential)) {}

    Caller caller;
    std::optional<FrameSocket> here;
    std::optional<FrameSocket> there;
    std::string unsent;
  };

  void Search();
  void OnFound(UniqueFd socket, const v1::Councillor& coordinator);
  void OnDeserted() const;
  void Ask();
  void OnReply(std::string_view body);
  void OnNews(const internal::MirrorReply& news);
  void Serve(UniqueFd socket);
  void PassOwedStopOn();
  /// In a shared folder, the coordinator writes the ending itself.
  void WatchRecord();
  void WriteReports(const v1::Report& report) const;

  boost::asio::io_context* io_;
  std::filesystem::path folder_;
  v1::CouncilFile file_;
  Events events_;
  CoordinatorSearch search_;
  v1::Councillor coordinator_;
  std::optional<FrameSocket> mirror_;
  Timer timer_;  ///< The next request, or the end of our patience.
  Timer record_watch_;
  bool has_all_ = false;
  std::optional<UnixAcceptor> acceptor_;
  std::list<Client> clients_;
  std::optional<Client> stopper_;
};

}  // namespace dslaunch
