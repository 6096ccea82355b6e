#include "worker/detection/tasks/parameters.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "worker/detection/coco/testing.h"

namespace dslaunch::worker::detection {
namespace {

Parameters ParametersOf(const std::string& text) {
  return ReadParameters(Scratch().Write("p.yaml", text));
}

void ExpectParametersRefused(const std::string& text, const std::string& words) {
  EXPECT_THAT([&] { ParametersOf(text); }, FailsWith(words));
}

TEST(Parameters, TheReferencesFileIsReadHoweverItWasSaved) {
  const std::string text = "SAVE_CHECKPOINTS: \"\" # off\r\nSOLVER_MAX_ITER: \"100\"\r\n";
  for (const std::string& bytes : {text, "\xEF\xBB\xBF" + text, AsUtf16(text)}) {
    EXPECT_EQ(ParametersOf(bytes).save_checkpoints, std::nullopt);
    EXPECT_EQ(ParametersOf(bytes).max_iter, 100);
  }
  EXPECT_EQ(ParametersOf("# nothing\n").max_iter, std::nullopt);
}

TEST(Parameters, FalseInQuotesIsFalse) {
  EXPECT_EQ(ParametersOf(R"(SAVE_CHECKPOINTS: "False")").save_checkpoints, false);
  EXPECT_EQ(ParametersOf(R"(SAVE_CHECKPOINTS: "True")").save_checkpoints, true);
}

TEST(Parameters, KeysMayBeNestedOrDotted) {
  const Parameters parameters = ParametersOf(
      "SOLVER:\n  STEPS: (60_000, 8e4)\n  BASE_LR: 2.5e-3\ninput.min_size_train: 600\n");
  EXPECT_EQ(parameters.steps, (std::vector<std::int64_t>{60'000, 80'000}));
  EXPECT_EQ(parameters.base_lr, 0.0025);
  EXPECT_EQ(parameters.min_size, 600);
  EXPECT_EQ(ParametersOf("SOLVER_STEPS: [4, 6]").steps, (std::vector<std::int64_t>{4, 6}));
}

TEST(Parameters, WeightsAreFoundBesideTheFile) {
  Scratch scratch;
  EXPECT_EQ(ReadParameters(scratch.Write("p.yaml", "MODEL_WEIGHT: w")).backbone_weights,
            scratch.Root() / "w");
  EXPECT_EQ(ParametersOf("MODEL_WEIGHT: /w").backbone_weights, "/w");
}

TEST(Parameters, MistakesAreLocated) {
  ExpectParametersRefused("\nSOLVER_MAX_ITERS: 5", "p.yaml:2: SOLVER_MAX_ITERS is not a parameter");
  ExpectParametersRefused("SOLVER_MAX_ITER: 1.5", R"(p.yaml:1: SOLVER_MAX_ITER must be a whole)");
  ExpectParametersRefused("SOLVER_BASE_LR: 0,02", R"(a number above 0, got "0,02")");
  ExpectParametersRefused("SOLVER_STEPS: [6, 4]", "a whole number from 7");
  ExpectParametersRefused("SOLVER_STEPS: {a: 1}", "must be a single value");
  ExpectParametersRefused("SAVE_CHECKPOINTS: maybe", "true or false");
  ExpectParametersRefused("SUBMISSION_STATUS: x", "one of cloud, onprem");
  ExpectParametersRefused("PRESET: a\npreset: b", "p.yaml:2: preset is given twice");
  ExpectParametersRefused("SOLVER_MAX_ITER=100", "p.yaml:1: expected lines such as");
  ExpectParametersRefused("PRESET: [a", "not valid YAML");
}

TEST(Parameters, SizeAndNestingAreLimited) {
  ExpectParametersRefused(std::string(2'000'000, '#'), "over 1 MiB");
  ExpectParametersRefused(std::string(100'000, '['), "not valid YAML");
  ExpectParametersRefused("a: &loop {b: *loop}", "expected lines such as");
}

RC_GTEST_PROP(Parameters, AnyTextIsReadOrNamed, ()) {
  const std::vector<std::string> pieces{"SOLVER", "_STEPS", "_MAX_ITER", ": ", "\n", "  ",
                                        "[",      "]",      "{",         "}",  "\"", "7",
                                        ",",      "- ",     "&a ",       "*a", "#"};
  std::string text;
  for (const auto& piece : *rc::gen::resize(
           12, rc::gen::container<std::vector<std::string>>(rc::gen::elementOf(pieces)))) {
    text += piece;
  }
  try {
    RC_ASSERT(ParametersOf(text).max_iter.value_or(1) >= 1);
  } catch (const UsageError& error) {
    RC_ASSERT(std::string(error.what()).find("p.yaml:") != std::string::npos);
  }
}

}  // namespace
}  // namespace dslaunch::worker::detection
