#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "launcher/node/torch_store/query.h"

namespace dslaunch::torch_store {

using ClientId = std::uint64_t;

/// Answers queries as PyTorch's own server does. It does no I/O.
class KeyTable {
 public:
  /// Must not call back into the table.
  using Send = std::function<void(ClientId, std::string bytes)>;

  KeyTable(Limits limits, Send send);

  /// Throws Refusal.
  void Handle(ClientId client, Query query);

  void CancelWait(ClientId client);

 private:
  using Ticket = std::uint64_t;
  struct Wait {
    Ticket ticket = 0;
    std::unordered_set<std::string> missing_keys;
  };
  enum class Whom : std::uint8_t { kAll, kFirst };

  [[nodiscard]] bool IsReady(const std::string& key) const;
  [[nodiscard]] std::string_view ValueOf(const std::string& key) const;
  [[nodiscard]] std::size_t QueueLength(const std::string& key) const;
  [[nodiscard]] std::string Values(const std::vector<std::string>& keys) const;
  [[nodiscard]] std::string KeyList() const;
  void AddToAnswer(std::string& answer, std::string_view text) const;

  void Put(const std::string& key, std::string value);
  void Append(const std::string& key, std::string_view more);
  std::int64_t Add(const std::string& key, std::int64_t amount);
  std::string CompareSet(const std::string& key, const std::string& expected, std::string desired);
  bool Delete(const std::string& key);
  void Push(const std::string& key, std::string value);
  std::string Pop(const std::string& key);
  void Account(std::size_t freed, std::size_t taken);

  void Await(ClientId client, std::vector<std::string> keys);
  void Wake(const std::string& key, Whom whom);

  Limits limits_;
  Send send_;
  std::unordered_map<std::string, std::string> values_;
  std::unordered_map<std::string, std::list<std::string>> queues_;  ///< None is empty.
  std::size_t stored_bytes_ = 0;
  std::unordered_map<ClientId, Wait> waits_;
  std::unordered_map<std::string, std::map<Ticket, ClientId>> waiters_;
  Ticket next_ticket_ = 0;
};

}  // namespace dslaunch::torch_store
