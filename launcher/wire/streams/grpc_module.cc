#include "launcher/wire/streams/grpc_module.h"

#include <absl/synchronization/notification.h>
#include <grpcpp/create_channel_posix.h>
#include <grpcpp/passive_listener.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <spdlog/spdlog.h>

#include <array>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

#include "dslaunch/v1/coordinator.grpc.pb.h"
#include "launcher/base/event_loop.h"

namespace dslaunch {
namespace {

/// What the client's and the server's side of a stream have in common. gRPC calls in on its own
/// threads. Reads are handed to the io thread one at a time; writes go on without it.
template <typename GrpcReactor>
// NOLINTNEXTLINE(misc-multiple-inheritance): the second base is only a mix-in.
class Reactor : public GrpcReactor, public std::enable_shared_from_this<Reactor<GrpcReactor>> {
 public:
  explicit Reactor(boost::asio::io_context& io) : io_(&io) {}

  /// gRPC owns a share until it is done with the call.
  void KeepAlive() { self_ = this->shared_from_this(); }

  void Listen(PacketStream::Events events) {
    const bool first = events_ == nullptr;
    events_ = std::make_shared<PacketStream::Events>(std::move(events));
    if (first) Read();
  }

  void Send(SharedPacket packet) {
    std::unique_lock lock(mutex_);
    if (ending_) return;
    outbox_.push_back(std::move(packet));
    if (outbox_.size() == 1) WriteOrEnd(lock);
  }

  void Release() {
    events_ = nullptr;
    std::unique_lock lock(mutex_);
    ending_ = true;
    if (outbox_.empty()) WriteOrEnd(lock);
  }

  void OnReadDone(bool ok) override {
    const std::scoped_lock lock(mutex_);
    if (ending_) return;  // The io_context may be gone.
    Post(*io_, [self = this->shared_from_this(), ok] { self->Deliver(ok); });
  }

  void OnWriteDone(bool ok) override {
    std::unique_lock lock(mutex_);
    outbox_.pop_front();
    if (!ok) outbox_.clear();  // The pending read fails too, and reports it.
    if (!outbox_.empty() || ending_) WriteOrEnd(lock);
  }

 protected:
  /// Called once, after the last write has finished.
  virtual void End() = 0;

  void LetGo() { const auto last = std::move(self_); }

 private:
  void Read() { this->StartRead(&incoming_); }

  void Deliver(bool ok) {
    const auto events = events_;  // A handler may replace them.
    if (!events) return;
    if (!ok) {
      events->on_closed();
      return;
    }
    v1::Packet packet = std::exchange(incoming_, {});
    Read();
    events->on_packet(packet);
  }

  /// Unlocks first, since gRPC may react on this very thread.
  void WriteOrEnd(std::unique_lock<std::mutex>& lock) {
    const v1::Packet* next = outbox_.empty() ? nullptr : outbox_.front().get();
    grpc::WriteOptions options;
    if (outbox_.size() > 1) options.set_buffer_hint();  // It may share a write with the next.
    lock.unlock();
    if (next != nullptr) {
      this->StartWrite(next, options);
    } else {
      End();
    }
  }

  boost::asio::io_context* io_;
  std::shared_ptr<Reactor> self_;
  std::shared_ptr<PacketStream::Events> events_;  ///< The io thread's alone.
  v1::Packet incoming_;
  std::mutex mutex_;
  std::deque<SharedPacket> outbox_;  ///< Its front is being written.
  bool ending_ = false;
};

class ServerReactor final : public Reactor<grpc::ServerBidiReactor<v1::Packet, v1::Packet>> {
 public:
  using Reactor::Reactor;
  void OnDone() override { LetGo(); }

 protected:
  void End() override { Finish(grpc::Status::OK); }
};

class ClientReactor final : public Reactor<grpc::ClientBidiReactor<v1::Packet, v1::Packet>> {
 public:
  ClientReactor(boost::asio::io_context& io, std::shared_ptr<v1::Coordinator::Stub> stub)
      : Reactor(io), stub_(std::move(stub)) {}

  void Call(Lane lane) {
    auto* calls = stub_->async();
    switch (lane) {
      case Lane::kControl:
        calls->Control(&context_, this);
        break;
      case Lane::kStore:
        calls->Store(&context_, this);
        break;
      case Lane::kLogs:
        calls->Logs(&context_, this);
        break;
    }
    AddHold();  // Reads and writes start from outside gRPC's reactions.
    StartCall();
  }

  void OnDone(const grpc::Status& /*status*/) override { LetGo(); }

 protected:
  void End() override {
    context_.TryCancel();
    RemoveHold();
  }

 private:
  std::shared_ptr<v1::Coordinator::Stub> stub_;
  grpc::ClientContext context_;
};

/// Our share of a reactor, which gRPC may go on using after the stream has been destroyed.
template <typename Side>
class Handle final : public PacketStream {
 public:
  explicit Handle(std::shared_ptr<Side> reactor) : reactor_(std::move(reactor)) {
    reactor_->KeepAlive();
  }
  ~Handle() override { reactor_->Release(); }

  void Listen(Events events) override { reactor_->Listen(std::move(events)); }
  void Send(SharedPacket packet) override { reactor_->Send(std::move(packet)); }

 private:
  std::shared_ptr<Side> reactor_;
};

class Service final : public v1::Coordinator::CallbackService {
 public:
  using Stream = grpc::ServerBidiReactor<v1::Packet, v1::Packet>;

  Service(boost::asio::io_context& io, GrpcServer::OnStream on_stream)
      : io_(&io), on_stream_(std::move(on_stream)) {}

