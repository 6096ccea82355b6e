#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "launcher/coordinator/output/roster.h"
#include "launcher/coordinator/output/source.h"
#include "launcher/model/description/output_options.h"

namespace dslaunch {

/// Sees what a Console is given, before any filter or tag.
class Recorder {
 public:
  Recorder() = default;
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  virtual ~Recorder() = default;

  virtual void BeginAttempt(Attempt attempt, std::uint32_t node_count,
                            const std::vector<NodeRanks>& nodes) = 0;
  virtual void Write(Source source, std::string_view bytes, WallTime time) = 0;

  /// The launcher's own words. This one comes on any thread, and must not log.
  virtual void Say(LogLevel level, std::string_view text, WallTime time) = 0;
};

}  // namespace dslaunch
