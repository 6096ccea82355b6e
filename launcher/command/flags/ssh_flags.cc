#include "launcher/command/flags/ssh_flags.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>

#include "launcher/base/errors.h"
#include "launcher/base/system.h"
#include "launcher/base/text.h"

namespace dslaunch {
namespace {

using Words = std::vector<std::string>;

/// Whether a word such as -p or -Ai ends in an option of ssh's whose value is the next word.
bool NeedsNextWord(std::string_view option) {
  return option.find_first_of("BDEFIJLOPQRSWbceilmopw") == option.size() - 1;
}

/// ssh would take a word that belongs to no option for the host.
void AppendOptions(const std::string& source, const Words& words, Words& options) {
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (!word->starts_with('-') || word->starts_with("--") || word->size() == 1) {
      throw UsageError(
          fmt::format("{}: {} is not an option of ssh; write them as in '-p 2222 -i KEY'", source,
                      Quoted(*word)));
    }
    // ssh's errors tell us whether to try again, and are shown only if it fails.
    if (*word == "-q") continue;
    options.push_back(*word);
    if (!NeedsNextWord(*word)) continue;
    if (++word == words.end()) {
      throw UsageError(fmt::format("{}: ssh's {} needs a value", source, options.back()));
    }
    options.push_back(*word);
  }
}

/// To ssh, -S and -b take a value, -k and -K concern Kerberos, and -N would run no agent.
bool IsPdshSwitch(std::string_view word, std::string_view next, bool is_named) {
  if (word == "-S" || word == "-b") return next.empty() || next.starts_with('-');
  return word == "-N" || word == "-d" || (is_named && (word == "-k" || word == "-K"));
}

/// pdsh is deepspeed's default, so those of its options that make no sense to ssh are read even
/// where it was not named. -l means the same to both.
Words FromPdshOptions(Arguments& arguments, const Setting& setting, bool is_named) {
  const Words words = ParseWords(setting);
  Words for_ssh;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string option = words[i].substr(0, 2);
    const bool is_joined = words[i].size() > 2;
    const std::string next = i + 1 < words.size() ? words[i + 1] : "";
    const std::string value = is_joined ? words[i].substr(2) : next;
    const bool is_number = ParseNumber<std::uint32_t>(value).has_value();
    if (is_named && (option == "-w" || option == "-x")) {
      throw UsageError(
          fmt::format("{}: in place of pdsh's {}, choose hosts with --include or --exclude",
                      setting.source, option));
    }
    if (option == "-t" && is_number) {
      for_ssh.push_back("-oConnectTimeout=" + value);
    } else if (option == "-u" && is_number) {
      arguments.Notice("pdsh's -u has no effect: --timeout bounds the job");
    } else if ((option != "-f" || !is_number) && (option != "-R" || value != "ssh")) {
      if (!IsPdshSwitch(words[i], next, is_named)) for_ssh.push_back(words[i]);
      continue;
    }
    if (!is_joined) ++i;
  }
  return for_ssh;
}

/// pdsh puts the host and the user where %h and %u stand, and we name both ourselves. Inside a
/// ProxyCommand, ssh replaces %h itself.
Words FromPdshTemplate(const Setting& setting) {
  Words for_ssh;
  for (std::string& word : ParseWords(setting)) {
    if (word == "%u" && !for_ssh.empty() && for_ssh.back() == "-l") {
      for_ssh.pop_back();
    } else if (word != "%h" && word != "%u@%h" && word != "-l%u") {
      boost::replace_all(word, "%%", "%");
      for_ssh.push_back(std::move(word));
    }
  }
  return for_ssh;
}

void AppendPdshVariables(const Environment& environment, Words& options) {
  for (const char* name : {"PDSH_SSH_ARGS_APPEND", "PDSH_SSH_ARGS"}) {
    if (const auto text = Lookup(environment, name)) {
      AppendOptions(name, FromPdshTemplate({name, *text}), options);
    }
  }
  const std::string name = "PDSH_CONNECT_TIMEOUT";
  if (const auto text = Lookup(environment, name)) {
    options.push_back(
        fmt::format("-oConnectTimeout={}", ParseInteger({name, *text}, 0, INT32_MAX)));
  }
}

/// From `--mca plm_rsh_args WORDS` (plm_ssh_args since Open MPI 5), or else its variable.
void AppendOpenMpiOptions(Arguments& arguments, const Environment& environment, Words& options) {
  std::optional<Setting> for_ssh;
  for (const char* name : {"OMPI_MCA_plm_rsh_args", "PRTE_MCA_plm_ssh_args"}) {
    if (const auto text = Lookup(environment, name)) for_ssh = Setting{name, *text};
  }
  if (const auto setting = arguments.Take("launcher-args")) {
    Words words = ParseWords(*setting);
    const auto name = std::ranges::find_if(words, [](const std::string& word) {
      return word == "plm_rsh_args" || word == "plm_ssh_args";
    });
    if (name != words.begin() && words.end() - name > 1) {
      for_ssh = Setting{*name, name[1]};
      words.erase(name - 1, name + 2);
    }
    if (!words.empty()) {
      arguments.Notice(
          fmt::format("{} has no effect but for plm_rsh_args: mpirun is not run", setting->source));
    }
  }
  if (for_ssh) AppendOptions(for_ssh->source, ParseWords(*for_ssh), options);
}

}  // namespace

Words TakeSshOptions(Arguments& arguments, const Environment& environment, SshStarter starter) {
  Words options;
  if (starter == SshStarter::kOpenMpi) {
    AppendOpenMpiOptions(arguments, environment, options);
  } else if (starter == SshStarter::kOtherMpi) {
    arguments.Ignore({"launcher-args"}, "mpirun is not run; with --launcher ssh, ssh gets them");
  } else {
    if (const auto setting = arguments.Take("launcher-args")) {
      AppendOptions(setting->source,
                    FromPdshOptions(arguments, *setting, starter == SshStarter::kPdsh), options);
    }
    AppendPdshVariables(environment, options);
  }
  return options;
}

}  // namespace dslaunch
