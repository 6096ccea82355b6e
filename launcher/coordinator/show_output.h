#pragma once

#include <chrono>

#include "dslaunch/v1/messages.pb.h"
#include "launcher/output/console.h"

namespace dslaunch {

inline void ShowOutput(Console& console, const v1::Output& output) {
  for (const v1::Output::Block& block : output.blocks()) {
    console.Write(
        block.rank(), block.is_stderr() ? Stream::kStderr : Stream::kStdout, block.data(),
        std::chrono::system_clock::time_point(std::chrono::microseconds(block.unix_us())));
  }
}

}  // namespace dslaunch
