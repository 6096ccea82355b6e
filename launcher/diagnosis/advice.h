#pragma once

#include <string>

#include "dslaunch/v1/messages.pb.h"

namespace dslaunch {

/// What a rank's signal, last lines and evidence mean and what to try, a sentence a line. Empty if
/// there is nothing to add to them.
[[nodiscard]] std::string AdviseOn(const v1::RankEnded& end);

}  // namespace dslaunch
