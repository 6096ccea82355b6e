#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <list>
#include <optional>

#include "dslaunch/v1/council.pb.h"
#include "launcher/wire/council/calls.h"
#include "launcher/wire/frames/frame_socket.h"

// A coordinator on another machine keeps the job's record and output there. The launching machine
// copies them to its own folder, which changes nothing if the two are one.

namespace dslaunch {

/// How long each of the two waits for the other.
inline constexpr Duration kLongestSeparation = std::chrono::hours(1);

[[nodiscard]] internal::MirrorRequest MakeMirrorRequest(const std::filesystem::path& folder);

/// Throws std::system_error.
void MirrorOutput(const std::filesystem::path& folder, const internal::MirrorReply& reply);

class MirrorServer {
 public:
  MirrorServer(boost::asio::io_context& io, Porter& porter, std::filesystem::path folder,
               std::uint64_t epoch);
  MirrorServer(const MirrorServer&) = delete;
  MirrorServer& operator=(const MirrorServer&) = delete;
  ~MirrorServer();

  /// A final one only once all output is written.
  void SetRecord(v1::JobRecord record);
  void SetSuccession(const v1::Succession& succession) { *news_.mutable_succession() = succession; }
  /// Calls back later.
  void WhenCollected(std::function<void()> done);

 private:
  void Serve(UniqueFd socket);
  [[nodiscard]] internal::MirrorReply Answer(const internal::MirrorRequest& request) const;

  boost::asio::io_context* io_;
  Porter* porter_;
  std::filesystem::path folder_;
  std::uint64_t epoch_;
  internal::MirrorReply news_;
  std::list<std::optional<FrameSocket>> envoys_;
  bool is_collected_ = false;
  std::function<void()> on_collected_;
};

}  // namespace dslaunch
