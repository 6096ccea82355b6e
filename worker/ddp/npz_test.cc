#include "worker/ddp/npz.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <string>
#include <vector>

#include "worker/base/errors.h"

namespace dslaunch::worker::ddp {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

/// Six floats, 1 to 6, under this header.
std::string Npy(const std::string& type, const std::string& by_columns, const std::string& shape) {
  const std::string header =
      "{'descr': '" + type + "', 'fortran_order': " + by_columns + ", 'shape': " + shape + ", }\n";
  const std::vector<float> values = {1, 2, 3, 4, 5, 6};
  return std::string("\x93NUMPY\x01") + '\0' + static_cast<char>(header.size()) + '\0' + header +
         std::string(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
}

TEST(Npy, ReadsEitherOrderRowByRow) {
  const NumpyArray by_rows = ParseNpy(Npy("<f4", "False", "(2, 3)"), "a");
  EXPECT_THAT(by_rows.shape, ElementsAre(2, 3));
  EXPECT_THAT(by_rows.values, ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(ParseNpy(Npy("<f4", "True", "(2, 3)"), "a").values, ElementsAre(1, 3, 5, 2, 4, 6));
}

TEST(Npy, ReadsPython2sLongs) {
  EXPECT_THAT(ParseNpy(Npy("<f4", "False", "(6L,)"), "a").shape, ElementsAre(6));
}

TEST(Npy, SaysWhatIsWrong) {
  const auto expect = [](const std::string& bytes, const std::string& words) {
    EXPECT_THAT([&] { return ParseNpy(bytes, "mu"); }, ThrowsMessage<Failure>(HasSubstr(words)));
  };
  expect("<html>Not found</html>", "mu is not a NumPy array");
  expect(Npy("<i4", "False", "(6,)"), "save it as float64 or float32");
  expect(Npy("<f8", "False", "(6,)"), "mu has 24 bytes of values, not 48");
  expect(Npy("<f4", "False", "(1, 2, 3)"), "not a vector or a matrix");
  expect(Npy("<f4", "False", "(8193, 8193)"), "sides of 1 to 8192");
}

RC_GTEST_PROP(Npy, ACutFileIsRefused, ()) {
  const std::string whole = Npy("<f4", "False", "(2, 3)");
  const std::string cut = whole.substr(0, *rc::gen::inRange<std::size_t>(0, whole.size()));
  RC_ASSERT_THROWS_AS(static_cast<void>(ParseNpy(cut, "a")), Failure);
}

RC_GTEST_PROP(Npy, ADamagedFileIsRefusedOrFillsItsShape, (char byte)) {
  std::string bytes = Npy("<f4", "False", "(2, 3)");
  bytes[*rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, bytes.size()))] = byte;
  try {
    const NumpyArray array = ParseNpy(bytes, "a");
    std::size_t size = 1;
    for (const std::int64_t side : array.shape) size *= static_cast<std::size_t>(side);
    RC_ASSERT(array.values.size() == size);
  } catch (const Failure& failure) {
    RC_ASSERT(std::string(failure.what()).starts_with("a "));
  }
}

}  // namespace
}  // namespace dslaunch::worker::ddp
