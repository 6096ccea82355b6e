#pragma once

namespace dslaunch {

/// Loaded with dlopen, and only for CPU binding, because it brings libxml2 and ICU with it. A copy
/// of the launcher that is to bind ranks needs it, and what it links, on its library path.
inline constexpr const char* kHwlocSoname = "libhwloc.so.15";

}  // namespace dslaunch
