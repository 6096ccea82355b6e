#include "worker/engine/checkpoint_folder.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <string>

namespace dslaunch::worker::checkpoint {
namespace {

Manifest SampleManifest() {
  return {.steps = 120,
          .skipped = 3,
          .world_size = 2,
          .job = "a \"job\"",
          .recipe = {{"the seed", "7"}},
          .notes = {{"best", 0.1}},
          .files = {{"rank-00000.safetensors", "00ff"}}};
}

TEST(CheckpointManifest, NoChangeToItsContentGoesUnnoticed) {
  const std::string text = Encode(SampleManifest());
  ASSERT_EQ(Encode(Decode(text, "here")), text);
  EXPECT_TRUE(rc::check([&] {
    std::string changed = text;
    const auto at = *rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, text.size()));
    changed[at] = *rc::gen::elementOf(std::string("09a\"{ \xFF"));
    try {
      RC_ASSERT(Encode(Decode(changed, "here")) == text);
    } catch (const Failure& failure) {
      RC_ASSERT(std::string(failure.what()).size() > 10U);
    }
  }));
}

TEST(CheckpointManifest, NamesNoFileOutsideItsFolder) {
  Manifest manifest = SampleManifest();
  manifest.files["../other"] = "00";
  EXPECT_THROW((void)Decode(Encode(manifest), "here"), Damaged);
}

}  // namespace
}  // namespace dslaunch::worker::checkpoint
