#include "worker/detection/tasks/typesetter.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <set>
#include <string>
#include <vector>

namespace dslaunch::worker::detection {
namespace {

constexpr int kLetterSize = 48;

/// How many runs of inked columns there are: letters that touch count as one.
int Pieces(const Lettering& lettering) {
  std::vector<bool> inked(static_cast<std::size_t>(lettering.width));
  for (std::size_t i = 0; i < lettering.ink.size(); ++i) {
    if (lettering.ink[i] > 127) inked[i % inked.size()] = true;
  }
  int pieces = 0;
  for (std::size_t x = 1; x < inked.size(); ++x) pieces += inked[x] && !inked[x - 1] ? 1 : 0;
  return pieces;
}

TEST(Typesetter, ItsOwnFontHasLatinGreekCyrillicAndArabic) {
  Typesetter typesetter({OwnFontFolder()});
  std::set<std::vector<std::uint8_t>> shapes;
  for (const char* letter : {"e", "é", "ế", "ß", "λ", "ω", "ж", "я", "ع", "ه"}) {
    const Lettering lettering = typesetter.Set(letter, kLetterSize).value();
    EXPECT_EQ(Pieces(lettering), 1) << letter;
    EXPECT_TRUE(shapes.insert(lettering.ink).second) << letter;
  }
  EXPECT_EQ(typesetter.Set("e\u0301", kLetterSize), typesetter.Set("é", kLetterSize));
  EXPECT_EQ(typesetter.Set("a猫", kLetterSize), std::nullopt);
}

TEST(Typesetter, ArabicIsJoinedAndRunsFromTheRight) {
  Typesetter typesetter({OwnFontFolder()});
  const Lettering dog = typesetter.Set("كلب", kLetterSize).value();
  EXPECT_EQ(Pieces(dog), 1);
  // The final, medial and initial forms of its letters, forced to run from the left.
  EXPECT_EQ(dog, typesetter.Set("\u202d\ufe90\ufee0\ufedb\u202c", kLetterSize));
}

TEST(Typesetter, FindsTheMachinesFontsForChineseAndDevanagari) {
  for (const char* folder : {"wqy", "lohit-devanagari"}) {
    if (!exists(std::filesystem::path("/usr/share/fonts/truetype") / folder)) {
      GTEST_SKIP() << "the font " << folder << " is not installed: see environments/debian.txt";
    }
  }
  Typesetter typesetter(FontFolders());
  const auto set = [&](const char* line) { return typesetter.Set(line, kLetterSize).value(); };
  EXPECT_EQ(Pieces(set("一")), 1);
  EXPECT_EQ(Pieces(set("川")), 3);
  EXPECT_EQ(Pieces(set("l 川 l")), 5);
  // Three characters make one conjunct, unless a non-joiner parts them.
  EXPECT_EQ(Pieces(set("क्ष")), 1);
  EXPECT_LT(set("क्ष").width, set("क्\u200cष").width * 3 / 4);
}

TEST(Typesetter, ALineStaysLow) {
  Typesetter typesetter({OwnFontFolder()});
  std::string tower = "Z";
  for (int i = 0; i < 40; ++i) tower += "\u0301\u0323";
  EXPECT_LT(typesetter.Set(tower, kLetterSize).value().height, 4 * kLetterSize);
}

TEST(PrintableStart, KeepsWholeCharactersOnOneLine) {
  EXPECT_EQ(PrintableStart("𠮷𠮷𠮷", 2), "𠮷𠮷");
  EXPECT_EQ(PrintableStart("a𠮷𠮷", 2), "a𠮷");
  EXPECT_EQ(PrintableStart(std::string("a\n\0b\xff", 5), 9), "a  b\ufffd");
  EXPECT_EQ(PrintableStart("", 9), "");
}

RC_GTEST_PROP(PrintableStart, MakesAnyBytesFitToSet, (const std::string& bytes)) {
  const std::string line = PrintableStart(bytes, 10);
  RC_ASSERT(PrintableStart(line, 10) == line);
  const auto lettering = Typesetter({OwnFontFolder()}).Set(line, 12);
  if (lettering) RC_ASSERT(lettering->width < 10 * 2 * 12);
}

}  // namespace
}  // namespace dslaunch::worker::detection
