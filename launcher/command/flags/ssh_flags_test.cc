#include "launcher/base/text.h"
#include "launcher/command/flags/test_support.h"

namespace dslaunch {
namespace {

class SshFlags : public CommandLineTest {
 protected:
  [[nodiscard]] std::string Options(const std::string& flags) const {
    Write("hosts", "a\nb\n");
    return ShellJoin(Job("deepspeed -H hosts " + flags + " x").launcher_args);
  }
};

TEST_F(SshFlags, TheCommandLineComesBeforePdshsVariables) {
  environment = {{"PDSH_SSH_ARGS_APPEND", "-p 2 -q -o 'ProxyCommand=nc %h %%p'"},
                 {"PDSH_SSH_ARGS", "-a -l %u -l%u -i key %h"},
                 {"PDSH_CONNECT_TIMEOUT", "9"}};
  EXPECT_EQ(Options("--launcher_args '-p 1'"),
            "-p 1 -p 2 -o 'ProxyCommand=nc %h %p' -a -i key -oConnectTimeout=9");
}

TEST_F(SshFlags, PdshsOptionsAreTranslated) {
  EXPECT_EQ(Options("--launcher pdsh --launcher_args '-S -l ada -t30 -f 8 -R ssh -u 60'"),
            "-l ada -oConnectTimeout=30");
  EXPECT_EQ(Options("--launcher_args '-N -b -d -S socket -S'"), "-S socket");
  EXPECT_EQ(Options("--launcher_args '-t 30 -K -x -Ai key'"), "-oConnectTimeout=30 -K -x -Ai key");
  EXPECT_THAT([&] { return Options("--launcher pdsh --launcher_args '-x b'"); },
              IsRefusedWith("--exclude"));
}

TEST_F(SshFlags, OpenMpisParameterIsReadFromAFlagElseItsVariable) {
  environment["OMPI_MCA_plm_rsh_args"] = "-p 2";
  EXPECT_EQ(Options("--launcher openmpi"), "-p 2");
  EXPECT_EQ(Options(R"(--launcher openmpi --launcher_args '-v --mca plm_rsh_args "-p 1"')"),
            "-p 1");
}

TEST_F(SshFlags, AStrayWordNeverBecomesTheHost) {
  EXPECT_THAT([&] { return Options("--launcher_args '-A 2222'"); },
              IsRefusedWith(R"("2222" is not an option of ssh)"));
  environment["PDSH_SSH_ARGS_APPEND"] = "-p";
  EXPECT_THAT([&] { return Options(""); },
              IsRefusedWith("PDSH_SSH_ARGS_APPEND: ssh's -p needs a value"));
}

}  // namespace
}  // namespace dslaunch
