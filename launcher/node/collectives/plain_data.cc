#include "launcher/node/collectives/plain_data.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

namespace dslaunch {
namespace {

const Plain kNoValue;

const Plain& AddJson(const nlohmann::json& json, std::size_t depth, PlainData& data) {
  if (json.is_boolean())
    return data.Add({.kind = Plain::Kind::kNumber, .number = json.get<bool>() ? 1 : 0});
  if (json.is_number_integer()) {
    return data.Add({.kind = Plain::Kind::kNumber, .number = json.get<std::int64_t>()});
  }
  if (json.is_string()) {
    return data.Add({.kind = Plain::Kind::kText, .text = json.get<std::string>()});
  }
  if (!json.is_structured()) return kNoValue;
  if (depth == PlainData::kDeepest) throw UnreadableDump("it is nested too deeply");
  Plain& whole = data.Add({.kind = json.is_object() ? Plain::Kind::kDict : Plain::Kind::kList});
  for (auto item = json.begin(); item != json.end(); ++item) {
    if (json.is_object()) {
      whole.items.push_back(&data.Add({.kind = Plain::Kind::kText, .text = item.key()}));
    }
    whole.items.push_back(&AddJson(*item, depth + 1, data));
  }
  return whole;
}

}  // namespace

const Plain& Plain::Field(std::string_view key) const {
  constexpr std::size_t kMostFields = 64;
  const std::size_t end = kind == Kind::kDict ? std::min(items.size(), 2 * kMostFields) : 0;
  for (std::size_t i = 0; i + 1 < end; i += 2) {
    if (items[i]->text == key) return *items[i + 1];
  }
  return kNoValue;
}

const Plain& Plain::Item(std::size_t index) const {
  return index < items.size() ? *items[index] : kNoValue;
}

const Plain& PlainData::Root() const { return root_ == nullptr ? kNoValue : *root_; }

Plain& PlainData::Add(Plain value) {
  if (values_.size() == kMostValues) throw UnreadableDump("it has too many values");
  return values_.emplace_back(std::move(value));
}

PlainData ReadJsonDump(std::string_view text) {
  if (text.size() > PlainData::kMostBytes) throw UnreadableDump("it is too large");
  const auto json = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (json.is_discarded()) throw UnreadableDump("it is not JSON");
  PlainData data;
  data.SetRoot(AddJson(json, 0, data));
  return data;
}

}  // namespace dslaunch
