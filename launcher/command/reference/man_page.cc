#include "launcher/command/reference/man_page.h"

#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <optional>
#include <utility>

#include "launcher/command/flags/flag_lookup.h"
#include "launcher/command/flags/help.h"
#include "launcher/command/flags/subcommands.h"

namespace dslaunch {
namespace {

constexpr std::string_view kManDescription = R"(.SH DESCRIPTION
.B dslaunch
starts the ranks of a job on one machine or many, merges their output into whole, tagged lines,
names the rank that failed first, and leaves no process behind.
.PP
A
.I PROGRAM
that ends in .py is found from the working directory, and runs unbuffered under Python.
Any other bare name is looked up beside
.BR dslaunch ,
on PATH, then in the working directory.
A subcommand counts only as the first word, and
.B \-\-
ends the flags.
)";

constexpr std::string_view kManClosing = R"(.SH ENVIRONMENT
Each rank gets the variables of both torchrun and deepspeed, such as RANK, LOCAL_RANK, WORLD_SIZE,
MASTER_ADDR and MASTER_PORT.
.B \-\-dry\-run
prints them.
The launcher reads:
.TP
.B CUDA_VISIBLE_DEVICES
The GPUs to choose from.
.TP
.B PYTHON_EXEC
The Python to run, in place of the one that dslaunch was installed for, or of python3.
.TP
.B PET_*
Defaults for torchrun\(aqs flags, as in PET_NPROC_PER_NODE.
.TP
.BR PDSH_SSH_ARGS_APPEND ", " PDSH_SSH_ARGS
Options for ssh, as under deepspeed.
.TP
.B DSLAUNCH_KEY_FILE
The key for daemons and joining nodes, in place of \(ti/.config/dslaunch/key.
.TP
.B DSLAUNCH_JOBS_DIR
Where jobs are recorded, in place of \(ti/.local/state/dslaunch/jobs.
.SH FILES
.TP
.IR \(ti/.deepspeed_env ", " ./.deepspeed_env
Variables for every rank. Yours and \-\-env win over them.
.TP
.I /job/hostfile
The nodes, if no flag and no Slurm allocation names them.
.TP
.I \(ti/.cache/dslaunch/builds
Copies of dslaunch, on a node that was reached by ssh and had none.
.SH SEE ALSO
.BR ssh (1),
.BR srun (1).
The manual is in docs/ of the source, and in share/doc/dslaunch of an archive.
)";

/// Text that roff prints as it is, on a line of its own. `Backticks` become bold.
std::string Roff(std::string_view text) {
  std::string escaped = text.starts_with('.') ? "\\&" : "";
  bool is_bold = false;
  for (const char c : absl::StrReplaceAll(text, {{"\\", "\\e"}, {"-", "\\-"}, {"'", "\\(aq"}})) {
    if (c == '`') {
      escaped += std::exchange(is_bold, !is_bold) ? "\\fR" : "\\fB";
    } else {
      escaped += c;
    }
  }
  return escaped;
}

std::string ManEntry(const Flag& flag) {
  std::string names = flag.letter == 0 ? "" : fmt::format("`-{}`, ", flag.letter);
  names += fmt::format("`{}`", Spelling(flag));
  if (!flag.alias.empty()) names += fmt::format(", `--{}`", flag.alias);
  return fmt::format(".TP\n{}{}\n{}.\n{}", Roff(names),
                     flag.IsSwitch() ? "" : fmt::format(" \\fI{}\\fR", Roff(flag.value)),
                     Roff(Explanation(flag)),
                     flag.needs.empty() ? "" : "It applies only with " + Roff(flag.needs) + ".\n");
}

std::string ManFlags(FlagScope scope) {
  std::string text = Roff(Introduction(scope)) + "\n";
  std::optional<FlagGroup> group;
  for (const Flag& flag : AllFlags()) {
    if (flag.Scope() != scope) continue;
    if (scope == FlagScope::kJob && std::exchange(group, flag.group) != flag.group) {
      text += fmt::format(".SS {}\n", Title(flag.group));
    }
    text += ManEntry(flag);
  }
  return text;
}

}  // namespace

std::string ManPage(std::string_view version) {
  // Without hyphenation, a flag can be searched for and copied.
  std::string page = fmt::format(
      ".TH DSLAUNCH 1 \"\" \"dslaunch {}\" \"User Commands\"\n.nh\n.ad l\n"
      ".SH NAME\ndslaunch \\- launch distributed training\n.SH SYNOPSIS\n",
      version);
  for (const Subcommand& subcommand : AllSubcommands()) {
    page += fmt::format(".TP\n\\fB{}\\fR\n{}.\n", subcommand.Synopsis(), Roff(subcommand.help));
  }
  page += kManDescription;
  page += ".SH OPTIONS\n" + ManFlags(FlagScope::kJob);
  page += ".SH OPTIONS OF PS, STATUS AND LOGS\n" + ManFlags(FlagScope::kJobs);
  page += ".SH OPTIONS OF KEYGEN\n" + ManFlags(FlagScope::kKeygen);
  page += ".SH OPTIONS OF DAEMON\n" + ManFlags(FlagScope::kDaemon);
  page += ".SH EXIT STATUS\n" + Roff(kExitStatusHelp) + "\n";
  page += ".SH EXAMPLES\n.nf\n" + Roff(kHelpExamples) + ".fi\n";
  page += kManClosing;
  return page;
}

}  // namespace dslaunch
