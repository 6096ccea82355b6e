#pragma once

#include <grpcpp/impl/serialization_traits.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/slice.h>
#include <grpcpp/support/status.h>

#include <string>

#include "launcher/wire/streams/packet_bytes.h"

/// Replaces gRPC's own, which call Protobuf. Every unit that gives gRPC a Packet must see it.
template <>
class grpc::SerializationTraits<dslaunch::v1::Packet> {
 public:
  static Status Serialize(const dslaunch::v1::Packet& packet, ByteBuffer* buffer, bool* is_ours) {
    const Slice slice(dslaunch::SerializePacket(packet));
    ByteBuffer(&slice, 1).Swap(buffer);
    *is_ours = true;
    return Status::OK;
  }

  static Status Deserialize(ByteBuffer* buffer, dslaunch::v1::Packet* packet) {
    Slice slice;
    const bool is_whole =
        buffer->TrySingleSlice(&slice).ok() || buffer->DumpToSingleSlice(&slice).ok();
    buffer->Clear();
    const bool is_parsed =
        is_whole && dslaunch::ParsePacket(
                        {reinterpret_cast<const char*>(slice.begin()), slice.size()}, *packet);
    return is_parsed ? Status::OK : Status(StatusCode::INTERNAL, "a damaged packet");
  }
};
