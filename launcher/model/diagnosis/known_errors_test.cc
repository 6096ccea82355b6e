#include "launcher/model/diagnosis/known_errors.h"

#include <absl/strings/str_split.h>
#include <gmock/gmock.h>

#include <csignal>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "launcher/model/diagnosis/advice.h"
#include "launcher/model/diagnosis/blame.h"
#include "launcher/model/diagnosis/gpu_faults.h"

namespace dslaunch {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::Optional;

// PyTorch 2.1; wxian3/NeuroLens issue 2, with another GPU's number.
constexpr const char* kOutOfMemory =
    "torch.cuda.OutOfMemoryError: CUDA out of memory. Tried to allocate 55.57 GiB. GPU 1 has a "
    "total capacty of 12.00 GiB of which 9.02 GiB is free.";

// OptimalScale/LMFlow issue 114, where the exception is only cuBLAS's.
constexpr const char* kKernelAssertion =
    "../aten/src/ATen/native/cuda/Indexing.cu:1146: indexSelectLargeIndex: block: [44,0,0], "
    "thread: [0,0,0] Assertion `srcIndex < srcSelectDimSize` failed.";

// pytorch/pytorch issue 113128.
constexpr const char* kEccInWatchdog =
    "[rank12]:[E817 17:40:34.227531918 ProcessGroupNCCL.cpp:1515] [PG 0 (default_pg) Rank 12] "
    "Process group watchdog thread terminated with exception: CUDA error: uncorrectable ECC error "
    "encountered";

// vllm-project/vllm issue 2682 has this, which is all that CUDA says of many hardware faults.
constexpr const char* kVagueCudaError = "RuntimeError: CUDA error: unknown error";

std::string Raised(const std::string& exception) {
  return "Traceback (most recent call last):\n  File \"train.py\", line 9, in <module>\n"
         "    step()\n" +
         exception + "\n";
}

std::string Steps(int count) {
  std::string text;
  for (int step = 0; step < count; ++step) text += "step " + std::to_string(step) + "\n";
  return text;
}

/// As the agent reports a rank that printed this and exited with 1.
v1::RankEnded AfterPrinting(const std::string& output) {
  const std::vector<std::string> lines = absl::StrSplit(output, '\n', absl::SkipEmpty());
  v1::RankEnded end;
  end.set_exit_code(1);
  end.mutable_last_lines()->Assign(lines.size() > 20 ? lines.end() - 20 : lines.begin(),
                                   lines.end());
  for (const std::string& line : PickTellingLines(lines)) end.add_telling_lines(line);
  return end;
}

void AddXid(v1::RankEnded& end, std::uint32_t code, std::optional<std::uint32_t> gpu = 3,
            double age_seconds = 1) {
  v1::NodeFacts::Xid& xid = *end.mutable_node()->add_xids();
  xid.set_code(code);
  xid.set_pci_address("0000:3b:00.0");
  if (gpu) xid.set_gpu(*gpu);
  xid.set_age_seconds(age_seconds);
}

TEST(KnownErrors, TwoRanksOnOneGpuAreNamed) {
  // NCCL 2.20; verl-project/verl issue 161.
  v1::RankEnded end = AfterPrinting(Raised(
      "torch.distributed.DistBackendError: NCCL error in: ../torch/csrc/distributed/c10d/"
      "NCCLUtils.hpp:275, invalid usage (run with NCCL_DEBUG=WARN for details), NCCL version "
      "2.20.5\nncclInvalidUsage: This usually reflects invalid usage of NCCL library.\nLast "
      "error:\nDuplicate GPU detected : rank 1 and rank 0 both on CUDA device 10"));
  EXPECT_THAT(AdviseOn(end), AllOf(HasSubstr("Ranks 0 and 1 "), HasSubstr("set_device")));
  end.mutable_node()->add_gpus();
  end.mutable_node()->set_ranks_with_these_gpus(2);
  EXPECT_THAT(AdviseOn(end), AllOf(HasSubstr("2 ranks on 1 GPU"), Not(HasSubstr("set_device"))));
  // NCCL 2.31 names no rank.
  EXPECT_THAT(AdviseOn(AfterPrinting("init.cc:1141 (initTransportsRank) NCCL WARN Multiple Ranks "
                                     "are using the same GPU/Partition.")),
              HasSubstr("Two ranks use the same GPU"));
}

TEST(KnownErrors, OutOfMemoryNamesTheHoldersOfThatGpuAlone) {
  v1::RankEnded end = AfterPrinting(Raised(kOutOfMemory));
  end.mutable_node()->set_gpus_are_in_cuda_order(true);
  for (const std::uint32_t index : {4U, 6U}) {
    v1::NodeFacts::Gpu& gpu = *end.mutable_node()->add_gpus();
    gpu.set_index(index);
    v1::NodeFacts::GpuHolder& stranger = *gpu.add_holders();
    stranger.set_pid(static_cast<int>(index) * 100);
    stranger.set_name("serve");
    stranger.set_user("www");
    stranger.set_memory_bytes(3ULL << 30U);
    gpu.add_holders()->set_rank(index);
  }
  EXPECT_THAT(AdviseOn(end),
              AllOf(HasSubstr("GPU 6 is also held by pid 600 (serve, user www) with 3.0 GiB, rank "
                              "6 of this job"),
                    Not(HasSubstr("pid 400"))));
  *end.mutable_last_lines() = AfterPrinting("RuntimeError: CUDA error: out of memory").last_lines();
  EXPECT_THAT(AdviseOn(end), AllOf(HasSubstr("GPU 4, which it could use, is also held by pid 400"),
                                   Not(HasSubstr("of this job"))));
}

TEST(KnownErrors, AnErrorThatTheRankOutlivedGetsNoAdvice) {
  const std::string handled = Raised(kOutOfMemory);
  EXPECT_EQ(AdviseOn(AfterPrinting(handled + Raised("ValueError: bad shape"))), "");
  EXPECT_EQ(AdviseOn(AfterPrinting(handled + Steps(6))), "");
  EXPECT_EQ(AdviseOn(AfterPrinting("Traceback (most recent call last):\n  File \"a.py\", line 1\n"
                                   "    if \"CUDA out of memory\" in e:\nTypeError: not iterable")),
            "");
  v1::RankEnded killed = AfterPrinting(handled);
  killed.set_signal(SIGKILL);
  EXPECT_THAT(AdviseOn(killed), Not(HasSubstr("GPU")));
  EXPECT_THAT(
      AdviseOn(AfterPrinting(
          handled + "During handling of the above exception, another exception occurred:\n" +
          Raised("SystemError: gave up"))),
      HasSubstr("The GPU ran out of memory"));
}

TEST(KnownErrors, AKernelsAssertionIsQuotedFromFarUp) {
  const std::string before = kKernelAssertion + ("\n" + Steps(40));
  EXPECT_THAT(AdviseOn(AfterPrinting(before + Raised("RuntimeError: CUDA error: "
                                                     "CUBLAS_STATUS_NOT_INITIALIZED when calling "
                                                     "`cublasCreate(handle)`"))),
              HasSubstr(std::string("The kernel said: ") + kKernelAssertion));
  EXPECT_THAT(
      AdviseOn(AfterPrinting(Raised("RuntimeError: CUDA error: device-side assert triggered"))),
      AllOf(HasSubstr("CUDA_LAUNCH_BLOCKING"), Not(HasSubstr("said"))));
  EXPECT_EQ(AdviseOn(AfterPrinting(before + Raised("ValueError: bad shape"))), "");
}

std::string AdviceOnNetwork(const std::string& error, const std::string& working,
                            const std::string& chosen = "") {
  v1::RankEnded end = AfterPrinting(Raised("RuntimeError: " + error));
  end.mutable_node()->set_interface(working);
  end.mutable_node()->set_nccl_interface(chosen);
  end.mutable_node()->set_gloo_interface(chosen);
  return AdviseOn(end);
}

TEST(KnownErrors, TheInterfaceThatWorksIsSuggested) {
  for (const char* error :
       {// NCCL's bootstrap.cc, and NVIDIA/nccl issues 1837 and 1105.
        "Bootstrap : no socket interface found",
        "ncclSocketInit: connecting to address  with family 59936 is neither AF_INET(2) nor "
        "AF_INET6(10)",
        "include/socket.h:409 NCCL WARN Net : Connect to 192.168.1.9<54263> failed : No route "
        "to host",
        // NCCL 2.18; awslabs/awsome-distributed-ai issue 192.
        "socketStartConnect: Connect to 127.0.0.1<45069> failed : Software caused connection "
        "abort"}) {
    EXPECT_THAT(AdviceOnNetwork(error, "eth2"), HasSubstr("set NCCL_SOCKET_IFNAME=eth2.")) << error;
  }
  // aws-samples/aws-do-eks pull request 69.
  constexpr const char* kOnLoopback =
      "Gloo connectFullMesh failed with [/pytorch/third_party/gloo/gloo/transport/tcp/pair.cc:152] "
      "timed out connecting: SO_ERROR: Connection refused, remote=[127.0.0.1]:32646";
  EXPECT_THAT(AdviceOnNetwork(kOnLoopback, "eth2", "lo"),
              AllOf(HasSubstr("GLOO_SOCKET_IFNAME is lo"), HasSubstr("GLOO_SOCKET_IFNAME=eth2.")));
  EXPECT_THAT(AdviceOnNetwork(kOnLoopback, "eth2", "eth2"), HasSubstr("the script changes"));
  EXPECT_EQ(AdviceOnNetwork(kOnLoopback, "lo", "lo"), "");
}

TEST(KnownErrors, APeerThatDiedIsNotTakenForAWrongInterface) {
  // NCCL 2.27's wording.
  EXPECT_EQ(AdviceOnNetwork("socketPollConnect: connect to 172.17.0.3<39837> returned Connection "
                            "refused, exceeded error retry count after 35 attempts",
                            "eth2"),
            "");
  EXPECT_EQ(AdviceOnNetwork("Gloo connectFullMesh failed with "
                            "[../third_party/gloo/gloo/transport/tcp/pair.cc:144] no error",
                            "eth2", "eth2"),
            "");
}

TEST(KnownErrors, ASmallDevShmIsGivenWithItsSize) {
  // NCCL's wording; vllm-project/vllm issue 11054 is one case.
  v1::RankEnded end = AfterPrinting(
      "Error while creating shared memory segment /dev/shm/nccl-cjY8K5 (size 10617216), error: No "
      "space left on device (28)");
  end.mutable_node()->set_shm_bytes(64U << 20U);
  EXPECT_THAT(AdviseOn(end), AllOf(HasSubstr("--shm-size"), HasSubstr("Its size is 64 MiB")));
}

TEST(KnownErrors, ADriverThatDoesNotFitIsTheNodesFault) {
  for (const char* error :
       {// NCCL's two.
        "nvmlInit_v2() failed: Driver/library version mismatch",
        "Cuda failure 'CUDA driver version is insufficient for CUDA runtime version'",
        // CompVis/stable-diffusion issue 439, and gpustack/gpustack issue 1254.
        "Error 803: system has unsupported display driver / cuda driver combination",
        "Error 804: forward compatibility was attempted on non supported HW",
        "Error 802: system not yet initialized",
        // PyTorch's CUDAFunctions.cpp.
        "The NVIDIA driver on your system is too old (found version 12040)."}) {
    v1::RankEnded end = AfterPrinting(Raised(std::string("RuntimeError: ") + error));
    end.mutable_node()->set_driver_version("550.54.14");
    EXPECT_TRUE(FindNodeFault(end)) << error;
    EXPECT_THAT(AdviseOn(end), HasSubstr("version 550.54.14")) << error;
  }
}

TEST(KnownErrors, AWarningAboutTheDriverCountsOnlyIfAGpuWasMissed) {
  const std::string warning =
      "torch/cuda/__init__.py:82: UserWarning: CUDA initialization: The NVIDIA driver on your "
      "system is too old (found version 11040).\n";
  EXPECT_THAT(
      FindNodeFault(AfterPrinting(
          warning + Steps(30) +
          Raised("ValueError: ProcessGroupNCCL is only supported with GPUs, no GPUs found!"))),
      Optional(HasSubstr("too old")));
  EXPECT_FALSE(FindNodeFault(AfterPrinting(warning + Raised("ValueError: bad shape"))));
  EXPECT_FALSE(FindNodeFault(AfterPrinting(warning + "train.py: error: no such flag")));
}

TEST(GpuFaults, AnEccErrorInTheWatchdogOutranksTheRanksLaterComplaints) {
  const std::string complaint =
      "terminate called after throwing an instance of 'c10::DistBackendError'\n  what():  NCCL "
      "error: remote process exited or there was a network error\n";
  v1::RankEnded end = AfterPrinting(kEccInWatchdog + ("\n" + Steps(30)) + complaint);
  end.set_signal(SIGABRT);
  EXPECT_THAT(FindNodeFault(end), Optional(HasSubstr("uncorrectable ECC")));
  EXPECT_EQ(BlameOf(end), Blame::kOwn);
  EXPECT_THAT(AdviseOn(end), Not(HasSubstr("SIGABRT")));
  EXPECT_EQ(BlameOf(AfterPrinting(complaint)), Blame::kLostPeer);
}

TEST(GpuFaults, OnlyTheHardwaresXidsBlameTheNode) {
  for (const std::uint32_t code : {48U, 64U, 74U, 79U, 94U, 95U, 119U}) {
    v1::RankEnded end = AfterPrinting(Raised(kVagueCudaError));
    AddXid(end, 45);
    AddXid(end, code);
    EXPECT_THAT(FindNodeFault(end),
                Optional(AllOf(HasSubstr("GPU 3 "), HasSubstr("Xid " + std::to_string(code)))));
    EXPECT_THAT(AdviseOn(end), Not(HasSubstr("program's doing")));
  }
  for (const std::uint32_t code : {13U, 31U, 43U, 45U, 63U}) {
    v1::RankEnded end = AfterPrinting(Raised(kVagueCudaError));
    AddXid(end, code);
    EXPECT_FALSE(FindNodeFault(end)) << code;
    EXPECT_THAT(AdviseOn(end), HasSubstr(code == 63 ? "hardware checked" : "program's doing"));
  }
}

TEST(GpuFaults, ACrashIsNotBlamedOnAFaultThatTheJobHadRunBeside) {
  v1::RankEnded end = AfterPrinting(Steps(3));
  end.set_signal(SIGSEGV);
  AddXid(end, 94);
  v1::NodeFacts::Gpu& gpu = *end.mutable_node()->add_gpus();
  gpu.set_failure("GPU is lost");
  gpu.set_had_failed_before(true);
  EXPECT_FALSE(FindNodeFault(end));
  gpu.set_had_failed_before(false);
  EXPECT_THAT(FindNodeFault(end), Optional(HasSubstr("GPU is lost")));
}

TEST(GpuFaults, AnXidIsNotTheCauseOfWhatItCannotExplain) {
  for (const char* error : {"ValueError: bad shape", kOutOfMemory}) {
    v1::RankEnded end = AfterPrinting(Raised(error));
    AddXid(end, 94);
    EXPECT_FALSE(FindNodeFault(end)) << error;
  }
  v1::RankEnded old = AfterPrinting(Raised(kVagueCudaError));
  AddXid(old, 94, 3, /*age_seconds=*/7200);
  EXPECT_FALSE(FindNodeFault(old));

  v1::RankEnded unplaced = AfterPrinting(Raised(kVagueCudaError));
  AddXid(unplaced, 79, std::nullopt);
  EXPECT_FALSE(FindNodeFault(unplaced));
  EXPECT_THAT(AdviseOn(unplaced), HasSubstr("the GPU at 0000:3b:00.0 fell off the bus (Xid 79)"));
}

}  // namespace
}  // namespace dslaunch
