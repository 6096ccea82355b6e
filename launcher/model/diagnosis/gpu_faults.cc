#include "launcher/model/diagnosis/gpu_faults.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdint>
#include <string_view>

#include "launcher/model/diagnosis/final_words.h"
#include "launcher/model/diagnosis/known_errors.h"

namespace dslaunch {
namespace {

enum class XidKind : std::uint8_t {
  kHardware,  ///< It ends the GPU's programs, through no fault of theirs.
  kWear,      ///< The hardware's too, but programs run on.
  kProgram,
};

struct XidMeaning {
  std::uint32_t code;
  XidKind kind;
  std::string_view event;  ///< Follows "GPU 3".
};

/// After NVIDIA's catalogue, docs.nvidia.com/deploy/xid-errors. One fault logs several Xids, so
/// causes come before their consequences.
constexpr auto kXidMeanings = std::to_array<XidMeaning>({
    {79, XidKind::kHardware, "fell off the bus"},
    {48, XidKind::kHardware, "had an uncorrectable ECC error"},
    {140, XidKind::kHardware, "had an uncorrectable ECC error"},
    {95, XidKind::kHardware, "had an uncontained memory error"},
    {64, XidKind::kHardware, "could not retire faulty memory"},
    {74, XidKind::kHardware, "had an NVLink error"},
    {62, XidKind::kHardware, "had a microcontroller halt"},
    {119, XidKind::kHardware, "had its firmware time out"},
    {120, XidKind::kHardware, "had a firmware error"},
    {94, XidKind::kHardware, "had a contained memory error"},
    {63, XidKind::kWear, "marked faulty memory for retirement"},
    {92, XidKind::kWear, "corrects many memory errors"},
    {13, XidKind::kProgram, "met an illegal instruction or address"},
    {31, XidKind::kProgram, "met an illegal address"},
    {43, XidKind::kProgram, "stopped a program that had faulted"},
    {45, XidKind::kProgram, "cleaned up after a program that was ended"},
});

/// A rank can wait on a dead GPU until its group's timeout, which frameworks raise to 30 minutes.
constexpr double kOldestHardwareXidSeconds = 40 * 60;
constexpr double kOldestProgramXidSeconds = 2 * 60;

struct MeantXid {
  const v1::NodeFacts::Xid* xid;
  const XidMeaning* meaning;

