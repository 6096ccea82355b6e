#pragma once

#include <memory>
#include <span>

#include "launcher/wire/streams/grpc_streams.h"

// All that uses gRPC is a library of its own, because loading gRPC takes as long as the rest of a
// small local job. It takes Packet and a few functions from the program that loads it: see
// grpc_module_imports.list.
namespace dslaunch {

class GrpcServer::Running {
 public:
  Running() = default;
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  virtual ~Running() = default;

  virtual void Adopt(UniqueFd connection) = 0;
};

struct GrpcModule {
  /// This comes first in every version, and tells a library that is not the program's own.
  const char* version = DSLAUNCH_VERSION "+" DSLAUNCH_LAYOUT;

  std::unique_ptr<GrpcServer::Running> (*serve)(boost::asio::io_context&,
                                                GrpcServer::OnStream) = nullptr;
  decltype(&OpenLanes) open_lanes = nullptr;
};

}  // namespace dslaunch

extern "C" const dslaunch::GrpcModule* DslaunchGrpcModule();
