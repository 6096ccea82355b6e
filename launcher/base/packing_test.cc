#include "launcher/base/packing.h"

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <set>
#include <vector>

namespace dslaunch {
namespace {

struct Leaf {
  std::optional<std::chrono::milliseconds> time;
  std::vector<bool> flags;
  std::filesystem::path path;

  bool operator==(const Leaf&) const = default;
};

struct Tree {
  std::map<std::string, Leaf> leaves;
  std::set<std::pair<int, double>> pairs = {{1, 2}};

  bool operator==(const Tree&) const = default;
};

Tree RandomTree(unsigned seed) {
  std::mt19937 random(seed);
  const auto text = [&] { return std::string(random() % 5, static_cast<char>(random())); };
  Tree tree{.pairs = {}};
  while (random() % 4 != 0) {
    Leaf& leaf = tree.leaves[text()];
    if (random() % 2 == 0) leaf.time.emplace(random());
    while (random() % 3 != 0) leaf.flags.push_back(random() % 2 == 0);
    leaf.path = text();
    tree.pairs.emplace(random() % 100, random());
  }
  return tree;
}

TEST(Packing, WhatIsPackedUnpacksAndNoPartOfItDoes) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    const Tree tree = RandomTree(seed);
    const std::string bytes = Pack(tree);
    Tree copy;
    Unpack(bytes, copy);
    ASSERT_EQ(copy, tree) << seed;
    EXPECT_THROW(Unpack(bytes.substr(0, seed * bytes.size() / 100), copy), std::runtime_error);
    EXPECT_THROW(Unpack(bytes + 'x', copy), std::runtime_error);
  }
}

TEST(Packing, AStructWithOtherFieldsIsRefused) {
  Leaf leaf;
  EXPECT_THROW(Unpack(Pack(Tree()), leaf), std::runtime_error);
}

}  // namespace
}  // namespace dslaunch
