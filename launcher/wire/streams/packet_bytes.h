#pragma once

#include <string>
#include <string_view>

#include "dslaunch/v1/messages.pb.h"

// For the module of grpc_module.h, which cannot call Protobuf itself.
namespace dslaunch {

[[nodiscard]] std::string SerializePacket(const v1::Packet& packet);
[[nodiscard]] bool ParsePacket(std::string_view bytes, v1::Packet& packet);

}  // namespace dslaunch
