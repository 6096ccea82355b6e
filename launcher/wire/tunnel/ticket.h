#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "dslaunch/v1/ticket.pb.h"

namespace dslaunch {

/// Room for the longest list of staged files.
inline constexpr std::size_t kMaxTicketBytes = std::size_t{64} << 20;

/// A line that takes a ticket's place, and asks the command to print its build id.
inline constexpr std::string_view kIdentifyRequest = "dslaunch-identify";

[[nodiscard]] std::string EncodeTicket(const v1::Ticket& ticket);

/// Reads not a byte past the ticket. Returns nothing for kIdentifyRequest. Throws
/// std::runtime_error, whose text quotes nothing of the input.
[[nodiscard]] std::optional<v1::Ticket> ReadTicket(int fd);

}  // namespace dslaunch