  Stream* Control(grpc::CallbackServerContext* /*call*/) override { return Open(Lane::kControl); }
  Stream* Store(grpc::CallbackServerContext* /*call*/) override { return Open(Lane::kStore); }
  Stream* Logs(grpc::CallbackServerContext* /*call*/) override { return Open(Lane::kLogs); }

  /// Ends the streams that the io thread has not taken, and any that still come.
  void Close() {
    const std::scoped_lock lock(arrivals_->mutex);
    arrivals_->closed = true;
    arrivals_->streams.clear();
  }

 private:
  struct Arrivals {
    std::mutex mutex;
    std::deque<std::unique_ptr<PacketStream>> streams;
    bool closed = false;
  };

  Stream* Open(Lane lane) {
    auto reactor = std::make_shared<ServerReactor>(*io_);
    auto stream = std::make_unique<Handle<ServerReactor>>(reactor);
    const std::scoped_lock lock(arrivals_->mutex);
    if (arrivals_->closed) return reactor.get();
    arrivals_->streams.push_back(std::move(stream));
    Post(*io_, [this, arrivals = arrivals_, lane] {
      std::unique_lock taking(arrivals->mutex);
      if (arrivals->closed) return;
      auto taken = std::move(arrivals->streams.front());
      arrivals->streams.pop_front();
      taking.unlock();
      on_stream_(lane, std::move(taken));
    });
    return reactor.get();
  }

  boost::asio::io_context* io_;
  GrpcServer::OnStream on_stream_;
  std::shared_ptr<Arrivals> arrivals_ = std::make_shared<Arrivals>();
};

/// The agents' credits bound what is in flight, so gRPC need not probe the connection to size its
/// windows. Its pings would double the cost of an idle job.
constexpr auto kChannelArguments = std::to_array<std::pair<const char*, int>>({
    {GRPC_ARG_ENABLE_CHANNELZ, 0},
    {GRPC_ARG_HTTP2_BDP_PROBE, 0},
    {GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 4 << 20},
});

/// The first time that an Abseil lock has to wait, it sleeps 3 ms to time the CPU's clock, and all
/// of gRPC waits with it. This gets that done while gRPC is still starting.
void CalibrateLocksMeanwhile() {
  static std::once_flag once;
  std::call_once(once, [] {
    std::thread([] {
      absl::Notification().WaitForNotificationWithTimeout(absl::Microseconds(1));
    }).detach();
  });
}

Lanes CallLanes(boost::asio::io_context& io, const std::shared_ptr<v1::Coordinator::Stub>& stub,
                std::span<const Lane> lanes) {
  Lanes streams;
  for (const Lane lane : lanes) {
    const auto reactor = std::make_shared<ClientReactor>(io, stub);
    streams[lane] = std::make_unique<Handle<ClientReactor>>(reactor);
    reactor->Call(lane);
  }
  return streams;
}

class RunningServer final : public GrpcServer::Running {
 public:
  RunningServer(boost::asio::io_context& io, GrpcServer::OnStream on_stream)
      : service_(io, std::move(on_stream)) {
    CalibrateLocksMeanwhile();
    grpc::ServerBuilder builder;
    builder.SetMaxReceiveMessageSize(kMaxPacketSize);
    for (const auto& [name, value] : kChannelArguments) builder.AddChannelArgument(name, value);
    builder.RegisterService(&service_);
    builder.experimental().AddPassiveListener(grpc::InsecureServerCredentials(), listener_);
    server_ = builder.BuildAndStart();
    if (!server_) throw std::runtime_error("cannot start the gRPC server");
  }

  ~RunningServer() override {
    service_.Close();
    server_->Shutdown(std::chrono::system_clock::now());
  }

  void Adopt(UniqueFd connection) override {
    SetNonBlocking(connection.Get());
    const absl::Status status = listener_->AcceptConnectedFd(connection.Release());
    if (!status.ok()) spdlog::warn("gRPC refused a connection: {}", status.ToString());
  }

 private:
  Service service_;
  std::unique_ptr<grpc::experimental::PassiveListener> listener_;
  std::unique_ptr<grpc::Server> server_;
};

std::unique_ptr<GrpcServer::Running> Serve(boost::asio::io_context& io,
                                           GrpcServer::OnStream on_stream) {
  return std::make_unique<RunningServer>(io, std::move(on_stream));
}

Lanes CallServer(boost::asio::io_context& io, UniqueFd connection, std::span<const Lane> lanes,
                 OpenMoreLanes* more) {
  CalibrateLocksMeanwhile();
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxPacketSize);
  for (const auto& [name, value] : kChannelArguments) arguments.SetInt(name, value);
  SetNonBlocking(connection.Get());
  const auto channel =
      grpc::CreateCustomInsecureChannelFromFd("coordinator", connection.Release(), arguments);
  const std::shared_ptr<v1::Coordinator::Stub> stub = v1::Coordinator::NewStub(channel);
  if (more != nullptr) {
    *more = [&io, weak = std::weak_ptr(stub)] {
      const auto open = weak.lock();
      return open ? CallLanes(io, open, kLanes) : Lanes();
    };
  }
  return CallLanes(io, stub, lanes);
}

}  // namespace
}  // namespace dslaunch

const dslaunch::GrpcModule* DslaunchGrpcModule() {
  static constexpr dslaunch::GrpcModule kModule{.serve = dslaunch::Serve,
                                                .open_lanes = dslaunch::CallServer};
  return &kModule;
}
