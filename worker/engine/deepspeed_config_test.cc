#include "worker/engine/deepspeed_config.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <string>
#include <vector>

#include "worker/base/errors.h"
#include "worker/base/json_file.h"

namespace dslaunch::worker {
namespace {

DeepspeedConfig ConfigOf(const std::string& text) {
  return DeepspeedConfig::From(ParseLenientJson(text, "ds.json"), "ds.json");
}

void ExpectRefusedConfig(const std::string& text, const char* words) {
  EXPECT_THAT([&] { (void)ConfigOf(text).batch.Resolve(3, 16, "ds.json"); },
              testing::ThrowsMessage<UsageError>(testing::HasSubstr(words)));
}

TEST(DeepspeedConfig, ReadsAFileWrittenForTransformers) {
  const DeepspeedConfig file = ConfigOf(R"({
    "fp16": {"enabled": "auto", "loss_scale": 0, "initial_scale_power": 12},
    "bf16": {"enabled": "auto"},
    "optimizer": {"type": "AdamW", "params": {"lr": 3e-4, "betas": "auto", "weight_decay": 0.1}},
    "scheduler": {"type": "WarmupDecayLR", "params": {"warmup_max_lr": "auto",
                  "warmup_num_steps": 10, "total_num_steps": "auto"}},
    "zero_optimization": {"stage": 3, "offload_optimizer": {"device": "cpu"}, "overlap_comm": true,
                          "reduce_bucket_size": 1e6, "stage3_max_reuse_distance": 1e9},
    "train_micro_batch_size_per_gpu": 4, "train_batch_size": "auto", "wall_clock_breakdown": false,
    "amp": {"enabled": false, "opt_level": "O1"}, "_comment": "for the big run"})");
  EngineConfig config{.precision = Precision::kBf16};
  file.ApplyTo(config, /*run_steps=*/110);
  EXPECT_EQ(config.precision, Precision::kBf16);
  EXPECT_EQ(config.loss_scale.initial, 4096);
  EXPECT_EQ(config.zero_stage, 3);
  EXPECT_EQ(config.bucket_size, 1'000'000);
  EXPECT_DOUBLE_EQ(config.schedule(62), 1.5e-4);
  EXPECT_EQ(file.batch.Resolve(2, 16, "").total, 8);
  EXPECT_THAT(file.notice,
              testing::HasSubstr("tunes DeepSpeed: zero_optimization.offload_optimizer, "
                                 "zero_optimization.stage3_max_reuse_distance; \"auto\""));
}

TEST(DeepspeedConfig, AKeyThatWouldChangeTheMathematicsIsNamed) {
  ExpectRefusedConfig(
      R"({"optimizer": {"type": "Lamb"}})",
      R"(ds.json: optimizer.type must be one of those supported (Adam, AdamW, SGD), got "Lamb")");
  ExpectRefusedConfig(R"({"scheduler": {"type": "OneCycle"}})", "scheduler.type");
  ExpectRefusedConfig(R"({"optimizer": {"type": "adam", "params": {"amsgrad": true}}})",
                      "optimizer.params.amsgrad is not supported");
  ExpectRefusedConfig(R"({"optimizer": {"type": "adam", "params": {"bias_correction": false}}})",
                      "bias_correction");
  ExpectRefusedConfig(R"({"zero_optimization": {"zero_quantized_weights": true}})",
                      "zero_quantized_weights");
  ExpectRefusedConfig(R"({"fp16": {"enabled": true, "fp16_master_weights_and_grads": true}})",
                      "fp16.fp16_master");
  ExpectRefusedConfig(R"({"progressive_layer_drop": {"enabled": true}})", "progressive_layer_drop");
  ExpectRefusedConfig(R"({"fp16": {"enable": true}})", "fp16.enable is not supported");
  ExpectRefusedConfig(R"({"scheduler": {"type": "WarmupCosineLR"}})", "the file has no optimizer");
  ExpectRefusedConfig(R"({"gradient_cliping": 1})", "gradient_cliping is not supported");
}

TEST(DeepspeedConfig, ABadValueIsNamedWithWhatIsAllowed) {
  ExpectRefusedConfig(R"({"zero_optimization": {"stage": 4}})",
                      "zero_optimization.stage must be a number from 0 to 3, got 4");
  ExpectRefusedConfig(R"({"train_batch_size": 1.5})", "must be a whole number, got 1.5");
  ExpectRefusedConfig(R"({"fp16": {"enabled": true}, "bf16": {"enabled": "true"}})",
                      "both enabled");
  ExpectRefusedConfig(R"({"train_batch_size": 16})", "x the number of ranks (3)");
  ExpectRefusedConfig("[]", "must hold a JSON object");
}

TEST(DeepspeedConfig, AnyValueUnderAnyKeyIsReadOrRefusedInWords) {
  const nlohmann::json sample = ReadLenientJson("examples/ds_config.json", 4096);
  std::vector<std::string> pointers{"/fp16", "/optimizer", "/optimizer/params", "/scheduler/params",
                                    "/zero_optimization"};
  const nlohmann::json leaves = sample.flatten();
  for (const auto& leaf : leaves.items()) pointers.push_back(leaf.key());
  const std::vector<std::string> values{"null",
                                        "true",
                                        "-1",
                                        "0",
                                        "0.5",
                                        "1e308",
                                        "[]",
                                        "{}",
                                        "[[1], 2]",
                                        R"("auto")",
                                        R"("")",
                                        R"("SGD")",
                                        R"({"enabled": []})"};
  EXPECT_TRUE(rc::check([&] {
    nlohmann::json file = sample;
    file[nlohmann::json::json_pointer(*rc::gen::elementOf(pointers))] =
        nlohmann::json::parse(*rc::gen::elementOf(values));
    try {
      EngineConfig config;
      DeepspeedConfig::From(file, "ds.json").ApplyTo(config, 100);
      RC_ASSERT(config.schedule(*rc::gen::inRange(1, 2000)) >= 0);
    } catch (const UsageError& error) {
      RC_ASSERT(std::string(error.what()).starts_with("ds.json: "));
    }
  }));
}

TEST(BatchRule, AnyTwoSizesFixTheThird) {
  EXPECT_TRUE(rc::check([] {
    const auto micro = *rc::gen::inRange<std::int64_t>(1, 50);
    const auto passes = *rc::gen::inRange<std::int64_t>(1, 50);
    const int ranks = *rc::gen::inRange(1, 50);
    const std::int64_t total = micro * passes * ranks;
    for (const BatchRule& rule : {BatchRule{total, micro, passes}, BatchRule{total, micro, {}},
                                  BatchRule{total, {}, passes}, BatchRule{{}, micro, passes}}) {
      const BatchSizes sizes = rule.Resolve(ranks, 1, "");
      RC_ASSERT(sizes.total == total && sizes.accumulation == passes);
    }
    RC_ASSERT_THROWS_AS((void)(BatchRule{total + 1, micro, passes}.Resolve(ranks, 1, "")),
                        UsageError);
  }));
}

}  // namespace
}  // namespace dslaunch::worker
