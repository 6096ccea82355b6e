#include "launcher/wire/tls/channel.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <array>
#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/write.hpp>
#include <string_view>
#include <utility>

#include "launcher/base/timer.h"
#include "launcher/wire/tls/address.h"

namespace dslaunch {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;
using Protocol = asio::generic::stream_protocol;
using Socket = Protocol::socket;

// Plaintext peers open with this, so that junk is told from a peer just as it is under TLS.
constexpr std::string_view kPlaintextGreeting = "dslaunch-insecure 1\n";

// One TLS record.
constexpr std::size_t kBlockBytes = 16'384;

// How long the peer has to take our last bytes, once the Unix socket is closed.
constexpr std::chrono::seconds kLinger(10);

template <typename Value>
void SetOption(int socket, int level, int name, const Value& value) {
  ::setsockopt(socket, level, name, &value, sizeof value);
}

void Tune(int tcp) {
  SetOption(tcp, IPPROTO_TCP, TCP_NODELAY, 1);
  // Heartbeats decide a job's fate. These only clear away connections that nobody writes to.
  SetOption(tcp, SOL_SOCKET, SO_KEEPALIVE, 1);
  SetOption(tcp, IPPROTO_TCP, TCP_KEEPIDLE, 120);
}

class AsioChannel final : public Channel, public std::enable_shared_from_this<AsioChannel> {
 public:
  AsioChannel(asio::io_context& io, UniqueFd tcp, SharedCredential credential, Role role)
      : credential_(std::move(credential)), role_(role), tcp_(io), local_(io), linger_(io) {
    Tune(tcp.Get());
    const Protocol protocol(SocketAddress::LocalOf(tcp.Get()).Family(), IPPROTO_TCP);
    tcp_.assign(protocol, tcp.Release());
    if (credential_) tls_.emplace(tcp_, SSL_new(credential_->TlsContext()));
  }

  void Handshake(std::function<void(std::optional<HandshakeFault>)> done) override {
    on_handshake_ = std::move(done);
    if (tls_) {
      tls_->async_handshake(
          role_ == Role::kDialer ? asio::ssl::stream_base::client : asio::ssl::stream_base::server,
          [self = shared_from_this()](error_code error) { self->OnTlsHandshake(error); });
    } else {
      WriteFar(asio::buffer(kPlaintextGreeting), &AsioChannel::OnGreetingSent);
    }
  }

  Connection StartRelay(std::function<void()> on_end) override {
    auto [ours, theirs] = MakeSocketPair();
    local_.assign(Protocol(AF_UNIX, 0), ours.Release());
    tell_owner_ = std::move(on_end);
    ReadNextInbound();
    ReadNextOutbound();
    // A stalled peer stops our reading, which would hide the close.
    local_.async_wait(Socket::wait_error, [self = shared_from_this()](error_code) {
      if (!self->is_over_) self->StartLinger();
    });
    return {.socket = std::move(theirs),
            .local_address = SocketAddress::LocalOf(tcp_.native_handle()).Host(),
            .remote_address = SocketAddress::PeerOf(tcp_.native_handle()).Host(),
            .relay = shared_from_this()};
  }

  void WhenEnded(std::function<void(End)> callback) override { on_end_ = std::move(callback); }

  void Break() override {
    if (is_over_) return;
    on_end_ = nullptr;
    BreakOnExit();
    Finish(End::kBroken);
  }

  void BreakOnExit() override {
    SetOption(tcp_.native_handle(), SOL_SOCKET, SO_LINGER, linger{.l_onoff = 1, .l_linger = 0});
  }

  void Cut() override {
    is_over_ = true;
    on_handshake_ = nullptr;
    on_end_ = nullptr;
    tell_owner_ = nullptr;
    linger_.Cancel();
    error_code ignored;
    std::ignore = tcp_.close(ignored);
    std::ignore = local_.close(ignored);
  }

 private:
  using Step = void (AsioChannel::*)(error_code, std::size_t);

  // One handler type for every step keeps Asio's instantiations few.
  struct Continuation {
    std::shared_ptr<AsioChannel> channel;
    Step step;

    void operator()(error_code error, std::size_t size) const {
      if (!channel->is_over_) ((*channel).*step)(error, size);
    }
  };

  Continuation Then(Step step) { return {.channel = shared_from_this(), .step = step}; }

  void WriteFar(asio::const_buffer bytes, Step next) {
    if (tls_) {
      asio::async_write(*tls_, bytes, Then(next));
    } else {
      asio::async_write(tcp_, bytes, Then(next));
    }
  }

  void OnTlsHandshake(error_code error) {
    if (is_over_) return;
    std::optional<HandshakeFault> fault;
    if (error.category() == asio::error::get_ssl_category() && error) {
      // The second is how a peer's own verdict of X509_V_ERR_CERT_UNTRUSTED reaches us.
      const bool wrong_key =
          SSL_get_verify_result(tls_->native_handle()) == X509_V_ERR_CERT_UNTRUSTED ||
          ERR_GET_REASON(static_cast<unsigned int>(error.value())) ==
              SSL_R_SSLV3_ALERT_BAD_CERTIFICATE;
      fault = wrong_key ? HandshakeFault::kWrongKey : HandshakeFault::kNotDslaunch;
    } else if (error) {
      fault = HandshakeFault::kDropped;
    }
    std::exchange(on_handshake_, nullptr)(fault);
  }

