#include "launcher/model/progress/reading.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <re2/re2.h>

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <iterator>
#include <limits>
#include <vector>

#include "launcher/base/text.h"
#include "launcher/model/progress/fields.h"

namespace dslaunch {
namespace {

using Names = std::initializer_list<std::string_view>;

bool IsOneOf(std::string_view word, Names names) {
  return std::ranges::find(names, word) != names.end();
}

bool StartsWithOneOf(std::string_view word, Names starts) {
  return std::ranges::any_of(starts, [&](auto start) { return word.starts_with(start); });
}

bool MeansValidation(std::string_view word) {
  return IsOneOf(word, {"val", "vali", "valid", "validate", "validating", "validation", "eval",
                        "evaluating", "evaluation", "test", "testing", "dev", "sanity"});
}

std::vector<std::string_view> PartsOf(std::string_view word) {
  return absl::StrSplit(word, absl::ByAnyChar("_/."), absl::SkipEmpty());
}

/// Nothing if it is no training loss.
std::optional<int> DoubtOfLoss(const Field& field) {
  if (!absl::StrContains(field.word, "loss") || MeansValidation(field.word_before)) return {};
  std::vector<std::string_view> parts = PartsOf(field.word);
  if (std::ranges::count(parts, "loss") == 0) return std::nullopt;
  if (parts.size() == 1 && !IsOneOf(field.word_before, {"", "info"}))
    parts.push_back(field.word_before);
  int doubt = 0;
  for (const std::string_view part : parts) {
    if (MeansValidation(part) ||
        IsOneOf(part, {"scale", "weight", "coef", "coeff", "coefficient", "factor", "best",
                       "lowest", "min", "max", "window", "threshold"})) {
      return std::nullopt;
    }
    if (part == "loss") continue;
    doubt = std::max(doubt, IsOneOf(part, {"train", "training", "total", "lm", "step"}) ? 1 : 2);
  }
  return doubt;
}

/// Lower is better. "batch" and "steps" alone are sizes more often than counts.
std::optional<int> DoubtOfStep(const Field& field) {
  if (IsOneOf(field.word, {"global_step", "train/global_step"})) return 0;
  if (IsOneOf(field.word, {"step", "iter", "iteration", "train/step", "train_step"})) return 1;
  if (IsOneOf(field.word, {"it", "update", "num_updates", "batch_idx"})) return 2;
  return IsOneOf(field.word, {"batch", "steps"}) && field.out_of ? std::optional(2) : std::nullopt;
}

void TakeOtherValue(const Field& field, double number, Reading& reading) {
  if (IsOneOf(field.word, {"lr", "learning_rate"}) ||
      (field.word == "rate" && field.word_before == "learning")) {
    reading.values.try_emplace("lr", number);
  } else if (field.word == "grad_norm" || (field.word == "norm" && field.word_before == "grad")) {
    reading.values.try_emplace("grad_norm", number);
  } else if (field.word == "epoch" && reading.values.try_emplace("epoch", number).second) {
    reading.epoch = AsCount(number);
    if (field.out_of) reading.last_epoch = AsCount(*field.out_of);
  }
}

/// Returns whether the loss, if there is one, was joined to its name by a sign.
bool TakeValues(const std::vector<Field>& fields, Reading& reading) {
  bool has_sign = false;
  for (const Field& field : fields) {
    if (!field.number) continue;
    const std::optional<int> doubt = DoubtOfLoss(field);
    if (doubt && (!reading.loss || *doubt < reading.loss_doubt)) {
      reading.loss = field.number;
      reading.loss_doubt = *doubt;
      reading.loss_name = field.word == "loss" && *doubt > 0 ? field.word_before : field.word;
      has_sign = field.has_sign;
    }
    TakeOtherValue(field, *field.number, reading);
  }
  return has_sign;
}

void TakeStep(const std::vector<Field>& fields, Reading& reading) {
  std::optional<int> least;
  for (const Field& field : fields) {
    const std::optional<int> doubt = DoubtOfStep(field);
    const auto step = field.number ? AsCount(*field.number) : std::nullopt;
    if (!doubt || !step || (least && *least <= *doubt)) continue;
    least = doubt;
    reading.step = step;
    reading.total = field.out_of ? AsCount(*field.out_of) : std::nullopt;
  }
}

/// As opposed to a line of training that goes on to give the validation loss.
bool IsOfOtherWork(const std::vector<Field>& fields) {
  for (const Field& field : fields) {
    if (field.number && DoubtOfLoss(field)) return false;
    // Hosts and loggers are called "test" and "dev" too.
    const bool may_be_name = IsOneOf(field.word, {"test", "dev"}) && &field != &fields.front();
    const bool follows_one = MeansValidation(field.word_before) &&
                             StartsWithOneOf(field.word, {"step", "iter", "batch", "epoch", "set"});
    const bool starts_with_one = !absl::StrContains(field.word, "loss") &&
                                 MeansValidation(PartsOf(field.word).front()) &&
                                 (PartsOf(field.word).size() == 1 || field.word.ends_with("epoch"));
    if (follows_one || (starts_with_one && !may_be_name) || field.word == "skipping") return true;
  }
  return false;
}

std::optional<double> NumberAfter(std::string_view text, std::string_view lead) {
  const std::size_t place = text.find(lead);
  if (place == std::string_view::npos) return std::nullopt;
  std::string_view rest = Trim(text.substr(place + lead.size()));
  return TakeNumber(rest);
}

/// "Epoch: [3] [ 10/625]", as torchvision, timm and MMEngine have it.
void TakeBracketedStep(std::string_view text, Reading& reading) {
  static const RE2 counts(
      R"((?:epoch|train)\)?:? +\[?(\d{1,9})\]? *\[ *(\d{1,15})/ *(\d{1,15})(\]?))");
  std::int64_t epoch = 0;
  std::int64_t step = 0;
  std::int64_t total = 0;
  std::string_view bracket;
  if (!RE2::PartialMatch(text, counts, &epoch, &step, &total, &bracket)) return;
  // PyTorch's MNIST example has a percentage after them, as timm has, but counts pictures.
  if (bracket.empty() && !reading.values.contains("lr")) return;
  reading.epoch = epoch;
  reading.step = step;
  reading.total = total;
}

/// Megatron leaves a NaN loss out, and the Trainer gives 0 for it. An overflow of fp16 is not one.
bool BetraysNan(std::string_view text, const Reading& reading) {
  const auto norm = reading.values.find("grad_norm");
  const bool has_bad_norm = norm != reading.values.end() && std::isnan(norm->second);
  if (reading.loss) return has_bad_norm && reading.loss == 0;
  return NumberAfter(text, "skipped iterations:") == 0 &&
         (has_bad_norm || NumberAfter(text, "nan iterations:") > 0);
}

std::optional<Reading> ParseLine(std::string_view text) {
  const std::vector<Field> fields = SplitFields(text);
  const auto has = [&](std::string_view word) {
    const auto field = std::ranges::find(fields, word, &Field::word);
    return field != fields.end() && field->number;
  };
  // The Trainer's last line gives the mean loss of the whole run.
  if (IsOfOtherWork(fields) || has("train_runtime")) return std::nullopt;
  Reading reading;
  const bool has_sign = TakeValues(fields, reading);
  TakeStep(fields, reading);
  if (!reading.step && reading.loss) TakeBracketedStep(text, reading);
  if (const double ms = NumberAfter(text, "per iteration (ms):").value_or(0); ms > 0) {
    reading.steps_per_second = 1000 / ms;
  }
  if (BetraysNan(text, reading)) {
    reading.loss = std::numeric_limits<double>::quiet_NaN();
    reading.loss_name.clear();
  }
  if (!reading.step) {
    // `loss = 0.5 * x` may be a line of a traceback.
    return reading.loss && (has_sign || reading.epoch) ? std::optional(reading) : std::nullopt;
  }
  if (reading.loss || reading.steps_per_second) {
    if (reading.loss == -1 && has("tps"))
      reading.loss.reset();  // A pipeline's stage in torchtitan.
    return reading;
  }
  // DeepSpeed's timer counts afresh after a resume, and its engine does not.
  reading.step_doubt = has("skipped") ? 1 : 2;
  return has("skipped") || has("runningavgsamplespersec") ? std::optional(reading) : std::nullopt;
}

bool IsChore(std::string_view word) {
  return MeansValidation(word) ||
         (!absl::StrContains(word, '_') &&
          StartsWithOneOf(
              word, {"load",    "download", "upload",  "fetch",      "map",     "filter", "tokeniz",
                     "predict", "generat",  "sampl",   "infer",      "sav",     "writ",   "read",
                     "extract", "resolv",   "pars",    "preprocess", "process", "captur", "compil",
                     "cach",    "scan",     "convert", "encod"}));
}

/// `before` and `after` are the text around the bar's counts.
std::optional<Reading> WithBarText(Reading bar, std::string_view before, std::string_view after) {
  if (const std::size_t percent = before.rfind("%|"); percent != std::string_view::npos) {
    before = before.substr(0, percent);
    before = before.substr(0, before.find_last_not_of("0123456789") + 1);
  }
  std::vector<Field> fields = SplitFields(before);
  const auto is_chore = [](const Field& field) { return IsChore(field.word); };
  const bool is_of_training = absl::StrContains(before, "train") && !is_chore(fields.front());
  // A bar at 0 has made no step, and Lightning's still has the last epoch's label.
  if (bar.step.value_or(0) == 0 || (!is_of_training && std::ranges::any_of(fields, is_chore))) {
    return std::nullopt;
  }
  bar.source = v1::Progress::BAR;
  bar.is_lightning = bar.is_lightning || absl::StrContains(after, "v_num");
  std::ranges::copy_if(before, std::back_inserter(bar.label), absl::ascii_isalpha);
  std::ranges::copy(SplitFields(after), std::back_inserter(fields));
  TakeValues(fields, bar);
  return bar;
}

struct BarMatch {
  std::string_view whole;
  std::string_view step;
  std::string_view total;
  std::string_view rate;
  std::string_view per;  ///< "s/" if the rate is inverted.
  std::string_view unit;

