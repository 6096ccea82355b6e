#include "launcher/model/placement/devices.h"

#include <gmock/gmock.h>

#include "launcher/model/placement/test_support.h"

namespace dslaunch {
namespace {

using Request = v1::RankRequest;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::ThrowsMessage;

struct Case {
  Request::Rule rule = Request::SLOTS;
  std::optional<std::uint32_t> count;
  std::size_t gpus = 0;
  const char* visible = nullptr;
  std::vector<std::uint32_t> include;
  std::vector<std::uint32_t> exclude;
  bool virtual_local_rank = false;
  v1::Dialect dialect = v1::DIALECT_NATIVE;
  std::optional<std::size_t> failed_gpu;
  /// A letter for each GPU: a is AMD's, m has two MIG instances, o is of another model.
  std::string_view kinds;
  Environment variables;
};

v1::NodeSetup SetupOf(const Case& given) {
  v1::NodeSetup setup;
  setup.set_dialect(given.dialect);
  Request& request = *setup.mutable_ranks();
  request.set_rule(given.rule);
  if (given.count) request.set_count(*given.count);
  request.mutable_included_slots()->Add(given.include.begin(), given.include.end());
  request.mutable_excluded_slots()->Add(given.exclude.begin(), given.exclude.end());
  request.set_virtual_local_rank(given.virtual_local_rank);
  return setup;
}

Environment EnvironmentOf(const Case& given) {
  Environment environment = given.variables;
  if (given.visible != nullptr) environment["CUDA_VISIBLE_DEVICES"] = given.visible;
  return environment;
}

Devices Choose(const Case& given) {
  Hardware hardware{.cpus = {.threads = 12, .cores = 6}};
  for (std::size_t i = 0; i < given.gpus + given.kinds.size(); ++i) {
    const char kind = i < given.kinds.size() ? given.kinds[i] : 'g';
    const std::string number = std::to_string(i);
    hardware.gpus.push_back({.name = kind == 'o' ? "other" : "usual",
                             .uuid = "GPU-" + number + "abc",
                             .failure = given.failed_gpu == i ? "it is lost" : "",
                             .is_amd = kind == 'a',
                             .is_partitioned = kind == 'm'});
    if (kind == 'm') hardware.gpus[i].instances = {"MIG-" + number + "a", "MIG-" + number + "b"};
  }
  return ChooseDevices(SetupOf(given), EnvironmentOf(given), hardware);
}

/// "2 on 4,5", or "2" if the variable is left alone; then a "!" for each notice.
std::string Outcome(const Case& given) {
  const Devices devices = Choose(given);
  if (const auto fixed = FixedRankCount(SetupOf(given).ranks())) {
    EXPECT_EQ(*fixed, devices.rank_count);
  }
  std::string text = std::to_string(devices.rank_count);
  if (devices.sets_variable) {
    text += " on ";
    for (const std::string& gpu : devices.gpus) text += (text.ends_with(' ') ? "" : ",") + gpu;
  }
  return text + std::string(devices.notices.size(), '!');
}

std::string ErrorOf(const Case& given) {
  return UsageErrorOf([&] { return Choose(given); });
}

constexpr auto kNumGpus = Request::FIRST_GPUS;

TEST(NumGpus, TakesTheFirstOfThoseGivenInTheirOrderAndSpelling) {
  EXPECT_EQ(Outcome({.rule = kNumGpus, .count = 2, .gpus = 8}), "2 on 0,1");
  EXPECT_EQ(Outcome({.rule = kNumGpus, .count = 2, .gpus = 8, .visible = "4,5,6,7"}), "2 on 4,5");
  EXPECT_EQ(Outcome({.rule = kNumGpus, .count = 3, .gpus = 8, .visible = "3, GPU-1a,5,0"}),
            "3 on 3,GPU-1a,5");
}

TEST(NumGpus, TooFewIsAnError) {
  EXPECT_THAT(ErrorOf({.rule = kNumGpus, .count = 2, .gpus = 1}),
              HasSubstr("--num_gpus 2 is too many: the node has 1 GPU."));
  EXPECT_THAT(ErrorOf({.rule = kNumGpus, .count = 3, .gpus = 8, .visible = "4,5"}),
              HasSubstr("CUDA_VISIBLE_DEVICES=4,5 gives 2 GPUs."));
  EXPECT_THAT(ErrorOf({.rule = kNumGpus, .count = 1, .gpus = 2, .visible = "7,0"}),
              HasSubstr("gives 0 GPUs (the node has no GPU 7)"));
}

TEST(NumGpus, WithNoGpuAtAllRunsCpuRanksWithOneNotice) {
  EXPECT_EQ(Outcome({.rule = kNumGpus, .count = 8}), "8!");
  EXPECT_THAT(Choose({.rule = kNumGpus, .count = 8}).notices,
              ElementsAre("no GPU was found, so --num_gpus 8 runs 8 CPU ranks"));
  for (const char* hidden : {"", "-1", "NoDevFiles"}) {
    EXPECT_EQ(Outcome({.rule = kNumGpus, .count = 2, .gpus = 8, .visible = hidden}), "2!");
  }
  EXPECT_EQ(Outcome({.rule = kNumGpus, .count = 2, .dialect = v1::DIALECT_DEEPSPEED}), "2 on 0,1!");
}

TEST(NumGpus, BelievesTheInheritedListWhereNvmlSeesNothing) {
  EXPECT_EQ(Outcome({.rule = kNumGpus, .count = 2, .visible = "4,5,6,7"}), "2 on 4,5");
}

TEST(NprocPerNode, IsThatManyRanksWhateverTheDevices) {
  EXPECT_EQ(Outcome({.rule = Request::EXACTLY, .count = 5, .gpus = 2, .visible = "1"}), "5");
  EXPECT_THAT(ErrorOf({.rule = Request::EXACTLY, .count = 1'000'001}), HasSubstr("1 to 1000000"));
}

TEST(NprocPerNode, CountsGpusOrCpus) {
  EXPECT_EQ(Outcome({.rule = Request::EACH_GPU, .gpus = 4, .visible = "3,1"}), "2");
  EXPECT_EQ(Outcome({.rule = Request::EACH_CPU, .gpus = 4}), "12");
  EXPECT_EQ(Outcome({.rule = Request::EACH_GPU_OR_CPU, .gpus = 4}), "4");
  EXPECT_EQ(Outcome({.rule = Request::EACH_GPU_OR_CPU}), "12");
  EXPECT_THAT(ErrorOf({.rule = Request::EACH_GPU}), HasSubstr("no GPU was found"));
}

TEST(Slots, ComeFromTheHostfileElseTheGpusElseOne) {
  EXPECT_EQ(Outcome({.count = 2, .gpus = 4}), "2 on 0,1");
  EXPECT_EQ(Outcome({.gpus = 4, .visible = "3,1"}), "2 on 3,1");
  EXPECT_EQ(Outcome({.count = 2}), "2");
  EXPECT_EQ(Outcome({}), "1");
}

TEST(Slots, AboveTheGpuCountAreStillRanks) {
  EXPECT_EQ(Outcome({.count = 2, .gpus = 1}), "2 on 0!");
}

TEST(SlotFilters, CountAmongTheGpusThatWereGiven) {
  EXPECT_EQ(Outcome({.gpus = 8, .visible = "7,6,5,4", .include = {1, 3}}), "2 on 6,4");
  EXPECT_EQ(Outcome({.gpus = 8, .visible = "7,6,5,4", .exclude = {0}}), "3 on 6,5,4");
  EXPECT_EQ(Outcome({.count = 3, .gpus = 8, .exclude = {1}}), "2 on 0,2");
  EXPECT_EQ(Outcome({.rule = kNumGpus, .count = 2, .gpus = 4, .exclude = {0}}), "2 on 1,2");
}

TEST(SlotFilters, AreGpuNumbersWhereOnlyThatFits) {
  EXPECT_EQ(Outcome({.gpus = 8, .visible = "4,5,6,7", .include = {5, 6}}), "2 on 5,6!");
  EXPECT_EQ(Outcome({.gpus = 8, .visible = "4,5,6,7", .exclude = {5}}), "3 on 4,6,7!");
}

TEST(SlotFilters, NeverReachAGpuThatWasNotGiven) {
  EXPECT_THAT(ErrorOf({.gpus = 8, .visible = "4,5", .include = {2}}),
              HasSubstr("--include names slot 2, but CUDA_VISIBLE_DEVICES=4,5 gives 2 GPUs"));
  EXPECT_EQ(Outcome({.gpus = 8, .visible = "", .include = {2, 3}}), "2");
}

TEST(SlotFilters, MayIncludeMoreThanTheHostfileHas) {
  EXPECT_EQ(Outcome({.count = 2, .gpus = 8, .include = {4, 5}}), "2 on 4,5!");
}

TEST(SlotFilters, WorkWithoutGpus) {
  EXPECT_EQ(Outcome({.include = {2, 3}}), "2 on 2,3");
  EXPECT_EQ(Outcome({.count = 3, .exclude = {0}}), "2 on 1,2");
}

TEST(SlotFilters, CannotExcludeEverythingOrWhatIsNotThere) {
  EXPECT_THAT(ErrorOf({.gpus = 2, .exclude = {0, 1}}), HasSubstr("leaves no slot"));
  EXPECT_THAT(ErrorOf({.gpus = 2, .exclude = {2}}), HasSubstr("names slot 2"));
  EXPECT_THAT(ErrorOf({.exclude = {1}}), HasSubstr("names slot 1"));
}

TEST(VirtualLocalRank, NeedsAnEntryForEachRank) {
  Case given{.rule = Request::EXACTLY, .count = 2, .virtual_local_rank = true};
  EXPECT_THAT(Choose(given).gpus, ElementsAre("0", "1"));
  given.visible = "5";
  EXPECT_THAT(ErrorOf(given), HasSubstr("needs a GPU for each of 2 ranks"));
  given.visible = "";
  EXPECT_THAT(Choose(given).gpus, IsEmpty());
}

TEST(FailedGpu, StopsOnlyAJobThatWouldUseIt) {
  EXPECT_THAT([] { return Choose({.gpus = 4, .failed_gpu = 2}); },
              ThrowsMessage<std::runtime_error>(HasSubstr("GPU 2 has failed: it is lost")));
  EXPECT_EQ(Outcome({.gpus = 4, .exclude = {2}, .failed_gpu = 2}), "3 on 0,1,3");
}

TEST(MixedGpus, AreRenumberedOnlyWhereASlotMustMeanOneCard) {
  const auto order = [](const Case& given) {
    return DeviceVariables(Choose(given), 0)["CUDA_DEVICE_ORDER"];
  };
  EXPECT_EQ(order({.include = {1}, .kinds = "og"}), "PCI_BUS_ID");
  EXPECT_EQ(order({.include = {1}, .kinds = "gg"}), "");
  EXPECT_EQ(order({.rule = kNumGpus, .count = 1, .kinds = "og"}), "");
  EXPECT_EQ(order({.visible = "1,0", .include = {1}, .kinds = "og"}), "");
  EXPECT_EQ(
      order({.include = {1}, .kinds = "og", .variables = {{"CUDA_DEVICE_ORDER", "FASTEST_FIRST"}}}),
      "");
}

TEST(MixedGpus, CudasNumberIsNotTakenForTheDrivers) {
  Case given{.visible = "0,GPU-1a", .kinds = "og"};
  EXPECT_THAT(Choose(given).cards, ElementsAre(std::nullopt, 1));
  given.variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID";
  EXPECT_THAT(Choose(given).cards, ElementsAre(0, 1));
}

TEST(Mig, InstancesCountAsOneUnlessEachIsAskedFor) {
  EXPECT_EQ(Outcome({.kinds = "mm"}), "1 on MIG-0a!");
  EXPECT_EQ(Outcome({.rule = Request::EACH_GPU, .visible = "MIG-0a,MIG-1a", .kinds = "mm"}), "1!");
  EXPECT_EQ(Outcome({.virtual_local_rank = true, .kinds = "m"}), "2 on MIG-0a,MIG-0b");
  EXPECT_THAT(ErrorOf({.rule = kNumGpus, .count = 3, .kinds = "m"}),
              HasSubstr("the node has 2 MIG instances"));
}

TEST(Mig, EachRankOfSeveralSeesOnlyItsOwnInstance) {
  const Devices devices = Choose({.count = 2, .visible = "MIG-1b,MIG-0a", .kinds = "mm"});
  EXPECT_EQ(DeviceVariables(devices, 1), (Environment{{"CUDA_VISIBLE_DEVICES", "MIG-0a"}}));
  EXPECT_THAT(devices.cards, ElementsAre(1, 0));
}

TEST(Mig, WholeGpusBesideAPartitionedOneAreNamedByUuid) {
  EXPECT_EQ(Outcome({.rule = Request::EACH_GPU, .kinds = "gmg"}), "2 on GPU-0abc,GPU-2abc");
}

TEST(Amd, GpusAreCountedThroughRocmsVariables) {
  const auto outcome = [](Environment variables) {
    return Outcome(
        {.rule = Request::EACH_GPU_OR_CPU, .kinds = "aaaa", .variables = std::move(variables)});
  };
  EXPECT_EQ(outcome({}), "4");
  EXPECT_EQ(outcome({{"ROCR_VISIBLE_DEVICES", "3,GPU-1a"}}), "2");
  EXPECT_EQ(outcome({{"HIP_VISIBLE_DEVICES", "0,1,2"}, {"CUDA_VISIBLE_DEVICES", "0"}}), "3");
  EXPECT_EQ(outcome({{"ROCR_VISIBLE_DEVICES", "2,3"}, {"HIP_VISIBLE_DEVICES", "1"}}), "1");
  EXPECT_EQ(outcome({{"ROCR_VISIBLE_DEVICES", "2,3"}, {"CUDA_VISIBLE_DEVICES", "2,3"}}),
            "2 on 0,1");
}

TEST(Amd, AChoiceIsWrittenToTheVariableThatHipPrefers) {
  const Devices devices =
      Choose({.include = {1}, .kinds = "aaaa", .variables = {{"HIP_VISIBLE_DEVICES", "2,3"}}});
  EXPECT_EQ(DeviceVariables(devices, 0),
            (Environment{{"CUDA_VISIBLE_DEVICES", "3"}, {"HIP_VISIBLE_DEVICES", "3"}}));
}

TEST(NeedsGpus, OnlyWhereTheAnswerMatters) {
  const auto needs = [](const Case& given) {
    return NeedsGpus(SetupOf(given), EnvironmentOf(given));
  };
  EXPECT_TRUE(needs({}));
  EXPECT_TRUE(needs({.rule = kNumGpus, .count = 2, .visible = "0,1"}));
  EXPECT_FALSE(needs({.rule = kNumGpus, .count = 2, .visible = ""}));
  EXPECT_FALSE(needs({.rule = Request::EXACTLY, .count = 2}));

  v1::NodeSetup bound = SetupOf({.rule = Request::EXACTLY, .count = 2});
  bound.mutable_binding()->set_rule(v1::CpuBinding::NUMA_NODE);
  EXPECT_TRUE(NeedsGpus(bound, {}));
}

}  // namespace
}  // namespace dslaunch
