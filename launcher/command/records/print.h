#pragma once

#include <exception>
#include <string_view>

namespace dslaunch {

/// Nobody reads our stdout any more, as under `| head`. That is no error to speak of.
struct ReaderLeft : std::exception {};

/// To stdout. Throws ReaderLeft or std::system_error.
void Print(std::string_view text);

/// A line of our own, to stderr.
void Remark(std::string_view text);

}  // namespace dslaunch
