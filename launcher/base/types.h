#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <string>

// Asio's headers are slow to compile, and most code only hands the loop on.
namespace boost::asio {
class io_context;
}

namespace dslaunch {

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::milliseconds;

/// A global rank.
using Rank = std::uint32_t;

/// A node's position in the job's node list, which is also its node rank.
using NodeId = std::uint32_t;

/// Counts from 1.
using Attempt = std::uint32_t;

enum class Stream : std::uint8_t { kStdout, kStderr };

using Environment = std::map<std::string, std::string, std::less<>>;

}  // namespace dslaunch
