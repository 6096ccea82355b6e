// Runs as the one rank of a job, from tests/workers/test_ranks.py. Each test also runs on c10d's
// own HashStore, which shows that what it expects is what c10d expects.

#include "worker/distributed/launcher_store.h"

#include <gmock/gmock.h>

#include <future>
#include <torch/csrc/distributed/c10d/HashStore.hpp>

namespace dslaunch::worker {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;

c10::intrusive_ptr<c10d::Store> OpenStore(bool on_launcher) {
  if (!on_launcher) return c10::make_intrusive<c10d::HashStore>();
  dslaunch_client* client = nullptr;
  CheckLauncherCall(dslaunch_connect(&client));
  return c10::make_intrusive<LauncherStore>(
      std::shared_ptr<dslaunch_client>(client, dslaunch_close));
}

class AnyStore : public testing::TestWithParam<bool> {
 protected:
  c10::intrusive_ptr<c10d::Store> store = OpenStore(GetParam());
};

TEST_P(AnyStore, KeepsBinaryAndEmptyValues) {
  store->set("bin\0ary"s, "\0\xFF"s);
  store->set("empty", ""s);
  EXPECT_EQ(store->get_to_str("bin\0ary"s), "\0\xFF"s);
  EXPECT_EQ(store->get_to_str("empty"), "");
}

TEST_P(AnyStore, CountsInDecimalText) {
  EXPECT_EQ(store->add("count", 40), 40);
  EXPECT_EQ(store->add("count", 2), 42);
  EXPECT_EQ(store->get_to_str("count"), "42");
}

TEST_P(AnyStore, ComparesAndSets) {
  EXPECT_EQ(store->compareSet("owner", "nobody"s, "a"s), "nobody");
  EXPECT_FALSE(store->check({"owner"}));
  EXPECT_EQ(store->compareSet("owner", ""s, "a"s), "a");
  EXPECT_EQ(store->compareSet("owner", ""s, "b"s), "a");
  EXPECT_EQ(store->compareSet("owner", "a"s, "b"s), "b");
}

TEST_P(AnyStore, Appends) {
  store->append("list", {'a'});
  store->append("list", {'b'});
  EXPECT_EQ(store->get_to_str("list"), "ab");
}

TEST_P(AnyStore, ChecksCountsAndDeletesKeys) {
  const std::int64_t before = store->getNumKeys();
  store->set("brief", "x"s);
  EXPECT_EQ(store->getNumKeys(), before + 1);
  EXPECT_TRUE(store->check({"brief"}));
  EXPECT_FALSE(store->check({"brief", "absent"}));
  EXPECT_TRUE(store->deleteKey("brief"));
  EXPECT_FALSE(store->deleteKey("brief"));
}

TEST_P(AnyStore, ATimeoutThrowsAndOursNamesTheKey) {
  store->setTimeout(1ms);
  const auto times_out = testing::ThrowsMessage<c10::DistStoreError>(
      testing::HasSubstr(GetParam() ? "absent" : "timeout"));
  EXPECT_THAT([&] { store->get("absent"); }, times_out);
  EXPECT_THAT([&] { store->wait({"absent"}); }, times_out);
}

TEST_P(AnyStore, ATimeoutOfZeroWaitsAndDoesNotHoldUpOtherThreads) {
  store->setTimeout(c10d::Store::kNoTimeout);
  auto value = std::async(std::launch::async, [&] { return store->get_to_str("late"); });
  EXPECT_EQ(value.wait_for(50ms), std::future_status::timeout);
  store->clone()->set("late", "here"s);
  EXPECT_EQ(value.get(), "here");
}

INSTANTIATE_TEST_SUITE_P(OnLauncher, AnyStore, testing::Bool());

}  // namespace
}  // namespace dslaunch::worker
