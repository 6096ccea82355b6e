#pragma once

#include <string_view>

#include "launcher/node/collectives/plain_data.h"

namespace dslaunch {

/// Reads the dicts, lists, tuples, strings and numbers of pickle protocol 2, which PyTorch's C++
/// writes. Throws UnreadableDump for anything else: nothing is ever imported or called.
[[nodiscard]] PlainData ReadPickle(std::string_view bytes);

}  // namespace dslaunch
