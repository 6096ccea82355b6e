#include "launcher/coordinator/reach/ssh_command.h"

#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>

#include "launcher/base/program_output.h"
#include "launcher/base/system.h"
#include "launcher/base/testing.h"
#include "launcher/base/text.h"

namespace dslaunch {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::StartsWith;

TEST(SshCommand, HostComesBeforeTheUsersOptionsAndTheirsBeforeOurs) {
  const std::vector<std::string> theirs = {"-p", "2200", "-J", "gate"};
  const auto argv =
      SshCommand({.name = "gpu-a", .user = "ada", .port = 22}, {.user_arguments = theirs});

  EXPECT_THAT(ShellJoin(argv),
              StartsWith("ssh -l ada -p 22 -o LogLevel=INFO -p 2200 -J gate -T -o BatchMode=yes"));
}

TEST(SshCommand, HostCannotBecomeAnOption) {
  const auto argv = SshCommand({.name = "-V"}, {});

  EXPECT_THAT(std::span(argv).last(3), ElementsAre("--", "-V", StartsWith("exec /bin/sh -c '")));
}

TEST(SshCommand, RemoteCommandHoldsNothingThatShellsReadDifferently) {
  const std::string command = SshCommand({.name = "gpu-a"}, {}).back();

  EXPECT_EQ(command.find_first_of("\\!\n"), std::string::npos);
  EXPECT_EQ(std::ranges::count(command, '\''), 2);
}

TEST(NodeScript, RunsTheSameBuildWhateverItsPathAndLeavesItStdin) {
  const ScratchFolder scratch;
  const fs::path program = scratch.Write("it's $HOME\n\n `a` \\/dslaunch",
                                         "#!/bin/sh\nread -r x; test \"$x\" = ticket && "
                                         "echo \"got $x\" || echo 1234\n");
  fs::permissions(program, fs::perms::owner_all);
  const auto run = [&](std::string_view build_id, const std::string& rest) {
    return RunShell(SshCommand({.name = "gpu-a"}, {}).back(),
                    scratch.Write("input", NodeScript(program.string(), build_id) + rest));
  };

  EXPECT_THAT(run("1234", "ticket\n"), EndsWith(" agent\ngot ticket\n"));
  EXPECT_THAT(run("5678", ""), EndsWith(" build\n"));
}

TEST(NodeScript, RunsACopyOnlyIfItMatchesItsHash) {
  const auto send_after = [](const std::string& damage) {
    const ScratchFolder scratch;
    const fs::path program = scratch.Write("copy/bin/dslaunch", "#!/bin/sh\n>ran; echo 1234\n");
    fs::permissions(program, fs::perms::owner_all);
    const std::string enter = "cd " + ShellQuote(scratch.Path().string());
    const std::string upload = RunShell(
        enter +
            "; cd copy; sha256sum bin/* >SHA256SUMS; hash=$(sha256sum SHA256SUMS | head -c 32); " +
            damage + "; cd ..; mv copy $hash; tar -cf tar $hash; echo $hash $(wc -c <tar); cat tar",
        "/dev/null");
    const std::string said = RunShell(
        enter + "; export XDG_CACHE_HOME=$PWD; " + SshCommand({.name = "a"}, {}).back() + " 2>&1",
        scratch.Write("input", NodeScript("/missing", "1234") + upload));
    return exists(scratch.Path() / "ran") ? "it ran" : said;
  };
  const std::string change = "echo : >>bin/dslaunch";

  EXPECT_EQ(send_after(":"), "it ran");
  EXPECT_THAT(send_after(change), EndsWith("does not match its SHA-256\n"));
  EXPECT_THAT(send_after(change + "; sha256sum bin/* >SHA256SUMS"),
              EndsWith("does not match its SHA-256\n"));
}

TEST(SshErrors, SummaryIsOneCleanLine) {
  EXPECT_EQ(SummarizeErrors("Warning: Permanently added 'a' to the list of known hosts.\r\n"
                            "\x1b[31mbanner\n\nada@a: Permission denied (publickey).\r\n"),
            " [31mbanner; ada@a: Permission denied (publickey)");
}

TEST(SshErrors, HintGivesTheCommandToRun) {
  EXPECT_THAT(SshHint({.name = "a", .user = "ada", .port = 2200}, "Permission denied (publickey)"),
              HasSubstr("`ssh-copy-id -p 2200 ada@a`"));
}

TEST(SshErrors, OnlyAnOverloadedServerIsWorthAnotherTry) {
  const std::string closed = "kex_exchange_identification: Connection closed by remote host\n";

  EXPECT_TRUE(WasTurnedAway(closed));
  EXPECT_TRUE(WasTurnedAway("Connection closed by 10.0.0.1 port 22\r\n"));
  EXPECT_TRUE(WasTurnedAway("banner exchange: Connection to 10.0.0.1 port 22: Broken pipe\r\n"));
  EXPECT_FALSE(WasTurnedAway("Access denied by pam_slurm_adopt\nConnection closed by a port 22"));
  EXPECT_FALSE(WasTurnedAway("channel 0: open failed: connect failed\n" + closed));
  EXPECT_FALSE(WasTurnedAway("ssh: connect to host a port 22: Connection refused\n"));
}

}  // namespace
}  // namespace dslaunch
