#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "dslaunch/v1/succession.pb.h"
#include "launcher/base/unix_socket.h"
#include "launcher/wire/tls/dialer.h"
#include "launcher/wire/tls/listener.h"

// How a councillor is reached: on its own machine by an abstract Unix socket, which outlives its
// process, and from others by TLS with the job's credential. The caller names its errand in one
// byte. The answer, another byte, comes once somebody there can serve that, so a call to a
// councillor that does not lead waits until it does.

namespace dslaunch {

enum class Errand : char {
  kCouncil = 'c',
  kAgent = 'a',
  kMirror = 'm',
  kControl = 'q',
  kLeave = 'l'
};

/// As much as Protobuf can parse.
inline constexpr std::size_t kLongestCouncilFrame = (std::size_t{1} << 31U) - 1;

/// Empty if this machine already has a councillor of that job.
[[nodiscard]] UniqueFd ListenAsCouncillor(std::string_view job_id);
[[nodiscard]] bool HasCouncillorHere(std::string_view job_id);
/// Asks this machine's deputy or envoy to exit, unless it leads. Waits a moment at most.
void SendCouncillorAway(std::string_view job_id);

/// Takes a councillor's calls.
class Porter {
 public:
  using Handler = std::function<void(UniqueFd)>;

  Porter(boost::asio::io_context& io, UniqueFd local_listener);

  /// Returns the port, which is a free one for 0. Throws ListenError.
  std::uint16_t ListenOnNetwork(SharedCredential credential, std::uint16_t port);

  /// The handler gets the calls that are waiting, too. With none, they wait again.
  void Serve(Errand errand, Handler handler);

 private:
  struct Call {
    Call(boost::asio::io_context& io, UniqueFd fd) : socket(io, std::move(fd)) {}

    WatchedFd socket;
    std::optional<Errand> errand;
  };
  using Calls = std::list<Call>;

  void Take(UniqueFd socket);
  void Listen(Calls::iterator call);
  /// Returns false, and leaves it waiting, if nobody serves its errand.
  bool Answer(Calls::iterator call);

  boost::asio::io_context* io_;
  UnixAcceptor local_;
  std::optional<Listener> network_;
  Calls calls_;
  std::map<Errand, Handler> handlers_;
};

/// Makes one call at a time. Destruction cuts the connections that it has made over the network.
class Caller {
 public:
  enum class State : std::uint8_t {
    kIdle,
    kDialling,
    kWaiting,  ///< The councillor is there, and has not answered.
    kRefused,  ///< Its machine is there, and it is not.
    kFailed,
  };

  Caller(boost::asio::io_context& io, SharedCredential credential);

  // `on_answer` runs later, if at all.
  void Call(const v1::Councillor& councillor, Errand errand, Porter::Handler on_answer);
  void CallHere(std::string_view job_id, Errand errand, Porter::Handler on_answer);
  void HangUp();

  [[nodiscard]] State GetState() const { return state_; }
  [[nodiscard]] bool IsBusy() const {
    return state_ == State::kDialling || state_ == State::kWaiting;
  }

 private:
  void Ask(UniqueFd socket, Errand errand, Porter::Handler on_answer);
  void AwaitAnswer(Porter::Handler on_answer);
  void End(State state);

  boost::asio::io_context* io_;
  Dialer dialer_;
  State state_ = State::kIdle;
  std::optional<WatchedFd> socket_;
  Timer patience_;
};

}  // namespace dslaunch
