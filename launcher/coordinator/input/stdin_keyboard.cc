#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "launcher/base/fd.h"
#include "launcher/base/signal_watcher.h"
#include "launcher/base/timer.h"
#include "launcher/coordinator/input/debug_terminal.h"
#include "launcher/coordinator/input/stdin_mode.h"
#include "launcher/coordinator/input/stdin_reader.h"
#include "launcher/coordinator/input/stdin_relay.h"
#include "launcher/coordinator/output/safe_text.h"
#include "launcher/coordinator/output/standard_streams.h"

namespace dslaunch {
namespace {

/// No signal tells a running job that it has been brought to the foreground.
constexpr Duration kForegroundInterval{200};

bool IsSecret(const v1::Asking& asking) { return asking.hides() && !asking.by_key(); }

/// As opposed to Ctrl-D, after which more can be typed.
bool HasHungUp() {
  pollfd terminal{.fd = STDIN_FILENO};
  return ::poll(&terminal, 1, 0) > 0 || ::isatty(STDIN_FILENO) == 0 ||
         (::fcntl(STDIN_FILENO, F_GETFL) & O_ACCMODE) == O_WRONLY;
}

class KeyboardRelay final : public StdinRelay {
 public:
  KeyboardRelay(boost::asio::io_context& io, Console& console, DebugSessions& sessions,
                bool is_one_ranks, Send send)
      : console_(&console),
        is_one_ranks_(is_one_ranks),
        send_(std::move(send)),
        debugger_(console, sessions, [this] { Update(); }),
        next_update_(io),
        reader_(io, [this](std::string block) { OnTyped(std::move(block)); }) {}

  [[nodiscard]] bool IsKeyboard() const override { return true; }

  void Connect(NodeId node, Rank rank) override {
    if (!listener_) {
      listener_ = {.node = node};
      listener_->asking.set_rank(rank);
    }
    Update();
  }

  void Disconnect() override {
    askers_.clear();
    listener_.reset();
    Update();
  }

  void OnAsking(NodeId node, const v1::Asking& asking) override {
    std::erase_if(askers_,
                  [&](const Asker& asker) { return asker.asking.rank() == asking.rank(); });
    if (asking.waits()) askers_.push_back({.node = node, .asking = asking});
    Update();
  }

  void OnSuspended(bool suspended) override {
    is_suspended_ = suspended;
    if (suspended) {
      debugger_.Clear();
      mode_.Restore();
    } else {
      Update();
    }
  }

 private:
  struct Asker {
    NodeId node = 0;
    v1::Asking asking;
    bool has_had_turn = false;
    bool is_passed_over = false;  ///< Another's prompt has followed its own.
    bool has_asked_for_foreground = false;
  };

  /// The latest, whose prompt is the last on the screen. But a secret may be half typed.
  Asker* Choose() {
    const auto secret = std::ranges::find_if(askers_, IsSecret, &Asker::asking);
    if (secret != askers_.end()) return &*secret;
    return askers_.empty() ? nullptr : &askers_.back();
  }

  void Update() {
    next_update_.Cancel();
    if (is_suspended_) return;
    Asker* chosen = Choose();
    const bool is_usable =
        !has_hung_up_ && !IsInBackground() && (chosen == nullptr || !IsSecret(chosen->asking));
    is_debuggers_ = debugger_.Choose(is_usable, chosen != nullptr);
    if (has_hung_up_) {
      debugger_.Draw();
      for (const Asker& asker : std::exchange(askers_, {})) SendTo(asker, "", /*typed=*/false);
      if (listener_) SendTo(*listener_, "", /*typed=*/false);
      return;
    }
    if (is_debuggers_) {
      chosen = nullptr;
      mode_.SetForDebugger();
    } else {
      mode_.Set(chosen != nullptr && chosen->asking.hides(),
                chosen != nullptr && chosen->asking.by_key());
    }
    debugger_.Draw();
    for (Asker& asker : askers_) {
      if (&asker == chosen) continue;
      asker.has_had_turn = false;
      asker.is_passed_over = true;
    }
    if (chosen != nullptr) GiveTurn(*chosen);
    if (chosen != nullptr || debugger_.HasSessions()) {
      next_update_.StartAfter(kForegroundInterval, [this] { Update(); });
    }
    if (is_debuggers_ || chosen != nullptr || (listener_ && is_one_ranks_)) {
      reader_.Request();
    } else {
      reader_.Withdraw();  // What is typed ahead is the shell's.
    }
  }

