#include "launcher/node/torch_store/key_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <utility>

namespace dslaunch::torch_store {
namespace {

// The answers of one byte: to kCheck, and to kWait, kBarrier and kCancelWait.
constexpr std::uint8_t kReady = 0;
constexpr std::uint8_t kNotReady = 1;
constexpr std::uint8_t kStopWaiting = 0;
constexpr std::uint8_t kWaitCancelled = 1;

template <typename Number>
std::string BytesOf(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

/// With about what the containers take, so that empty values count too.
std::size_t EntrySize(std::string_view key, std::string_view value) {
  return key.size() + value.size() + 96;
}

}  // namespace

KeyTable::KeyTable(Limits limits, Send send) : limits_(limits), send_(std::move(send)) {}

void KeyTable::Handle(ClientId client, Query query) {
  std::vector<std::string>& strings = query.strings;
  const auto is_ready = [this](const std::string& key) { return IsReady(key); };
  switch (query.type) {
    case QueryType::kValidate:
      break;
    case QueryType::kPing:
      send_(client, BytesOf(static_cast<std::uint32_t>(query.number)));
      break;
    case QueryType::kSet:
    case QueryType::kMultiSet:
      for (std::size_t i = 0; i < strings.size(); i += 2) {
        Put(strings[i], std::move(strings[i + 1]));
        Wake(strings[i], Whom::kAll);
      }
      break;
    case QueryType::kCompareSet:
      send_(client, CompareSet(strings[0], strings[1], std::move(strings[2])));
      break;
    case QueryType::kGet:
    case QueryType::kMultiGet:
      send_(client, Values(strings));
      break;
    case QueryType::kAdd:
      send_(client, BytesOf(Add(strings[0], query.number)));
      Wake(strings[0], Whom::kAll);
      break;
    case QueryType::kAppend:
      Append(strings[0], strings[1]);
      Wake(strings[0], Whom::kAll);
      break;
    case QueryType::kDelete:
      send_(client, BytesOf<std::int64_t>(Delete(strings[0]) ? 1 : 0));
      break;
    case QueryType::kCheck:
      send_(client, BytesOf(std::ranges::all_of(strings, is_ready) ? kReady : kNotReady));
      break;
    case QueryType::kWait:
      std::erase_if(strings, is_ready);
      Await(client, std::move(strings));
      break;
    case QueryType::kBarrier: {
      const bool is_last = Add(strings[0], 1) >= query.number;
      Await(client, strings);
      if (is_last) Wake(strings[0], Whom::kAll);
      break;
    }
    case QueryType::kCancelWait:
      CancelWait(client);
      send_(client, BytesOf(kWaitCancelled));
      break;
    case QueryType::kCountKeys:
      send_(client, BytesOf<std::uint64_t>(values_.size()));
      break;
    case QueryType::kListKeys:
      send_(client, KeyList());
      break;
    case QueryType::kQueuePush:
      Push(strings[0], std::move(strings[1]));
      Wake(strings[0], Whom::kFirst);
      break;
    case QueryType::kQueuePop:
      send_(client, Pop(strings[0]));
      break;
    case QueryType::kQueueLength:
      send_(client, BytesOf<std::uint64_t>(QueueLength(strings[0])));
      break;
  }
}

void KeyTable::CancelWait(ClientId client) {
  const auto wait = waits_.extract(client);
  if (!wait) return;
  for (const std::string& key : wait.mapped().missing_keys) {
    const auto waiters = waiters_.find(key);
    waiters->second.erase(wait.mapped().ticket);
    if (waiters->second.empty()) waiters_.erase(waiters);
  }
}

bool KeyTable::IsReady(const std::string& key) const {
  return values_.contains(key) || queues_.contains(key);
}

std::string_view KeyTable::ValueOf(const std::string& key) const {
  const auto entry = values_.find(key);
  return entry == values_.end() ? std::string_view() : std::string_view(entry->second);
}

std::size_t KeyTable::QueueLength(const std::string& key) const {
  const auto queue = queues_.find(key);
  return queue == queues_.end() ? 0 : queue->second.size();
}

std::string KeyTable::Values(const std::vector<std::string>& keys) const {
  std::string answer;
  for (const std::string& key : keys) AddToAnswer(answer, ValueOf(key));
  return answer;
}

std::string KeyTable::KeyList() const {
  std::string answer = BytesOf<std::uint64_t>(values_.size());
  for (const auto& [key, value] : values_) AddToAnswer(answer, key);
  return answer;
}

void KeyTable::AddToAnswer(std::string& answer, std::string_view text) const {
  if (answer.size() + sizeof(std::uint64_t) + text.size() > limits_.message_bytes) {
    throw Refusal(Refusal::Kind::kTooLarge,
                  fmt::format("it asked for more than {} bytes at once", limits_.message_bytes));
  }
  answer += BytesOf<std::uint64_t>(text.size());
  answer += text;
}

void KeyTable::Put(const std::string& key, std::string value) {
  Account(values_.contains(key) ? EntrySize(key, ValueOf(key)) : 0, EntrySize(key, value));
  // Swapped, as an assignment would keep a large old buffer for a short value.
  values_[key].swap(value);
}

void KeyTable::Append(const std::string& key, std::string_view more) {
  Account(0, values_.contains(key) ? more.size() : EntrySize(key, more));
  values_[key] += more;
}

std::int64_t KeyTable::Add(const std::string& key, std::int64_t amount) {
  std::int64_t old = 0;
  if (const auto entry = values_.find(key); entry != values_.end()) {
    char* end = nullptr;
    errno = 0;
    old = std::strtoll(entry->second.c_str(), &end, 10);
    if (errno != 0 || end == entry->second.c_str()) {
      throw Refusal(
          Refusal::Kind::kNotANumber,
          fmt::format("it added to the key {:?}, whose value is not a number", key.substr(0, 200)));
    }
  }
  const auto sum = static_cast<std::int64_t>(static_cast<std::uint64_t>(old) +
                                             static_cast<std::uint64_t>(amount));
  Put(key, std::to_string(sum));
  return sum;
}

std::string KeyTable::CompareSet(const std::string& key, const std::string& expected,
                                 std::string desired) {
  if (ValueOf(key) == expected) {
    Put(key, std::move(desired));
    Wake(key, Whom::kAll);
  }
  std::string answer;
  // For a key that is still missing, PyTorch answers with what was expected.
  AddToAnswer(answer, values_.contains(key) ? ValueOf(key) : std::string_view(expected));
  return answer;
}

bool KeyTable::Delete(const std::string& key) {
  const auto entry = values_.extract(key);
  if (entry) Account(EntrySize(key, entry.mapped()), 0);
  return !entry.empty();
}

void KeyTable::Push(const std::string& key, std::string value) {
  Account(0, EntrySize(key, value));
  queues_[key].push_back(std::move(value));
}

std::string KeyTable::Pop(const std::string& key) {
  std::string answer = BytesOf<std::uint64_t>(QueueLength(key));
  if (const auto queue = queues_.find(key); queue != queues_.end()) {
    AddToAnswer(answer, queue->second.front());
    Account(EntrySize(key, queue->second.front()), 0);
    queue->second.pop_front();
    if (queue->second.empty()) queues_.erase(queue);
  }
  return answer;
}

void KeyTable::Account(std::size_t freed, std::size_t taken) {
  if (stored_bytes_ - freed + taken > limits_.stored_bytes) {
    throw Refusal(Refusal::Kind::kTooLarge,
                  fmt::format("the store would hold more than {} bytes", limits_.stored_bytes));
  }
  stored_bytes_ = stored_bytes_ - freed + taken;
}

void KeyTable::Await(ClientId client, std::vector<std::string> keys) {
  CancelWait(client);
  if (keys.empty()) {
    send_(client, BytesOf(kStopWaiting));
    return;
  }
  Wait& wait = waits_[client];
  wait.ticket = next_ticket_++;
  for (std::string& key : keys) {
    waiters_[key].emplace(wait.ticket, client);
    wait.missing_keys.insert(std::move(key));
  }
}

void KeyTable::Wake(const std::string& key, Whom whom) {
  const auto entry = waiters_.find(key);
  if (entry == waiters_.end()) return;
  std::map<Ticket, ClientId>& waiters = entry->second;
  while (!waiters.empty()) {
    const ClientId client = waiters.extract(waiters.begin()).mapped();
    std::unordered_set<std::string>& missing = waits_.at(client).missing_keys;
    missing.erase(key);
    if (!missing.empty()) continue;
    waits_.erase(client);
    send_(client, BytesOf(kStopWaiting));
    if (whom == Whom::kFirst) break;
  }
  if (waiters.empty()) waiters_.erase(entry);
}

}  // namespace dslaunch::torch_store