  void OnGreetingSent(error_code /*error*/, std::size_t /*size*/) {
    asio::async_read(tcp_, asio::buffer(inbound_, kPlaintextGreeting.size()),
                     Then(&AsioChannel::OnGreeting));
  }

  void OnGreeting(error_code error, std::size_t size) {
    std::optional<HandshakeFault> fault;
    if (!kPlaintextGreeting.starts_with(std::string_view(inbound_.data(), size))) {
      fault = HandshakeFault::kNotDslaunch;
    } else if (error) {
      fault = HandshakeFault::kDropped;
    }
    std::exchange(on_handshake_, nullptr)(fault);
  }

  void ReadNextInbound() {
    if (tls_ && !is_closing_) {
      tls_->async_read_some(asio::buffer(inbound_), Then(&AsioChannel::OnInbound));
    } else {
      tcp_.async_read_some(asio::buffer(inbound_), Then(&AsioChannel::OnInbound));
    }
  }

  void OnInbound(error_code error, std::size_t size) {
    if (!error) {
      asio::async_write(local_, asio::const_buffer(inbound_.data(), is_closing_ ? 0 : size),
                        Then(&AsioChannel::OnInboundWritten));
    } else if (is_closing_) {
      // The end may be TLS's alone. Asio never completes a second read of TCP's without a wait.
      tcp_.async_wait(Socket::wait_read, [next = Then(&AsioChannel::OnDrained)](
                                             error_code failure) { next(failure, 0); });
    } else if (error == asio::error::eof && !was_reset_) {
      Finish(tls_ ? End::kClosedThere : End::kPeerExited);
    } else if (error == asio::ssl::error::stream_truncated && !was_reset_) {
      Finish(End::kPeerExited);
    } else {
      Finish(End::kBroken);
    }
  }

  // A failure means that the Unix socket was closed, which the outbound side will find.
  void OnInboundWritten(error_code /*error*/, std::size_t /*size*/) { ReadNextInbound(); }

  void ReadNextOutbound() {
    local_.async_read_some(asio::buffer(outbound_), Then(&AsioChannel::OnOutbound));
  }

  void OnOutbound(error_code error, std::size_t size) {
    if (error) {
      SayGoodbye();
    } else {
      WriteFar(asio::const_buffer(outbound_.data(), size), &AsioChannel::OnOutboundWritten);
    }
  }

  // After a failure the inbound side ends the relay, once it has delivered what had arrived. The
  // kernel reports a reset only once, and EPIPE only if an orderly close came first.
  void OnOutboundWritten(error_code error, std::size_t /*size*/) {
    if (error && error != asio::error::broken_pipe) was_reset_ = true;
    ReadNextOutbound();
  }

  void SayGoodbye() {
    is_closing_ = true;
    StartLinger();
    const auto stop_sending = [self = shared_from_this()](error_code error) {
      std::ignore = self->tcp_.shutdown(Socket::shutdown_send, error);
    };
    if (!tls_) {
      stop_sending({});
      return;
    }
    // Makes OpenSSL send its goodbye without reading on for the peer's.
    SSL_set_shutdown(tls_->native_handle(), SSL_RECEIVED_SHUTDOWN);
    tls_->async_shutdown(stop_sending);
  }

  // Closing with input unread would reset the connection, and discard output not yet sent.
  void OnDrained(error_code error, std::size_t /*size*/) {
    if (error) {
      Finish(End::kClosedHere);
    } else {
      tcp_.async_read_some(asio::buffer(inbound_), Then(&AsioChannel::OnDrained));
    }
  }

  void StartLinger() {
    if (!linger_.IsRunning()) linger_.StartAfter(kLinger, [this] { Finish(End::kClosedHere); });
  }

  void Finish(End end) {
    const auto self = shared_from_this();
    const auto on_end = std::move(on_end_);
    const auto tell_owner = std::move(tell_owner_);
    Cut();
    if (tell_owner) tell_owner();
    if (on_end) on_end(end);
  }

  SharedCredential credential_;
  Role role_;
  Socket tcp_;
  std::optional<asio::ssl::stream<Socket&>> tls_;
  Socket local_;
  Timer linger_;
  std::function<void(std::optional<HandshakeFault>)> on_handshake_;
  std::function<void(End)> on_end_;
  std::function<void()> tell_owner_;
  bool is_closing_ = false;
  bool was_reset_ = false;
  bool is_over_ = false;
  // Not zeroed, so that the pages which a quiet connection never uses stay untouched.
  std::array<char, kBlockBytes> inbound_;
  std::array<char, kBlockBytes> outbound_;
};

}  // namespace

std::shared_ptr<Channel> Channel::Make(asio::io_context& io, UniqueFd tcp,
                                       SharedCredential credential, Role role) {
  return std::make_shared<AsioChannel>(io, std::move(tcp), std::move(credential), role);
}

}  // namespace dslaunch
