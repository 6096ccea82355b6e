#include "worker/data/download.h"

#include <gtest/gtest.h>

// Transfers are tested against a real server, in tests/workers/cifar10/test_download.py.

namespace dslaunch::worker {
namespace {

TEST(PrintableUrl, DropsWhatMayBeASecret) {
  EXPECT_EQ(PrintableUrl("https://ann:p@ss@mirror.test/a?token=1"), "https://mirror.test/a");
  EXPECT_EQ(PrintableUrl("ann:pass@mirror.test"), "mirror.test");
}

TEST(PrintableUrl, KeepsTheRest) {
  EXPECT_EQ(PrintableUrl("http://mirror.test:81/a@v1/b"), "http://mirror.test:81/a@v1/b");
  EXPECT_EQ(PrintableUrl("file:///data/a@b"), "file:///data/a@b");
  EXPECT_EQ(PrintableUrl(""), "");
}

}  // namespace
}  // namespace dslaunch::worker
