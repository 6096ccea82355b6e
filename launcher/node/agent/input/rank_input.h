#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "dslaunch/v1/messages.pb.h"
#include "launcher/base/timer.h"
#include "launcher/node/agent/blocking_task.h"
#include "launcher/node/agent/input/input_writer.h"
#include "launcher/node/agent/output/output_collector.h"
#include "launcher/node/keeper/keyboard.h"

namespace dslaunch {

/// The stdin of one attempt's ranks: passes input on, and tells the coordinator who waits for some.
class RankInput {
 public:
  /// `send` is for the log lane.
  RankInput(boost::asio::io_context& io, OutputCollector& output,
            std::function<void(v1::FromAgent)> send);

  /// `ours` is the other end of the rank's stdin, a pipe or a keyboard.
  void Add(Rank rank, pid_t pid, UniqueFd ours);

  void OnInput(const v1::Input& input);

  /// Call before output is sent: a secret's prompt must not be seen before the echo is off.
  void Precede(const v1::Output& output);

  void OnRankEnded(Rank rank);

  /// No process is left.
  void Finish();

 private:
  struct Reader {
    pid_t pid = 0;
    std::optional<Keyboard> keyboard;  ///< Empty for the rank that has the pipe.
    bool is_seen_in_proc = false;
    unsigned looks_in_vain = 0;  ///< In /proc, since it was last seen to wait.
    v1::Asking told;
    Clock::time_point prompt_due_by;  ///< Until then, a change of its last line is told too.
  };

  void LookAtKeyboards();
  void LookInProc();
  void Look(Rank rank);
  void Tell(Reader& reader, v1::Asking asking);
  void Send(Reader& reader);
  [[nodiscard]] std::string PromptOf(Rank rank) const;
  void Forget(Rank rank);

  boost::asio::io_context* io_;
  OutputCollector* output_;
  std::function<void(v1::FromAgent)> send_;
  std::map<Rank, Reader> readers_;
  std::optional<InputWriter> pipe_;
  Timer next_look_;
  Timer next_proc_look_;
  std::optional<BlockingTask> proc_look_;
};

}  // namespace dslaunch
