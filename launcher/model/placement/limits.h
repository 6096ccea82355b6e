#pragma once

#include <cstddef>
#include <cstdint>

namespace dslaunch {

inline constexpr std::uint32_t kMaxHosts = 100'000;
inline constexpr std::uint32_t kMaxRanks = 1'000'000;

/// Of a host or user name, in bytes. DNS allows 253.
inline constexpr std::size_t kMaxNameBytes = 255;

/// CPU numbers are below this. Linux can be built for at most 8,192.
inline constexpr std::uint32_t kMaxCpus = 65'536;

/// In one env file, repeats included.
inline constexpr std::size_t kMaxVariables = 1'000'000;

/// Of one variable, as in Linux: its name, "=", its value and a zero byte.
inline constexpr std::size_t kMaxVariableBytes = std::size_t{128} << 10U;

/// Of a hostfile or an env file. Whoever reads one may stop after one byte more.
inline constexpr std::size_t kMaxFileBytes = std::size_t{64} << 20U;

}  // namespace dslaunch
