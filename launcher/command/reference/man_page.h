#pragma once

#include <string>
#include <string_view>

namespace dslaunch {

/// dslaunch(1), in roff.
[[nodiscard]] std::string ManPage(std::string_view version);

}  // namespace dslaunch
