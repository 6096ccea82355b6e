#pragma once

#include <cstdint>

#include "dslaunch/v1/messages.pb.h"

namespace dslaunch {

/// What a joining node has that others lack: its own command line and its own console.
class OwnCommand {
 public:
  OwnCommand() = default;
  OwnCommand(const OwnCommand&) = delete;
  OwnCommand& operator=(const OwnCommand&) = delete;
  virtual ~OwnCommand() = default;

  [[nodiscard]] virtual v1::NodeSetup Setup() const = 0;
  /// May correct the assignment's facts about the terminal.
  virtual void OnStart(v1::Assignment& assignment, std::uint32_t rank_count) = 0;
  virtual void OnOutput(const v1::Output& output) = 0;
  virtual void OnStop() = 0;
  [[nodiscard]] virtual bool HasRoom() const = 0;
};

}  // namespace dslaunch
