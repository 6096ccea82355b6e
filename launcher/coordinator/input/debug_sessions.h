#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "dslaunch/v1/debugger.pb.h"
#include "dslaunch/v1/events.pb.h"
#include "dslaunch/v1/messages.pb.h"
#include "launcher/base/timer.h"
#include "launcher/base/types.h"
#include "launcher/coordinator/output/console.h"

namespace dslaunch {

/// The ranks that are in the debugger, and who is at each: somebody who has attached, or else the
/// person at the job's own terminal.
class DebugSessions {
 public:
  /// Tells apart the commands that attach.
  using Client = std::uint64_t;
  using Show = std::function<void(v1::DebuggerView)>;

  /// From a rank's first prompt until it runs on.
  struct Session {
    NodeId node = 0;
    bool is_at_prompt = false;
    std::string history;  ///< The end of what the rank printed and the debugger wrote.
    std::string page;     ///< The end of what the debugger wrote since the rank last ran.
  };

  struct Events {
    std::function<void(NodeId, v1::DebuggerKeys)> send;
    /// Never comes from within a call.
    std::function<void(internal::Event::Debugging)> on_debugging;
  };

  /// The job's own.
  struct Terminal {
    std::function<void()> on_change;
    /// These two are for the rank that is at it.
    std::function<void(std::string_view)> on_screen;
    std::function<void(const v1::Output::Block&)> on_printed;
  };

  DebugSessions(boost::asio::io_context& io, std::string job_id, Console& console, Events events);

  /// An attempt begins.
  void Open(std::uint32_t world_size) { world_size_ = world_size; }
  /// Its ranks are being stopped, or gone.
  void Close();

  void OnNews(NodeId node, const v1::DebuggerNews& news);
  void OnOutput(const v1::Output& output);

  /// Returns why not, or else nothing, having called `show`. The client stays with the rank, from
  /// breakpoint to breakpoint.
  [[nodiscard]] std::string Attach(Client client, std::optional<Rank> wanted, Show show);
  void Type(Client client, v1::DebuggerKeys keys);
  void Leave(Client client);

  /// Who waits and what to type, or nothing.
  [[nodiscard]] std::string Describe() const;

  void SetTerminal(std::optional<Terminal> terminal) { terminal_ = std::move(terminal); }
  /// The first rank from there on, and round again, that has a session and nobody attached.
  [[nodiscard]] std::optional<Rank> NextFree(Rank from) const;
  [[nodiscard]] const Session& Of(Rank rank) const { return sessions_.at(rank); }
  void SetAtTerminal(std::optional<Rank> rank);
  void TypeAtTerminal(v1::DebuggerKeys keys) const;

 private:
  struct Attachment {
    Client client = 0;
    NodeId node = 0;
    Show show;
  };

  void OnPrompt(NodeId node, const v1::DebuggerNews& news);
  void OnScreen(Rank rank, const std::string& screen);
  [[nodiscard]] std::string WhyNot(std::optional<Rank> wanted) const;
  [[nodiscard]] std::string CommandFor(Rank rank) const;
  void ShowAttached(Rank rank, std::string words, std::string screen = "") const;
  void Dismiss(Rank rank, std::string words);
  void OnChange();
  void ReviewSoon();

  std::string job_id_;
  Console* console_;
  Events events_;
  std::uint32_t world_size_ = 0;  ///< 0 while closed.
  std::map<Rank, Session> sessions_;
  std::map<Rank, Attachment> attachments_;
  std::optional<Terminal> terminal_;
  std::optional<Rank> at_terminal_;
  internal::Event::Debugging told_ = internal::Event::NO_SESSION;
  Timer review_;
};

}  // namespace dslaunch
