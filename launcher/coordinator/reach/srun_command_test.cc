#include "launcher/coordinator/reach/srun_command.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

namespace dslaunch {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::IsSupersetOf;

TEST(SrunArgv, TheUsersOptionsComeLastSoThatTheyWin) {
  const std::vector<Host> nodes = {{.name = "a"}, {.name = "b"}};
  const std::vector<std::string> extra = {"--mpi=pmix"};

  const std::vector<std::string> argv = SrunArgv(nodes, extra, "/x/dslaunch", [](auto names) {
    return std::string(names[0]) + "," + std::string(names[1]);
  });

  EXPECT_THAT(argv, IsSupersetOf({"--nodes=2", "--ntasks=2", "--nodelist=a,b"}));
  EXPECT_THAT(std::vector(argv.end() - 3, argv.end()),
              ElementsAre("--mpi=pmix", "/x/dslaunch", "agent"));
}

TEST(SrunEnvironment, KeepsTheJobAndDropsWhatDescribesOneTask) {
  const Environment kept = {{"SLURM_JOB_ID", "7"}, {"SLURM_TMPDIR", "/t"}, {"HOME", "/h"}};
  Environment ours = kept;
  ours.insert({{"CUDA_VISIBLE_DEVICES", "3"},
               {"SLURM_CPU_BIND", "mask_cpu:0x1"},
               {"SLURM_GPUS_PER_TASK", "1"},
               {"SLURM_NTASKS", "16"}});

  EXPECT_EQ(SrunEnvironment(ours), kept);
}

TEST(SrunTranscript, WordsThatFollowADeathStillExplainIt) {
  SrunTranscript transcript;

  EXPECT_THAT(transcript.Add("srun: error: gpu-b: task 1: Exited with exit code 2\n"),
              ElementsAre("gpu-b"));
  EXPECT_THAT(transcript.Add(" 1: execve(): /x: No such file\n10: other\n"), IsEmpty());

  EXPECT_EQ(transcript.Explain("gpu-b"),
            "its agent ended (srun: Exited with exit code 2): execve(): /x: No such file");
  EXPECT_EQ(transcript.Explain("gpu-a"), "");
}

TEST(SrunTranscript, SrunsOwnErrorExplainsEveryNode) {
  SrunTranscript transcript;

  EXPECT_THAT(transcript.Add("srun: error: Unable to create step for job 1: Access denied\n"
                             "srun: cluster configuration lacks support for cpu binding\n"),
              IsEmpty());

  EXPECT_EQ(transcript.Explain("a"), "srun: error: Unable to create step for job 1: Access denied");
}

TEST(SrunTranscript, ATaskCannotSpeakForSrun) {
  EXPECT_THAT(SrunTranscript().Add("0: srun: error: gpu-b: task 1: Killed\n"), IsEmpty());
}

RC_GTEST_PROP(SrunTranscript, FindsADeathAfterAnyNoiseHoweverItIsSplit,
              (const std::string& noise)) {
  const std::string text = noise + "\nsrun: error: gpu-b: task 1: Killed\n";
  const auto cut = *rc::gen::inRange<std::size_t>(0, text.size());
  SrunTranscript transcript;

  transcript.Add(text.substr(0, cut));

  RC_ASSERT(transcript.Add(text.substr(cut)) == std::vector<std::string>{"gpu-b"});
}

}  // namespace
}  // namespace dslaunch
