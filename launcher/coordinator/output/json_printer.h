#pragma once

#include <map>
#include <string>

#include "launcher/coordinator/output/printer.h"
#include "launcher/coordinator/output/roster.h"

namespace dslaunch {

/// --log-format json: one object a line.
class JsonPrinter final : public Printer {
 public:
  /// `roster` must outlive the printer.
  explicit JsonPrinter(const Roster& roster) : roster_(&roster) {}

  void Print(const Origin& origin, std::string_view bytes) override;
  void Say(LogLevel level, std::string_view text, WallTime time) override;
  void Finish() override;

 private:
  /// The start of a character that a fragment stopped in.
  struct CutCharacter {
    std::string bytes;
    WallTime time;
  };

  [[nodiscard]] std::string Opening(const Origin& origin) const;
  void AppendRecord(std::string_view opening, std::string_view text, bool partial);

  const Roster* roster_;
  std::map<RankStream, CutCharacter> cut_;
};

}  // namespace dslaunch
