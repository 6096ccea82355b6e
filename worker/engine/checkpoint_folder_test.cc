#include "worker/engine/checkpoint_folder.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <string>

#include "worker/base/text_encoding.h"
#include "worker/data/sha256.h"

namespace dslaunch::worker::checkpoint {
namespace {

using namespace std::string_literals;

Manifest SampleManifest() {
  return {.steps = 120,
          .skipped = 3,
          .loss_scale = LossScale{.value = 512, .clean_steps = 9, .overflows = 1},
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
  for (const std::string& name : {"../other"s, ".."s, ""s, "a\0b"s, std::string(256, 'a')}) {
    Manifest manifest = SampleManifest();
    manifest.files[name] = "00";
    EXPECT_THROW((void)Decode(Encode(manifest), "here"), Damaged) << name;
  }
}

TEST(CheckpointManifest, NonsenseUnderARightChecksumIsDamage) {
  for (const char* change : {R"({"steps": 1e308})", R"({"world_size": 4294967298})",
                             R"({"loss_scale": 8})", R"({"loss_scale": {"value": 0}})"}) {
    auto whole = nlohmann::json::parse(Encode(SampleManifest()));
    whole["content"].merge_patch(nlohmann::json::parse(change));
    whole["sha256"] = Sha256(AsBytes(whole["content"].dump()));
    EXPECT_THROW((void)Decode(whole.dump(), "here"), Damaged) << change;
  }
}

}  // namespace
}  // namespace dslaunch::worker::checkpoint