  [[nodiscard]] std::string Describe() const {
    const std::string gpu = xid->has_gpu() ? fmt::format("GPU {}", xid->gpu())
                                           : fmt::format("the GPU at {}", xid->pci_address());
    return fmt::format("{} {} (Xid {})", gpu, meaning->event, meaning->code);
  }
};

/// The most telling one that is recent enough, by preference on a GPU that is surely the rank's.
std::optional<MeantXid> FindXid(const v1::NodeFacts& node, XidKind kind) {
  const double oldest =
      kind == XidKind::kProgram ? kOldestProgramXidSeconds : kOldestHardwareXidSeconds;
  std::optional<MeantXid> unplaced;
  for (const XidMeaning& meaning : kXidMeanings) {
    for (const v1::NodeFacts::Xid& xid : node.xids()) {
      if (meaning.kind != kind || xid.code() != meaning.code || xid.age_seconds() > oldest)
        continue;
      if (xid.has_gpu()) return MeantXid{&xid, &meaning};
      if (!unplaced) unplaced = MeantXid{&xid, &meaning};
    }
  }
  return unplaced;
}

/// A GPU may fail beside a rank that has a bug of its own.
bool MayBeTheGpusDoing(const v1::RankEnded& end, const std::vector<Sighting>& sightings) {
  if (!sightings.empty()) {
    return std::ranges::count(sightings, ErrorSubject::kGpuState, &Sighting::subject) > 0;
  }
  const FinalWords words = FinalWordsOf(end);
  const bool has_crashed =
      end.signal() == SIGABRT || end.signal() == SIGSEGV || end.signal() == SIGBUS;
  return words.AreOfGpuCall() || (!words.is_exception && (has_crashed || end.was_stopped()));
}

/// A job can run beside a GPU that was dead before it began, and beside a memory error that was
/// contained to another program. Those count only if a call to a GPU has failed.
std::optional<std::string> FindBrokenGpu(const v1::RankEnded& end,
                                         const std::vector<Sighting>& sightings) {
  constexpr std::uint32_t kContainedXid = 94;
  const v1::NodeFacts& node = end.node();
  const bool has_met_one =
      FinalWordsOf(end).AreOfGpuCall() ||
      std::ranges::count(sightings, ErrorSubject::kGpuState, &Sighting::subject) > 0;
  if (const auto found = FindXid(node, XidKind::kHardware);
      found && found->xid->has_gpu() && (has_met_one || found->xid->code() != kContainedXid)) {
    return found->Describe();
  }
  for (const v1::NodeFacts::Gpu& gpu : node.gpus()) {
    if (gpu.failure().empty() || (gpu.had_failed_before() && !has_met_one)) continue;
    return fmt::format("its driver cannot reach GPU {}: {}", gpu.index(), gpu.failure());
  }
  return std::nullopt;
}

}  // namespace

bool IsHardwareXid(std::uint32_t code) {
  return std::ranges::any_of(kXidMeanings, [&](const XidMeaning& meaning) {
    return meaning.code == code && meaning.kind == XidKind::kHardware;
  });
}

bool ConcernsGpus(const v1::RankEnded& end) {
  return FinalWordsOf(end).AreOfGpuCall() ||
         std::ranges::any_of(FindKnownErrors(end), [](const Sighting& sighting) {
           return sighting.subject != ErrorSubject::kOther;
         });
}

std::optional<std::string> FindNodeFault(const v1::RankEnded& end) {
  const std::vector<Sighting> sightings = FindKnownErrors(end);
  if (auto broken = FindBrokenGpu(end, sightings); broken && MayBeTheGpusDoing(end, sightings)) {
    return broken;
  }
  for (const Sighting& sighting : sightings) {
    if (!sighting.node_fault.empty()) return std::string(sighting.node_fault);
  }
  return std::nullopt;
}

bool LostItsGpu(const v1::RankEnded& end) {
  return FindNodeFault(end) || std::ranges::any_of(FindKnownErrors(end), &Sighting::is_lasting);
}

std::vector<std::string> DescribeGpuReports(const v1::RankEnded& end) {
  std::vector<std::string> sentences;
  const auto hardware = FindXid(end.node(), XidKind::kHardware);
  const std::vector<Sighting> sightings = FindKnownErrors(end);
  const auto broken = FindBrokenGpu(end, sightings);
  const bool may_be_cause = MayBeTheGpusDoing(end, sightings);
  if (hardware && (may_be_cause || hardware->xid->has_gpu())) {
    sentences.push_back(
        fmt::format("The kernel log says that {}{}: {}", hardware->Describe(),
                    hardware->xid->has_gpu() ? "" : ", which may be one of this rank's",
                    hardware->xid->text()));
  }
  if (broken && may_be_cause) {
    sentences.emplace_back(
        "Have the GPU reset or the node rebooted, and leave it out (--exclude) until then.");
  }
  if (hardware || broken || !may_be_cause) return sentences;

  if (const auto wear = FindXid(end.node(), XidKind::kWear); wear && wear->xid->has_gpu()) {
    sentences.push_back(fmt::format(
        "The kernel log says that {}. That alone ends no program, but have the hardware checked.",
        wear->Describe()));
  }
  if (const auto own = FindXid(end.node(), XidKind::kProgram); own && own->xid->has_gpu()) {
    sentences.push_back(fmt::format(
        "The kernel log says that {}. That is usually the program's doing, not the hardware's; "
        "CUDA_LAUNCH_BLOCKING=1 or compute-sanitizer shows where.",
        own->Describe()));
  }
  return sentences;
}

}  // namespace dslaunch
