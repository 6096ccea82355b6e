#pragma once

#include <string>

namespace dslaunch {

/// Puts the tables of subcommands and flags in place of the line "  # @TABLES@" of a script. They
/// are two arrays that bash and zsh both read, whose rows are:
///
///     subcommands  NAME;OPERANDS;HELP
///     flags        ,SUBCOMMANDS,;SPELLING;,NAMES,;TRAITS;VALUE;CHOICES;HELP
///
/// Running a job is the subcommand "run". NAMES have hyphens, and include the letter. TRAITS has
/// "o" if the flag is worth offering, and "p" if a prefix may stand for it.
[[nodiscard]] std::string WithCompletionTables(std::string script);

}  // namespace dslaunch
