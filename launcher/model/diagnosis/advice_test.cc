#include "launcher/model/diagnosis/advice.h"

#include <gmock/gmock.h>

#include <csignal>

namespace dslaunch {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

v1::RankEnded Exited(int code, const std::string& line = "") {
  v1::RankEnded end;
  end.set_exit_code(code);
  end.add_last_lines(line);
  return end;
}

v1::RankEnded Killed(int signal, const std::string& line = "") {
  v1::RankEnded end = Exited(0, line);
  end.set_signal(signal);
  return end;
}

TEST(Advice, AnOrdinaryErrorNeedsNone) {
  EXPECT_EQ(AdviseOn(Exited(1, "ValueError: bad shape")), "");
  EXPECT_EQ(AdviseOn(Exited(255)), "");
  EXPECT_EQ(AdviseOn(Exited(1, "OSError: [Errno 28] No space left on device: 'model.pt'")), "");
  EXPECT_EQ(AdviseOn(Exited(0, "CUDA out of memory, so trying a smaller batch")), "");
}

TEST(Advice, SigkillAloneIsNotBlamedOnMemory) {
  EXPECT_THAT(AdviseOn(Killed(SIGKILL)), AllOf(HasSubstr("SIGKILL"), Not(HasSubstr("memory"))));
  EXPECT_THAT(AdviseOn(Exited(137)), AllOf(HasSubstr("SIGKILL"), Not(HasSubstr("memory"))));
}

TEST(Advice, EvidenceReplacesTheGeneralMeaning) {
  v1::RankEnded end = Killed(SIGKILL);
  end.set_evidence("The kernel killed it.\n");
  EXPECT_EQ(AdviseOn(end), "The kernel killed it.");
}

TEST(Advice, RecognisesErrorsAsPyTorchAndNcclWordThem) {
  for (const auto& [line, advice] : std::vector<std::pair<std::string, std::string>>{
           {"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", "The GPU"},
           {"RuntimeError: CUDA error: out of memory", "The GPU"},
           {"NCCL WARN Cuda failure 2 'out of memory'", "The GPU"},
           {"This might be caused by insufficient shared memory (shm).", "--shm-size"},
           {"unable to write to file </torch_7_1_0>: No space left on device (28)", "--shm-size"},
           {"code: -98, name: EADDRINUSE, message: address already in use", "ss -ltnp"},
           {"OSError: [Errno 98] Address already in use", "ss -ltnp"}}) {
    EXPECT_THAT(AdviseOn(Exited(1, line)), HasSubstr(advice)) << line;
  }
}

TEST(Advice, ReadsTheTracebackOfARankThatWeStoppedButIgnoresOurSignal) {
  v1::RankEnded end = Killed(SIGKILL);
  end.set_was_stopped(true);
  EXPECT_EQ(AdviseOn(end), "");
  end.set_traceback("Traceback:\nRuntimeError: CUDA out of memory.\n");
  EXPECT_THAT(AdviseOn(end), AllOf(HasSubstr("The GPU"), Not(HasSubstr("SIGKILL"))));
}

TEST(Advice, AnEarlierWarningDoesNotHideACrash) {
  EXPECT_THAT(AdviseOn(Killed(SIGSEGV, "warning: Address already in use")), HasSubstr("SIGSEGV"));
  EXPECT_THAT(AdviseOn(Killed(SIGABRT, "what(): CUDA out of memory")), Not(HasSubstr("SIGABRT")));
}

}  // namespace
}  // namespace dslaunch
