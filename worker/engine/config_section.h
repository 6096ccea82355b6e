#pragma once

#include <cstdint>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace dslaunch::worker {

/// One object of a DeepSpeed config. It reads typed values, and accounts for every key left over.
///
/// A value of "auto", null or {} reads as absent. Errors are UsageErrors that name the file and the
/// key.
class ConfigSection {
 public:
  /// What reading a whole file turns up.
  struct Remarks {
    std::string source;
    std::vector<std::string> ignored;    ///< Keys that only tune DeepSpeed.
    std::vector<std::string> automatic;  ///< Keys that said "auto".
  };

  ConfigSection(const nlohmann::json& object, std::string path, Remarks& remarks);

  /// Whether the key is there at all, if only as "auto".
  [[nodiscard]] bool Has(const std::string& key) const { return object_.contains(key); }

  [[nodiscard]] const nlohmann::json* Raw(const std::string& key);
  [[nodiscard]] std::optional<ConfigSection> Section(const std::string& key);
  [[nodiscard]] std::optional<bool> Switch(const std::string& key);
  [[nodiscard]] std::optional<double> Number(const std::string& key, double minimum,
                                             double maximum);
  [[nodiscard]] std::optional<std::int64_t> Count(const std::string& key, std::int64_t minimum,
                                                  std::int64_t maximum);

  /// One of `choices`, in any case.
  [[nodiscard]] std::optional<std::string_view> Choice(
      const std::string& key, std::initializer_list<std::string_view> choices);

  [[noreturn]] void Refuse(const std::string& key, std::string_view requirement) const;

  /// Call it last. An unread key is refused unless it is off, a comment, or among `tuning`, where
  /// a trailing * matches any ending.
  void Finish(std::initializer_list<std::string_view> tuning = {});

 private:
  const nlohmann::json& object_;
  std::string path_;  ///< Empty, or ending in a dot.
  Remarks& remarks_;
  std::set<std::string> read_;
};

}  // namespace dslaunch::worker
