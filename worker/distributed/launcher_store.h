#pragma once

#include <dslaunch/dslaunch.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <torch/csrc/distributed/c10d/Store.hpp>
#include <vector>

namespace dslaunch::worker {

/// Throws c10::DistStoreError, with libdslaunch's reason, unless the call succeeded.
void CheckLauncherCall(dslaunch_status status);

/// The job's key-value store as c10d wants it. Thread-safe, which NCCL's monitor thread relies on.
class LauncherStore final : public c10d::Store {
 public:
  explicit LauncherStore(std::shared_ptr<dslaunch_client> client);

  using Store::compareSet;
  using Store::set;

  c10::intrusive_ptr<Store> clone() override;
  void set(const std::string& key, const std::vector<std::uint8_t>& value) override;
  std::vector<std::uint8_t> compareSet(const std::string& key,
                                       const std::vector<std::uint8_t>& expected,
                                       const std::vector<std::uint8_t>& desired) override;
  std::vector<std::uint8_t> get(const std::string& key) override;
  std::int64_t add(const std::string& key, std::int64_t value) override;
  bool deleteKey(const std::string& key) override;
  bool check(const std::vector<std::string>& keys) override;
  std::int64_t getNumKeys() override;
  void wait(const std::vector<std::string>& keys) override;
  void wait(const std::vector<std::string>& keys,
            const std::chrono::milliseconds& timeout) override;

 private:
  [[nodiscard]] dslaunch_status WaitFor(const std::vector<std::string>& keys,
                                        std::int64_t timeout_ms) const;

  std::shared_ptr<dslaunch_client> client_;
};

}  // namespace dslaunch::worker
