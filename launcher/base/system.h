#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "launcher/base/types.h"

namespace dslaunch {

[[nodiscard]] Environment CurrentEnvironment();

/// The variable's value, unless it is unset or empty.
[[nodiscard]] std::optional<std::string> Lookup(const Environment& environment,
                                                std::string_view name);

[[nodiscard]] std::string HostName();

/// Our user's home by the password database, or empty.
[[nodiscard]] std::string AccountHome();

/// The running binary, with links resolved.
[[nodiscard]] std::filesystem::path OwnExecutable();

/// A path by which our descendants can open what we hold as `fd`, for as long as we do.
[[nodiscard]] std::string PathForOthers(int fd);

/// The first executable file called `name` in a PATH-style list of folders.
[[nodiscard]] std::optional<std::filesystem::path> FindOnPath(std::string_view name,
                                                              std::string_view path);

/// The wall clock, for people to read. Nothing is ever ordered by it.
[[nodiscard]] std::int64_t UnixMicroseconds();

/// Unguessable lower-case hex digits.
[[nodiscard]] std::string RandomHex(std::size_t digits);

}  // namespace dslaunch
