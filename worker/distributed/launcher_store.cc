#include "worker/distributed/launcher_store.h"

#include <c10/util/Exception.h>

#include <utility>

namespace dslaunch::worker {
namespace {

// Zero means "for ever" to c10d, but "look once" to libdslaunch.
std::int64_t LauncherTimeout(std::chrono::milliseconds timeout) {
  return timeout == c10d::Store::kNoTimeout ? DSLAUNCH_WAIT_FOREVER : timeout.count();
}

std::vector<std::uint8_t> TakeBytes(dslaunch_buffer& buffer) {
  const std::unique_ptr<dslaunch_buffer, decltype(&dslaunch_buffer_free)> owner(
      &buffer, dslaunch_buffer_free);
  const auto* bytes = static_cast<const std::uint8_t*>(buffer.data);
  return {bytes, bytes + buffer.size};
}

}  // namespace

void CheckLauncherCall(dslaunch_status status) {
  if (status != DSLAUNCH_OK) C10_THROW_ERROR(DistStoreError, dslaunch_last_error());
}

LauncherStore::LauncherStore(std::shared_ptr<dslaunch_client> client)
    : client_(std::move(client)) {}

c10::intrusive_ptr<c10d::Store> LauncherStore::clone() {
  return c10::make_intrusive<LauncherStore>(*this);
}

void LauncherStore::set(const std::string& key, const std::vector<std::uint8_t>& value) {
  CheckLauncherCall(
      dslaunch_set(client_.get(), key.data(), key.size(), value.data(), value.size()));
}

std::vector<std::uint8_t> LauncherStore::compareSet(const std::string& key,
                                                    const std::vector<std::uint8_t>& expected,
                                                    const std::vector<std::uint8_t>& desired) {
  int swapped = 0;
  dslaunch_buffer current{};
  CheckLauncherCall(dslaunch_compare_set(client_.get(), key.data(), key.size(), expected.data(),
                                         expected.size(), desired.data(), desired.size(), &swapped,
                                         &current));
  std::vector<std::uint8_t> value = TakeBytes(current);
  // For a missing key, c10d's own stores answer `expected`.
  if (swapped == 0 && value.empty() && !check({key})) return expected;
  return value;
}

std::vector<std::uint8_t> LauncherStore::get(const std::string& key) {
  dslaunch_buffer value{};
  CheckLauncherCall(
      dslaunch_get(client_.get(), key.data(), key.size(), LauncherTimeout(timeout_), &value));
  return TakeBytes(value);
}

std::int64_t LauncherStore::add(const std::string& key, std::int64_t value) {
  std::int64_t total = 0;
  CheckLauncherCall(dslaunch_add(client_.get(), key.data(), key.size(), value, &total));
  return total;
}

bool LauncherStore::deleteKey(const std::string& key) {
  int existed = 0;
  CheckLauncherCall(dslaunch_delete(client_.get(), key.data(), key.size(), &existed));
  return existed != 0;
}

bool LauncherStore::check(const std::vector<std::string>& keys) {
  const dslaunch_status status = WaitFor(keys, 0);
  // Either says that a key is missing. NCCL's monitor goes on asking while its peers exit.
  if (status == DSLAUNCH_TIMEOUT || status == DSLAUNCH_PEER_EXITED) return false;
  CheckLauncherCall(status);
  return true;
}

std::int64_t LauncherStore::getNumKeys() {
  std::int64_t count = 0;
  CheckLauncherCall(dslaunch_count_keys(client_.get(), &count));
  return count;
}

void LauncherStore::wait(const std::vector<std::string>& keys) { wait(keys, timeout_); }

void LauncherStore::wait(const std::vector<std::string>& keys,
                         const std::chrono::milliseconds& timeout) {
  CheckLauncherCall(WaitFor(keys, LauncherTimeout(timeout)));
}

dslaunch_status LauncherStore::WaitFor(const std::vector<std::string>& keys,
                                       std::int64_t timeout_ms) const {
  std::vector<const char*> starts;
  std::vector<std::size_t> sizes;
  for (const std::string& key : keys) {
    starts.push_back(key.data());
    sizes.push_back(key.size());
  }
  return dslaunch_wait(client_.get(), starts.data(), sizes.data(), keys.size(), timeout_ms);
}

}  // namespace dslaunch::worker
