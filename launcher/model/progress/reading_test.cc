#include "launcher/model/progress/reading.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <cmath>

#include "launcher/base/errors.h"
#include "launcher/model/progress/progress_pattern.h"

namespace dslaunch {
namespace {

/// "step/total loss rate", with - for what is missing.
std::string Gist(const std::optional<Reading>& reading) {
  if (!reading) return "nothing";
  const auto text = [](const auto& number) { return number ? fmt::format("{}", *number) : "-"; };
  return fmt::format("{}/{} {} {}", text(reading->step), text(reading->total), text(reading->loss),
                     text(reading->steps_per_second));
}

std::string GistOf(std::string_view line) { return Gist(ParseProgress(line)); }

TEST(Reading, TqdmInItsForms) {
  EXPECT_EQ(GistOf(" 45%|████▌     | 45/100 [00:04<00:05,  9.87it/s]"), "45/100 - 9.87");
  EXPECT_EQ(GistOf("  3%|3  | 3/100 [1:00:04<9:00:05,  4.00s/it, loss=0.25]"), "3/100 0.25 0.25");
  EXPECT_EQ(GistOf("45it [00:04, 10.00it/s]"), "45/- - 10");
  EXPECT_EQ(GistOf("Steps:  10%|#  | 5/50 [00:01<00:09,  5.00step/s, lr=1e-4, step_loss=0.5]"),
            "5/50 0.5 5");
  EXPECT_EQ(GistOf("loss 1.25:  50%|##  | 1/2 [00:01<00:01,  1.00batch/s]"), "1/2 1.25 1");
}

TEST(Reading, LightningsTwoBars) {
  EXPECT_EQ(GistOf("Epoch 2:  70%|███ | 7/10 [00:00<00:00, 231.76it/s, v_num=0, val_loss=100.0, "
                   "train_loss=0.268]"),
            "7/10 0.268 231.76");
  const auto rich = ParseProgress(
      "Epoch 1/2  ━━━━━━╺━━━ 7/10 0:00:01 • 0:00:01 8.50it/s v_num: 0.000 train_loss: 0.532");
  ASSERT_EQ(Gist(rich), "7/10 0.532 8.5");
  EXPECT_EQ(GistOf("Epoch 0/0 ━╺━ 7/9000 0:00:01 • 2 days, 0:00:01 0.05it/s"), "7/9000 - 0.05");
  EXPECT_EQ(rich.value_or(Reading()).last_epoch, 2);
}

TEST(Reading, BarsOfOtherWorkAreNotProgress) {
  for (const char* line : {
           "Loading checkpoint shards:  50%|█████     | 1/2 [00:01<00:01,  1.20s/it]",
           "Map: 100%|██████████| 1000/1000 [00:00<00:00, 9000.00 examples/s]",
           "model.safetensors:  12%|█▏        | 52.4M/440M [00:01<00:07, 52.1MB/s]",
           "Validation DataLoader 0:  33%|███▎      | 1/3 [00:00<00:00, 400.00it/s]",
           "Sanity Checking DataLoader 0:  50%|█████     | 1/2 [00:00<00:00, 9.00it/s]",
           "Epoch 3 validation:  50%|█████     | 1/2 [00:00<00:00, 9.00it/s, loss=3]",
           "Loading train split:  50%|█████     | 1/2 [00:00<00:00, 9.00it/s]",
           "  0%|          | 0/30 [00:00<?, ?it/s]",
       }) {
    EXPECT_EQ(GistOf(line), "nothing") << line;
  }
}

// The next three are as the format strings of Megatron Core 0.21, torchtitan 0.4 and DeepSpeed 0.19
// give them.
TEST(Reading, Megatron) {
  const auto reading = ParseProgress(
      " [2026-05-04 20:57:01.123456] iteration       50/    5000 | consumed samples:        25600 "
      "| elapsed time per iteration (ms): 250.0 | learning rate: 3.000000E-05 | global batch size: "
      "  512 | load_balancing_loss: 1.000000E+00 | lm loss: 8.125000E+00 | loss scale: 1.0 | grad "
      "norm: 0.042 | number of skipped iterations:   0 | number of nan iterations:   0 |");
  ASSERT_EQ(Gist(reading), "50/5000 8.125 4");
  EXPECT_THAT(reading.value_or(Reading()).values,
              testing::ElementsAre(testing::Pair("grad_norm", 0.042), testing::Pair("lr", 3e-5)));
  EXPECT_EQ(
      GistOf(" validation loss at iteration 50 | lm loss value: 7.1E+00 | lm loss PPL: 1.2E+03"),
      "nothing");
}

TEST(Reading, ANanThatIsLeftOutOrShownAsZero) {
  const std::string line =
      " iteration 7/ 90 | elapsed time per iteration (ms): 500.0 | grad norm: nan | ";
  EXPECT_EQ(GistOf(line + "number of skipped iterations:   0 |"), "7/90 nan 2");
  EXPECT_EQ(GistOf(line + "number of skipped iterations:   1 |"), "7/90 - 2");
  EXPECT_EQ(GistOf("{'loss': '0', 'grad_norm': 'nan', 'epoch': '1'}"), "-/- nan -");
  EXPECT_EQ(GistOf("{'loss': '2', 'grad_norm': 'nan', 'epoch': '1'}"), "-/- 2 -");
}

TEST(Reading, Torchtitan) {
  EXPECT_EQ(GistOf("[titan] step:  3  loss: -1.0000  memory: 4.00GiB(5.00%)  tps: 9"), "3/- - -");
  EXPECT_EQ(GistOf("[titan] 2026-05-04 20:57:01,123 - root - INFO - step:  7  loss:  7.81250  "
                   "grad_norm:  1.5000  memory: 41.20GiB(52.05%)  tps: 6,012  mfu: 35.10%"),
            "7/- 7.8125 -");
  EXPECT_EQ(GistOf("[titan] 2026-05-04 20:57:01,123 - root - INFO - validate step:  7  loss:  9.0"),
            "nothing");
}

TEST(Reading, DeepSpeed) {
  EXPECT_EQ(GistOf("[2026-05-04 20:57:01,123] [INFO] [logging.py:123:log_dist] [Rank 0] step=20, "
                   "skipped=0, lr=[0.001], mom=[(0.9, 0.999)]"),
            "20/- - -");
  EXPECT_EQ(GistOf("[INFO] [timer.py:264:stop] epoch=0/micro_step=80/global_step=20, "
                   "RunningAvgSamplesPerSec=91.2, CurrSamplesPerSec=90.0, MemAllocated=0.1GB"),
            "20/- - -");
}

TEST(Reading, PlainLines) {
  EXPECT_EQ(GistOf("step=12 loss=0.5"), "12/- 0.5 -");
  EXPECT_EQ(GistOf(R"({"step": 12, "train/loss": 0.5})"), "12/- 0.5 -");
  EXPECT_EQ(GistOf("Epoch [1/5], Step [100/600], Loss: 0.25"), "100/600 0.25 -");
  EXPECT_EQ(GistOf("step 250: train loss 1.5, val loss 2.5"), "250/- 1.5 -");
  EXPECT_EQ(GistOf("iter 1,200 of 10,000: loss tensor(2.5, grad_fn=<Add>)"), "1200/10000 2.5 -");
  EXPECT_EQ(GistOf("{'loss': '1.841', 'grad_norm': '0.6344', 'epoch': '6.25'}"), "-/- 1.841 -");
  EXPECT_EQ(GistOf("step 10 | aux loss: 0.01 | total loss: 2.5"), "10/- 2.5 -");
  EXPECT_EQ(GistOf("gpu-dev-01 test - INFO - step=1 loss=2"), "1/- 2 -");
  EXPECT_EQ(GistOf("Epoch: [2]  [ 10/625]  eta: 0:01:00  loss: 6.5 (6.9)"), "10/625 6.5 -");
  EXPECT_EQ(GistOf("Train: 0 [  50/1251 (  4%)]  Loss: 6.5 (6.9)  LR: 1e-3"), "50/1251 6.5 -");
  EXPECT_EQ(GistOf("Train Epoch: 1 [640/60000 (1%)]\tLoss: 2.25"), "-/- 2.25 -");
  EXPECT_EQ(GistOf("step=3 loss=NaN"), "3/- nan -");
  EXPECT_EQ(GistOf("step=3 loss=-inf"), "3/- -inf -");
}

TEST(Reading, WhatOnlyLooksLikeProgress) {
  for (const char* line : {
           "    loss = 0.5 * error",
           "Step 2/5: installing",
           "Namespace(step=10, lr=0.1, loss_scale=128, best_loss=inf)",
           "{'eval_loss': '1.629', 'eval_runtime': '0.0225', 'epoch': '7.5'}",
           "{'train_runtime': '0.5', 'train_loss': '2.265', 'epoch': '7.5'}",
           "[Validation] epoch 3 step 5 loss: 0.2",
           "step 5 loss: info follows",
           "lossless=1",
           "Best Loss: inf",
           "Skipping batch: loss=nan",
           "[val_epoch 1] step 3/40 loss: 9",
           "Epoch 1 Vali Loss: 9",
           "Test: [ 3/40] loss: 9",
       }) {
    EXPECT_EQ(GistOf(line), "nothing") << line;
  }
}

TEST(Reading, APatternNamesItsNumbers) {
  const ProgressPattern pattern(
      R"(at (?P<step>\S+) of (?P<total>\d+)(?: err (?P<loss>\S+))? (?P<acc>\S+)%)");
  EXPECT_EQ(Gist(pattern.Parse("> at 1,500 of 2000 err 0.5 91.5%")), "1500/2000 0.5 -");
  EXPECT_EQ(pattern.Parse("at 1 of 2 91.5%").value_or(Reading()).values["acc"], 91.5);
  EXPECT_EQ(Gist(pattern.Parse("elsewhere")), "nothing");
  EXPECT_THROW(ProgressPattern("(?P<step>"), UsageError);
  EXPECT_THROW(ProgressPattern(R"((\d+))"), UsageError);
}

TEST(ReadingProperties, NumbersComeBackAsTheyWerePrinted) {
  EXPECT_TRUE(rc::check([](std::uint32_t step, float loss) {
    const auto sign = *rc::gen::element<std::string>("=", ": ", " ", "': '", "\": ");
    const auto reading = ParseProgress(fmt::format("Step{0}{1} | Loss{0}{2}", sign, step, loss));
    RC_ASSERT(reading && reading->step == step);
    RC_ASSERT(static_cast<float>(reading.value_or(Reading()).loss.value_or(NAN)) == loss);
  }));
}

TEST(ReadingProperties, AnyLineGivesCountsThatCanBeAddedUp) {
  const std::vector<std::string> pieces = {"step",     "loss",
                                           "epoch",    "train",
                                           "=",        ": ",
                                           " ",        "/",
                                           "-1",       "7",
                                           "1e308",    "nan",
                                           ",000",     "99999999999999999999",
                                           "%|",       "| 3/9 [00:01<00:02, ",
                                           "0.00it/s", "2s/it",
                                           "]",        "\xff",
                                           "\xe2"};
  EXPECT_TRUE(rc::check([&] {
    std::string line;
    for (const auto& piece :
         *rc::gen::container<std::vector<std::string>>(rc::gen::elementOf(pieces))) {
      line += piece;
      const Reading reading = ParseProgress(line).value_or(Reading());
      for (const auto& count : {reading.step, reading.total, reading.epoch}) {
        RC_ASSERT(count.value_or(0) >= 0 && count.value_or(0) <= 1'000'000'000'000'000);
      }
      RC_ASSERT(reading.steps_per_second.value_or(1) > 0);
    }
  }));
}

}  // namespace
}  // namespace dslaunch
