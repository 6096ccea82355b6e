#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "dslaunch/v1/messages.pb.h"
#include "dslaunch/v1/report.pb.h"
#include "launcher/base/types.h"
#include "launcher/model/job/actions.h"

namespace dslaunch {

/// Keeps what the nodes say of the launched code and of their standbys.
class RestartNotes {
 public:
  /// Adds to `actions` what the user has yet to hear.
  void Note(const std::string& host, const v1::FromAgent& message, action::List& actions);

  void Complete(v1::Report& report) const;

 private:
  std::optional<v1::LaunchedCode> code_;        ///< Without its files.
  std::map<std::string, std::string> digests_;  ///< By path.
  std::set<std::string> edited_;
  std::set<std::string> notices_;
  std::map<Attempt, std::set<std::string>> cold_reasons_;
  std::map<Attempt, std::uint32_t> warm_ranks_;
};

}  // namespace dslaunch
