// To teach dslaunch another error, add an entry to kKnownErrors, and its real text to the test.
#include "launcher/model/diagnosis/known_errors.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>

#include "launcher/model/diagnosis/error_details.h"
#include "launcher/model/diagnosis/final_words.h"

namespace dslaunch {
namespace {

/// A line shows it if it holds a phrase from each list. Phrases are separated by '|'.
struct ErrorSign {
  std::string_view phrases;
  std::string_view and_phrases;
};

struct KnownError {
  /// The most telling first. They count only in the rank's final words, with two exceptions.
  std::vector<ErrorSign> signs;
  /// An earlier sign counts if the final words hold one of these phrases.
  std::string_view sequels;
  /// An earlier sign counts unless the rank ended with an exception that is not about a GPU.
  bool is_lasting = false;
  ErrorSubject subject = ErrorSubject::kOther;
  std::string_view node_fault;
  std::string_view advice;
  /// Follows the advice. If both are empty, the entry does not apply.
  std::string (*details)(std::string_view line, const v1::NodeFacts& node) = nullptr;
};

/// PyTorch only warns of a driver that it cannot use, and fails later for lack of a GPU.
constexpr std::string_view kFoundNoGpu =
    "no GPUs found|No CUDA GPUs are available|torch.cuda.is_available() is False";

constexpr std::string_view kNcclConnects = "StartConnect: |PollConnect: |NCCL WARN";

const std::vector<KnownError> kKnownErrors = {
    {.signs = {{"Duplicate GPU detected"}, {"Multiple Ranks are using the same GPU"}},
     .subject = ErrorSubject::kGpuUse,
     .details = NameRanksOnOneGpu},

    {.signs = {{"CUDA out of memory|HIP out of memory"},
               {"CUDA error|Cuda failure|[CUDA]", "out of memory"},
               {"cudaErrorMemoryAllocation|CUBLAS_STATUS_ALLOC_FAILED|Failed to CUDA calloc"}},
     .subject = ErrorSubject::kGpuUse,
     .advice = "The GPU ran out of memory. Try a smaller batch with gradient accumulation, "
               "activation checkpointing or a higher ZeRO stage.",
     .details = NameGpuHolders},

    {.signs = {{"block: [", "Assertion `"}, {"device-side assert triggered"}},
     .is_lasting = true,
     .subject = ErrorSubject::kGpuUse,
     .advice = "An assertion failed in a GPU kernel, usually for a label, token or index out of "
               "range. The traceback may show a later call; CUDA_LAUNCH_BLOCKING=1 shows the right "
               "one.",
     .details = QuoteAssertion},

    {.signs = {{"uncorrectable ECC error encountered"}},
     .is_lasting = true,
     .subject = ErrorSubject::kGpuState,
     .node_fault = "a GPU had an uncorrectable ECC error",
     .advice = "`nvidia-smi -q -d ECC,ROW_REMAPPER` there shows which GPU. Have it reset, and "
               "replaced if this happens again."},

    // Not the node's fault for sure: a rank also gets these when its NVLink peer is killed.
    {.signs = {{"uncorrectable NVLink error|Invalid access of peer GPU memory over nvlink"}},
     .subject = ErrorSubject::kGpuState,
     .advice = "A transfer over NVLink failed: a link or a GPU is faulty, or the rank at its other "
               "end died. See `nvidia-smi nvlink -e` and dmesg -T on that node."},

    {.signs = {{"Driver/library version mismatch|unsupported display driver / cuda driver|"
                "forward compatibility was attempted on non supported HW"}},
     .sequels = kFoundNoGpu,
     .subject = ErrorSubject::kGpuState,
     .node_fault = "its NVIDIA driver and libraries do not match",
     .advice = "Reboot the node if its driver was upgraded. In a container, take the image's own "
               "libcuda (cuda/compat) off the library path.",
     .details = NameDriverVersion},

    {.signs = {{"NVIDIA driver on your system is too old|CUDA driver version is insufficient"}},
     .sequels = kFoundNoGpu,
     .subject = ErrorSubject::kGpuState,
     .node_fault = "its NVIDIA driver is too old for the program's CUDA",
     .advice = "Upgrade the driver, or install PyTorch and NCCL for the CUDA version that "
               "nvidia-smi shows there.",
     .details = NameDriverVersion},

    {.signs = {{"Error 802|CUDA error|Cuda failure", "system not yet initialized"}},
     .sequels = kFoundNoGpu,
     .subject = ErrorSubject::kGpuState,
     .node_fault = "its NVLink fabric is not ready",
     .advice = "Start nvidia-fabricmanager there. Its version must be the driver's.",
     .details = NameDriverVersion},

    {.signs = {{"no socket interface found|is neither AF_INET(2) nor AF_INET6"},
               {kNcclConnects, "No route to host|Network is unreachable|onnect to 127."},
               {"StartConnect: |PollConnect: ", "timed out|Software caused connection abort"}},
     .details = SuggestNcclInterface},

    {.signs = {{"gloo", "Unable to find address for"},
               {"gloo|Gloo", "No route to host|Network is unreachable"},
               {"Connection refused", "remote=[127.|connect [127."},
               {"Gloo connectFullMesh failed"}},
     .details = SuggestGlooInterface},

    {.signs = {{"insufficient shared memory|out of shared memory|"
                "Error while creating shared memory segment"},
               {"/dev/shm|</torch_|shared memory", "No space left on device"}},
     .sequels = "DataLoader worker (pid",
     .advice = "Shared memory (/dev/shm) seems to be full. Enlarge it (docker run --shm-size=8g, "
               "or --ipc=host), or use fewer data-loader workers.",
     .details = NameShmSize},

    {.signs = {{"EADDRINUSE|Address already in use|address already in use"}},
     .advice = "A port that it tried to listen on is in use; `ss -ltnp` shows by what. If it is "
               "the master port, choose another, or set none (neither --master-port nor in the "
               "script) and dslaunch picks a free one."},

    {.signs = {{"BdbQuit"}},
     .advice = "Its debugger was told to quit, or asked for input and got none. To get a prompt, "
               "run the job at a terminal, or with --detach and then `dslaunch attach`."},

    {.signs = {{"EOFError: EOF when reading a line|GetPassWarning"}},
     .sequels = "EOFError",
     .advice = "It seems to have asked for input and got none. At a terminal any rank can be "
               "answered; a file or a pipe goes to rank 0 alone, or to --stdin RANK."},

    {.signs = {{"/dev/tty|could not read", "No such device or address"},
               {"a terminal is required"}},
     .sequels = "CalledProcessError",
     .advice = "It wanted to ask on /dev/tty, which ranks do not have. Let it read standard input, "
               "or give it the answer in a variable or a file."},
};

const std::string* LastLineShowing(const ErrorSign& sign, std::span<const std::string> lines) {
  for (const std::string& line : lines | std::views::reverse) {
    if (HoldsOneOf(line, sign.phrases) &&
        (sign.and_phrases.empty() || HoldsOneOf(line, sign.and_phrases))) {
      return &line;
    }
  }
  return nullptr;
}

const std::string* LineShowing(const KnownError& error, const FinalWords& words,
                               std::span<const std::string> earlier) {
  const bool counts_earlier = (error.is_lasting && (!words.is_exception || words.AreOfGpuCall())) ||
                              (!error.sequels.empty() && words.Mention(error.sequels));
  for (const ErrorSign& sign : error.signs) {
    const std::string* line = LastLineShowing(sign, words.lines);
    if (line == nullptr && counts_earlier) line = LastLineShowing(sign, earlier);
    if (line != nullptr) return line;
  }
  return nullptr;
}

}  // namespace

std::vector<Sighting> FindKnownErrors(const v1::RankEnded& end) {
  const FinalWords words = FinalWordsOf(end);
  const std::vector<std::string> earlier(end.telling_lines().begin(), end.telling_lines().end());
  std::vector<Sighting> sightings;
  for (const KnownError& error : kKnownErrors) {
    const std::string* line = LineShowing(error, words, earlier);
    if (line == nullptr) continue;
    std::string advice(error.advice);
    const std::string details = error.details == nullptr ? "" : error.details(*line, end.node());
    advice.append(advice.empty() || details.empty() ? "" : "\n").append(details);
    if (advice.empty()) continue;
    sightings.push_back({.advice = std::move(advice),
                         .node_fault = error.node_fault,
                         .subject = error.subject,
                         .is_lasting = error.is_lasting});
  }
  return sightings;
}

std::vector<std::string> PickTellingLines(std::span<const std::string> lines) {
  std::vector<std::string> picked;
  for (const KnownError& error : kKnownErrors) {
    if (!error.is_lasting && error.sequels.empty()) continue;
    for (const ErrorSign& sign : error.signs) {
      if (const std::string* line = LastLineShowing(sign, lines)) picked.push_back(*line);
    }
  }
  return picked;
}

}  // namespace dslaunch