  [[nodiscard]] bool Find(std::string_view text, const RE2& pattern) {
    return RE2::PartialMatch(text, pattern, &whole, &step, &total, &rate, &per, &unit);
  }
};

std::optional<Reading> ReadBar(std::string_view text, const BarMatch& match, bool is_lightning) {
  if (!StartsWithOneOf(match.unit, {"it", "step", "batch", "epoch", "update"})) return std::nullopt;
  Reading bar{.step = AsCount(ParseNumber<double>(match.step).value_or(-1)),
              .total = AsCount(ParseNumber<double>(match.total).value_or(-1)),
              .is_lightning = is_lightning};
  if (const double rate = ParseNumber<double>(match.rate).value_or(0); rate > 0) {
    bar.steps_per_second = match.per.empty() ? rate : 1 / rate;
  }
  const auto start = static_cast<std::size_t>(match.whole.data() - text.data());
  return WithBarText(std::move(bar), text.substr(0, start),
                     text.substr(start + match.whole.size()));
}

}  // namespace

std::optional<std::int64_t> AsCount(double number) {
  constexpr double kLargest = 1e15;
  if (std::floor(number) != number || number < 0 || number > kLargest) return std::nullopt;
  return static_cast<std::int64_t>(number);
}

std::optional<Reading> ParseProgress(std::string_view line) {
  const std::string text = absl::AsciiStrToLower(line);
  const auto has = [&](std::string_view part) { return absl::StrContains(text, part); };
  if (has("/s") || has("s/")) {
    // " 45/100 [00:04<00:05, 9.87it/s", or without a total " 45it [00:04, 1.20s/it".
    static const RE2 tqdm(
        R"(((\d+)(?:/(\d+|\?))?[a-z]* \[[\d:]+(?:<[\d:?]+)?, *([\d.]+|\?)(s/)? ?([a-z]*)))");
    // " 45/100 0:00:04 • 0:00:05 9.87it/s"
    static const RE2 rich(
        R"(((\d+)/(\d+|--) +(?:\d+ days?, )?[\d:]+ \x{2022} (?:\d+ days?, )?[-\d:]+)"
        R"( +([\d.]+)(s/)?(it)))");
    BarMatch match;
    if (match.Find(text, tqdm)) return ReadBar(text, match, /*is_lightning=*/false);
    if (match.Find(text, rich)) return ReadBar(text, match, /*is_lightning=*/true);
  }
  if (!has("loss") && !has("step") && !has("iteration")) return std::nullopt;
  return ParseLine(text);
}

}  // namespace dslaunch
