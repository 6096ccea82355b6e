#pragma once

#include <functional>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "launcher/coordinator/council/archive.h"
#include "launcher/model/council/council.h"
#include "launcher/wire/council/calls.h"
#include "launcher/wire/frames/frame_socket.h"

namespace dslaunch {

/// Runs this machine's Council: gives it a clock, an archive and lines to the others.
class Chamber {
 public:
  struct Options {
    v1::Councillor self;
    Duration timeout{};
    SharedCredential credential;  ///< Null if the job has only this machine.
  };

  /// The porter must outlive it.
  Chamber(boost::asio::io_context& io, Porter& porter, Options options, Archive archive);
  Chamber(const Chamber&) = delete;
  Chamber& operator=(const Chamber&) = delete;
  ~Chamber();

  [[nodiscard]] Council& GetCouncil() { return council_; }
  [[nodiscard]] const Council& GetCouncil() const { return council_; }
  [[nodiscard]] const v1::Councillor& Self() const { return options_.self; }
  [[nodiscard]] int ArchiveDescriptor() const { return archive_.Descriptor(); }

  /// It runs after each message and tick, and must not destroy the chamber.
  void Observe(std::function<void()> on_change) { on_change_ = std::move(on_change); }

  /// Releases all the others, and takes no further part. Calls back when they have gone, or after a
  /// moment, with whether those that may not have heard could still elect a leader.
  void Dissolve(std::function<void(bool may_go_on)> done);

 private:
  struct Line {
    std::optional<FrameSocket> socket;
    CouncillorId peer = 0;
    std::size_t backlog = 0;  ///< After the latest message.
    Clock::time_point heard_at = Clock::now();
  };
  using Lines = std::list<Line>;

  void Tick();
  void Send(const internal::CouncilMessage& message);
  void Call(CouncillorId peer);
  void Open(UniqueFd socket, CouncillorId peer);
  void OnFrame(Line& line, std::string_view body);
  void OnClosed(Lines::iterator line);
  /// The one that it was last heard on, or null.
  [[nodiscard]] Line* LineTo(CouncillorId peer);
  void Keep(std::span<const internal::Entry> added, bool is_whole);
  void EndDissolution();

  boost::asio::io_context* io_;
  Porter* porter_;
  Options options_;
  Archive archive_;
  Council council_;
  std::function<void()> on_change_;
  Timer timer_;
  Lines lines_;
  std::map<CouncillorId, Caller> callers_;
  std::map<CouncillorId, Clock::time_point> called_at_;
  std::map<CouncillorId, std::string> unsent_;  ///< The latest frame, while there is no line.
  bool is_dissolved_ = false;
  std::set<CouncillorId> unreleased_;
  std::function<void(bool)> on_dissolved_;
};

}  // namespace dslaunch
