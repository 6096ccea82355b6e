#include "worker/engine/config_section.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <utility>

#include "worker/base/errors.h"
#include "worker/base/json_file.h"

namespace dslaunch::worker {
namespace {

/// DeepSpeed takes "true" and "5e8" for true and 5e8.
nlohmann::json Unquoted(const nlohmann::json& value) {
  return value.is_string() ? ParseStrictJson(value.get<std::string>()) : value;
}

bool IsOff(const nlohmann::json& value) {
  if (!value.is_object()) return value.is_null() || (value.is_boolean() && !value.get<bool>());
  return value.contains("enabled") ? IsOff(value["enabled"]) : std::ranges::all_of(value, IsOff);
}

bool EqualInAnyCase(std::string_view one, std::string_view other) {
  const auto lower = [](unsigned char c) { return std::tolower(c); };
  return std::ranges::equal(one, other, {}, lower, lower);
}

}  // namespace

ConfigSection::ConfigSection(const nlohmann::json& object, std::string path, Remarks& remarks)
    : object_(object), path_(std::move(path)), remarks_(remarks) {}

const nlohmann::json* ConfigSection::Raw(const std::string& key) {
  const bool is_new = read_.insert(key).second;
  const auto found = object_.find(key);
  if (found == object_.end() || found->is_null()) return nullptr;
  if (*found != "auto") return &*found;
  if (is_new) remarks_.automatic.push_back(path_ + key);
  return nullptr;
}

std::optional<ConfigSection> ConfigSection::Section(const std::string& key) {
  const nlohmann::json* value = Raw(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_object()) Refuse(key, "an object");
  if (value->empty()) return std::nullopt;
  return ConfigSection(*value, path_ + key + '.', remarks_);
}

std::optional<bool> ConfigSection::Switch(const std::string& key) {
  const nlohmann::json* raw = Raw(key);
  if (raw == nullptr) return std::nullopt;
  const nlohmann::json value = Unquoted(*raw);
  if (value.is_boolean()) return value.get<bool>();
  if (!value.is_number_unsigned() || value.get<std::uint64_t>() > 1) Refuse(key, "true or false");
  return value.get<int>() == 1;
}

std::optional<double> ConfigSection::Number(const std::string& key, double minimum,
                                            double maximum) {
  const nlohmann::json* raw = Raw(key);
  if (raw == nullptr) return std::nullopt;
  const nlohmann::json value = Unquoted(*raw);
  if (!value.is_number() || value.get<double>() < minimum || value.get<double>() > maximum) {
    Refuse(key, fmt::format("a number from {} to {}", minimum, maximum));
  }
  return value.get<double>();
}

std::optional<std::int64_t> ConfigSection::Count(const std::string& key, std::int64_t minimum,
                                                 std::int64_t maximum) {
  const auto number = Number(key, static_cast<double>(minimum), static_cast<double>(maximum));
  if (!number) return std::nullopt;
  if (*number != std::floor(*number)) Refuse(key, "a whole number");
  return static_cast<std::int64_t>(*number);
}

std::optional<std::string_view> ConfigSection::Choice(
    const std::string& key, std::initializer_list<std::string_view> choices) {
  const nlohmann::json* value = Raw(key);
  if (value == nullptr) return std::nullopt;
  for (const std::string_view choice : choices) {
    if (value->is_string() && EqualInAnyCase(choice, value->get<std::string>())) return choice;
  }
  Refuse(key, fmt::format("one of those supported ({})", fmt::join(choices, ", ")));
}

void ConfigSection::Refuse(const std::string& key, std::string_view requirement) const {
  throw UsageError(fmt::format("{}: {}{} must be {}, got {:.80}", remarks_.source, path_, key,
                               requirement, Has(key) ? object_[key].dump() : "nothing"));
}

void ConfigSection::Finish(std::initializer_list<std::string_view> tuning) {
  for (const auto& [key, value] : object_.items()) {
    const bool is_comment =
        key.starts_with('_') || key.starts_with("//") || key.starts_with("comment");
    if (read_.contains(key) || is_comment) continue;
    const bool only_tunes = std::ranges::any_of(tuning, [&](std::string_view name) {
      return name.ends_with('*') ? key.starts_with(name.substr(0, name.size() - 1)) : key == name;
    });
    if (IsOff(value)) continue;
    if (!only_tunes) {
      throw UsageError(fmt::format(
          "{}: {}{:.80} is not supported, and training without it might not be what the file asks "
          "for. Check its spelling, or remove it",
          remarks_.source, path_, key));
    }
    remarks_.ignored.push_back(path_ + key);
  }
}

}  // namespace dslaunch::worker
