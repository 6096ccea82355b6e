#pragma once

#include <string>

#include "dslaunch/v1/messages.pb.h"

namespace dslaunch {

/// The node's evidence, then what a failed rank's signal and last lines mean and what to try, a
/// point a line. Empty if there is nothing to say.
[[nodiscard]] std::string AdviseOn(const v1::RankEnded& end);

}  // namespace dslaunch