  void GiveTurn(Asker& asker) {
    const Rank rank = asker.asking.rank();
    if (IsInBackground()) {
      // A program may set the terminal's modes only to watch for a key.
      if (!asker.asking.by_key() && !std::exchange(asker.has_asked_for_foreground, true)) {
        Say(fmt::format("rank {} waits for input; bring the job to the foreground (fg)", rank));
      }
      asker.is_passed_over = true;
      return;
    }
    if (std::exchange(asker.has_had_turn, true)) return;
    const bool is_new_rank = (listener_ ? listener_->asking.rank() : 0) != rank;
    listener_ = asker;
    const bool is_seen = console_->Shows(rank, Stream::kStdout) &&
                         console_->Shows(rank, Stream::kStderr) && MayBeWatched(STDOUT_FILENO) &&
                         MayBeWatched(STDERR_FILENO);
    if ((asker.is_passed_over || !is_seen) && !asker.asking.prompt().empty()) {
      Say(fmt::format("what you type goes to rank {}, which asks: {}", rank,
                      asker.asking.prompt()));
    } else if (is_new_rank || !is_seen) {
      Say(fmt::format("what you type goes to rank {}", rank));
    }
  }

  void Say(const std::string& text) {
    console_->Insist(text);
    if (MayBeWatched(STDERR_FILENO)) return;
    const UniqueFd terminal(::open("/dev/tty", O_WRONLY | O_NONBLOCK | O_CLOEXEC));
    if (!terminal) return;
    const AllSignalsBlocked blocked;  // SIGTTOU would stop us under `stty tostop`.
    static_cast<void>(WriteAll(terminal.Get(), "dslaunch: " + Printable(text) + '\n', Duration(0)));
  }

  void OnTyped(std::string block) {
    has_hung_up_ = block.empty() && HasHungUp();
    if (is_debuggers_) {
      debugger_.Type(std::move(block));
    } else if (listener_ && !has_hung_up_) {
      if (block.ends_with('\n') && !listener_->asking.hides()) console_->OnLineEchoed();
      SendTo(*listener_, std::move(block), /*typed=*/true);
      // Its next request is news again, and until then no more is taken for it.
      std::erase_if(askers_, [&](const Asker& asker) {
        return asker.asking.rank() == listener_->asking.rank() && !asker.asking.hides() &&
               !asker.asking.by_key();
      });
    }
    Update();
  }

  void SendTo(const Asker& asker, std::string bytes, bool typed) {
    v1::Input input;
    input.set_rank(asker.asking.rank());
    input.set_data(std::move(bytes));
    input.set_typed(typed);
    send_(asker.node, std::move(input));
  }

  Console* console_;
  bool is_one_ranks_;
  Send send_;
  std::vector<Asker> askers_;      ///< The latest is last.
  std::optional<Asker> listener_;  ///< Who gets what is typed.
  bool has_hung_up_ = false;
  bool is_suspended_ = false;
  bool is_debuggers_ = false;  ///< What is typed goes to a debugger, and not to the listener.
  DebugTerminal debugger_;
  StdinMode mode_;
  Timer next_update_;
  StdinReader reader_;
};

}  // namespace

std::unique_ptr<StdinRelay> MakeKeyboardRelay(boost::asio::io_context& io, Console& console,
                                              DebugSessions& sessions, bool is_one_ranks,
                                              StdinRelay::Send send) {
  return std::make_unique<KeyboardRelay>(io, console, sessions, is_one_ranks, std::move(send));
}

}  // namespace dslaunch
