#include "launcher/wire/streams/grpc_streams.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "launcher/wire/streams/grpc_module.h"
#include "launcher/wire/streams/packet_bytes.h"

namespace dslaunch {
namespace {

/// Found through the program's RPATH, like the libraries that it links.
constexpr const char* kGrpcModuleName = "libdslaunch_grpc.so";

const GrpcModule* loaded_grpc = nullptr;

[[noreturn]] void ThrowIncompleteInstall(std::string_view problem) {
  throw std::runtime_error(
      fmt::format("cannot load gRPC: {}; install dslaunch again on this machine", problem));
}

const GrpcModule& Grpc() {
  if (loaded_grpc != nullptr) return *loaded_grpc;
  void* library = ::dlopen(kGrpcModuleName, RTLD_NOW | RTLD_LOCAL);
  void* entry = library == nullptr ? nullptr : ::dlsym(library, "DslaunchGrpcModule");
  if (entry == nullptr) ThrowIncompleteInstall(::dlerror());
  const GrpcModule* found = reinterpret_cast<decltype(&DslaunchGrpcModule)>(entry)();
  const GrpcModule ours;
  if (std::string_view(found->version) != ours.version) {
    ThrowIncompleteInstall(fmt::format("{} is of another build ({}) than this program ({})",
                                       kGrpcModuleName, found->version, ours.version));
  }
  loaded_grpc = found;
  return *found;
}

}  // namespace

// Here, so that every program that loads the module has them.
std::string SerializePacket(const v1::Packet& packet) { return packet.SerializeAsString(); }
bool ParsePacket(std::string_view bytes, v1::Packet& packet) {
  return packet.ParseFromString(bytes);
}

void LoadGrpc() { Grpc(); }

GrpcServer::GrpcServer(boost::asio::io_context& io, OnStream on_stream)
    : io_(&io), on_stream_(std::move(on_stream)) {
  if (loaded_grpc != nullptr) running_ = loaded_grpc->serve(io, on_stream_);
}

GrpcServer::~GrpcServer() = default;

void GrpcServer::Adopt(UniqueFd connection) {
  if (!running_) running_ = Grpc().serve(*io_, on_stream_);
  running_->Adopt(std::move(connection));
}

Lanes OpenLanes(boost::asio::io_context& io, UniqueFd connection, std::span<const Lane> lanes,
                OpenMoreLanes* more) {
  return Grpc().open_lanes(io, std::move(connection), lanes, more);
}

}  // namespace dslaunch
