#include "worker/distributed/device_choice.h"

#include <gmock/gmock.h>

#include <vector>

#include "worker/base/errors.h"

namespace dslaunch::worker {
namespace {

using enum DeviceRequest;

struct Node {
  std::string host;
  int ranks;
  int gpus;
};

// Through the text form, as between real ranks.
DeviceChoice Choose(DeviceRequest request, const std::vector<Node>& nodes) {
  std::vector<GpuSurvey> ranks;
  for (const Node& node : nodes) {
    for (int i = 0; i < node.ranks; ++i) {
      ranks.push_back(
          GpuSurvey::Decode(GpuSurvey{request, node.host, i, node.ranks, node.gpus}.Encode()));
    }
  }
  return ChooseDevice(ranks);
}

TEST(ChooseDevice, AutoUsesGpusWhenEveryRankHasOne) {
  const DeviceChoice choice = Choose(kAuto, {{"a", 2, 2}, {"b", 1, 8}});
  EXPECT_TRUE(choice.use_gpus);
  EXPECT_EQ(choice.notice, "");
}

TEST(ChooseDevice, OneNodeShortOfGpusPutsTheWholeJobOnCpus) {
  const DeviceChoice choice = Choose(kAuto, {{"a", 2, 2}, {"b", 2, 1}});
  EXPECT_FALSE(choice.use_gpus);
  EXPECT_EQ(choice.notice, "every rank will use the CPU, because b has 2 ranks and only 1 GPU");
  EXPECT_EQ(Choose(kAuto, {{"a", 1, 1}, {"b", 1, 0}}).notice,
            "every rank will use the CPU, because b has no usable GPU");
}

TEST(ChooseDevice, CpusNeedNoExcuseWhenAskedForOrWhenThereIsNoGpu) {
  for (const DeviceChoice& choice : {Choose(kAuto, {{"a", 2, 0}}), Choose(kCpu, {{"a", 2, 2}})}) {
    EXPECT_FALSE(choice.use_gpus);
    EXPECT_EQ(choice.notice, "");
  }
}

TEST(ChooseDevice, CudaNeverFallsBack) {
  using testing::HasSubstr;
  using testing::ThrowsMessage;
  EXPECT_THAT([] { (void)Choose(kCuda, {{"a", 4, 2}}); },
              ThrowsMessage<UsageError>(HasSubstr("a has 4 ranks and only 2 GPUs")));
  EXPECT_THAT([] { (void)Choose(kCuda, {{"a", 1, GpuSurvey::kBuiltWithoutCuda}}); },
              ThrowsMessage<UsageError>(HasSubstr("built without CUDA")));
}

}  // namespace
}  // namespace dslaunch::worker
