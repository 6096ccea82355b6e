#pragma once

#include <algorithm>
#include <optional>
#include <string_view>
#include <type_traits>

#include "launcher/base/errors.h"
#include "launcher/model/placement/limits.h"
#include "tests/fuzz/target.h"

namespace dslaunch::fuzz {

inline void CheckMessage(std::string_view message) {
  Require(message.size() < 4096, "an error is short");
  Require(std::ranges::all_of(message, [](char c) { return c == '\n' || (c >= ' ' && c <= '~'); }),
          "an error holds nothing that a terminal would act on");
}

/// What `parse` returns, or nothing if it throws a UsageError that is fit to print.
template <typename Parse>
std::optional<std::invoke_result_t<Parse>> UnlessRefused(Parse parse) {
  try {
    return parse();
  } catch (const UsageError& error) {
    CheckMessage(error.what());
    return std::nullopt;
  }
}

inline void CheckHostName(std::string_view name) {
  Require(!name.empty() && name.size() <= kMaxNameBytes, "a host name is within its limit");
  Require(!name.starts_with('-'), "ssh cannot take a host name for an option");
  Require(std::ranges::all_of(name, [](char c) { return c > ' ' && c <= '~'; }) &&
              name.find_first_of("\"#$&'()*,/;<=>?@[\\]`{|}") == std::string_view::npos,
          "a host name is one plain word");
}

}  // namespace dslaunch::fuzz
