#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "launcher/base/types.h"
#include "launcher/command/flags/flags.h"
#include "launcher/command/flags/values.h"

namespace dslaunch {

/// What a job file or an earlier job gives, for a command line to go on from.
struct Preset {
  std::vector<std::pair<const Flag*, Setting>> flags;
  std::vector<std::string> command;
};

/// The flags of one command line, and the words after them. Whoever acts on a flag takes it, and
/// what nobody took becomes a notice: that is why no flag can be silently ignored.
///
/// Flags are named as in the table. A name that is not there throws std::logic_error.
class Arguments {
 public:
  /// `words` come after argv[0] and any subcommand. `peer` is the dialect, unless --compat names
  /// another. A mistake does not throw here, since the report's file is wanted all the same.
  Arguments(std::span<const std::string> words, FlagScope scope, std::optional<Owner> peer);

  /// Throws UsageError for the first flag that was unknown, malformed or refused.
  void Validate() const;

  /// Puts the preset's flags before those that were given, less any that --without names. Operands
  /// after `--` are added to its command, and others replace it. Throws UsageError.
  void Underlay(Preset preset);

  /// Makes the relative paths in flags that were given lead from `folder`.
  void Anchor(const std::filesystem::path& folder);

  /// The flags that have not been taken, with only the last value of one that does not repeat.
  [[nodiscard]] std::vector<std::pair<const Flag*, Setting>> Given() const;

  /// Fills in torchrun's flags from their PET_ variables. The command line wins.
  void AddDefaults(const Environment& environment);

  [[nodiscard]] std::optional<Owner> Peer() const { return peer_; }

  /// PROGRAM and its arguments.
  [[nodiscard]] const std::vector<std::string>& Operands() const { return operands_; }

  /// The last value given.
  [[nodiscard]] std::optional<Setting> Peek(std::string_view name) const;
  [[nodiscard]] bool Has(std::string_view name) const { return Peek(name).has_value(); }
  [[nodiscard]] bool IsOnCommandLine(std::string_view name) const;

  /// Whether a flag that only this peer has was given, and has not been taken.
  [[nodiscard]] bool HasFlagOf(Owner peer) const;

  std::optional<Setting> Take(std::string_view name);
  std::vector<Setting> TakeAll(std::string_view name);

  /// Takes those that were given, with one notice: "--a and --b have no effect: REASON".
  void Ignore(const std::vector<std::string_view>& names, std::string_view reason);

  /// The same, for those that only a PET_ variable gave.
  void IgnoreDefaults(std::vector<std::string_view> names, std::string_view reason);

  void Notice(std::string text);

  /// The notices so far, and one for each flag that was not taken.
  [[nodiscard]] std::vector<std::string> Finish();

 private:
  using Words = std::span<const std::string>;

  // Each reads one flag, and removes from `rest` the word that holds its value, if one does.
  void ReadLongFlag(std::string_view word, Words& rest);
  void ReadLetters(std::string_view word, Words& rest);
  void ReadValue(const Flag& flag, const std::string& source, Words& rest);
  void SkipUnknown(std::string_view word, Words& rest);

  void Store(const Flag& flag, Setting setting);
  void Fail(std::string mistake);
  [[nodiscard]] const Flag* Named(std::string_view name) const;

  FlagScope scope_;
  std::optional<Owner> peer_;
  std::map<const Flag*, std::vector<Setting>> given_;
  std::vector<std::string> operands_;
  bool has_separator_ = false;
  std::vector<std::string> notices_;
  std::optional<std::string> mistake_;
};

}  // namespace dslaunch
