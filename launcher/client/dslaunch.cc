#include "dslaunch/dslaunch.h"

#include <charconv>
#include <cstdlib>
#include <cstring>
#include <new>
#include <span>
#include <string>
#include <string_view>

#include "launcher/client/connection.h"

namespace {

using dslaunch::client::CallError;
using dslaunch::client::ConnectionPool;
using dslaunch::client::Identity;
using dslaunch::rank_frame::Frame;
using dslaunch::rank_frame::Operation;
namespace rank_frame = dslaunch::rank_frame;

thread_local std::string last_error;

/// No exception may cross into C.
template <typename Body>
dslaunch_status Guard(const Body& body) noexcept {
  try {
    try {
      body();
      return DSLAUNCH_OK;
    } catch (const CallError& failure) {
      last_error = failure.what();
      return failure.Status();
    }
  } catch (const std::exception&) {
    last_error = "out of memory";  // Short enough to need no allocation.
    return DSLAUNCH_OUT_OF_MEMORY;
  }
}

template <typename Pointee>
Pointee& Required(Pointee* pointer, std::string_view name) {
  if (pointer == nullptr)
    throw CallError(DSLAUNCH_INVALID_ARGUMENT, std::string(name) + " is NULL");
  return *pointer;
}

std::string Bytes(const void* data, std::size_t size, std::size_t limit, std::string_view name) {
  if (size > limit) {
    throw CallError(DSLAUNCH_INVALID_ARGUMENT, std::string(name) + " has " + std::to_string(size) +
                                                   " bytes; the limit is " + std::to_string(limit));
  }
  if (size == 0) return {};
  return {&Required(static_cast<const char*>(data), name), size};
}

std::string Key(const char* key, std::size_t size) {
  return Bytes(key, size, DSLAUNCH_MAX_KEY_SIZE, "the key");
}

std::string Value(const void* value, std::size_t size) {
  return Bytes(value, size, DSLAUNCH_MAX_VALUE_SIZE, "the value");
}

std::string Name(const char* name) {
  return Bytes(name, std::strlen(&Required(name, "the name")), DSLAUNCH_MAX_KEY_SIZE, "the name");
}

void Hand(const Frame& reply, dslaunch_buffer& buffer) {
  const std::string_view value = reply.fields.empty() ? std::string_view() : reply.fields[0];
  // One more byte, so that the pointer is never NULL and text is terminated.
  void* data = std::calloc(value.size() + 1, 1);
  if (data == nullptr) throw std::bad_alloc();
  buffer = {.data = data, .size = value.copy(static_cast<char*>(data), value.size())};
}

std::int32_t ToNumber(std::string_view text) {
  std::int32_t number = -1;
  std::from_chars(std::to_address(text.begin()), std::to_address(text.end()), number);
  return number;
}

const char* LauncherVariable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') {
    throw CallError(DSLAUNCH_NOT_LAUNCHED,
                    std::string(name) + " is not set: start this program with dslaunch");
  }
  return value;
}

}  // namespace

struct dslaunch_client {  // NOLINT(readability-identifier-naming): the C API names it.
  explicit dslaunch_client(const Identity& identity) : connections(identity) {
    const auto& facts = connections.Greeting().fields;
    info = {.rank = identity.rank,
            .world_size = ToNumber(facts[rank_frame::kWorldSize]),
            .local_rank = ToNumber(facts[rank_frame::kLocalRank]),
            .local_world_size = ToNumber(facts[rank_frame::kLocalWorldSize]),
            .node_rank = ToNumber(facts[rank_frame::kNodeRank]),
            .node_count = ToNumber(facts[rank_frame::kNodeCount]),
            .attempt = identity.attempt,
            .output_is_terminal = ToNumber(facts[rank_frame::kOutputIsTerminal]),
            .job_id = facts[rank_frame::kJobId].c_str(),
            .host = facts[rank_frame::kHost].c_str()};
  }

  ConnectionPool connections;
  dslaunch_rank_info info{};
};

namespace {

Frame Call(dslaunch_client* client, Operation operation, Frame request) {
  request.code = static_cast<std::uint8_t>(operation);
  return Required(client, "the client").connections.Call(request);
}

}  // namespace

const char* dslaunch_last_error() { return last_error.c_str(); }

dslaunch_status dslaunch_connect(dslaunch_client** client) {
  return Guard([&] {
    Required(client, "the client") = nullptr;
    *client = new dslaunch_client({.socket_path = LauncherVariable("DSLAUNCH_SOCKET"),
                                   .rank = ToNumber(LauncherVariable("DSLAUNCH_RANK")),
                                   .attempt = ToNumber(LauncherVariable("DSLAUNCH_ATTEMPT"))});
  });
}

void dslaunch_close(dslaunch_client* client) { delete client; }

const dslaunch_rank_info* dslaunch_info(const dslaunch_client* client) {
  return client == nullptr ? nullptr : &client->info;
}

void dslaunch_buffer_free(dslaunch_buffer* buffer) {
  if (buffer == nullptr) return;
  std::free(buffer->data);
  *buffer = {};
}

dslaunch_status dslaunch_set(dslaunch_client* client, const char* key, size_t key_size,
                             const void* value, size_t value_size) {
  return Guard([&] {
    Call(client, Operation::kSet, {.fields = {Key(key, key_size), Value(value, value_size)}});
  });
}

dslaunch_status dslaunch_get(dslaunch_client* client, const char* key, size_t key_size,
                             int64_t timeout_ms, dslaunch_buffer* value) {
  return Guard([&] {
    Required(value, "the buffer") = {};
    Hand(Call(client, Operation::kGet, {.timeout_ms = timeout_ms, .fields = {Key(key, key_size)}}),
         *value);
  });
}

dslaunch_status dslaunch_wait(dslaunch_client* client, const char* const* keys,
                              const size_t* key_sizes, size_t key_count, int64_t timeout_ms) {
  return Guard([&] {
    Frame request{.timeout_ms = timeout_ms};
    for (size_t i = 0; i < key_count; ++i) {
      request.fields.push_back(
          Key((&Required(keys, "keys"))[i], (&Required(key_sizes, "key_sizes"))[i]));
    }
    Call(client, Operation::kWait, std::move(request));
  });
}

dslaunch_status dslaunch_add(dslaunch_client* client, const char* key, size_t key_size,
                             int64_t amount, int64_t* total) {
  return Guard([&] {
    const Frame reply =
        Call(client, Operation::kAdd, {.number = amount, .fields = {Key(key, key_size)}});
    if (total != nullptr) *total = reply.number;
  });
}

dslaunch_status dslaunch_compare_set(dslaunch_client* client, const char* key, size_t key_size,
                                     const void* expected, size_t expected_size,
                                     const void* desired, size_t desired_size, int* swapped,
                                     dslaunch_buffer* current) {
  return Guard([&] {
    if (current != nullptr) *current = {};
    const Frame reply = Call(client, Operation::kCompareSet,
                             {.fields = {Key(key, key_size), Value(expected, expected_size),
                                         Value(desired, desired_size)}});
    if (swapped != nullptr) *swapped = static_cast<int>(reply.number);
    if (current != nullptr) Hand(reply, *current);
  });
}

dslaunch_status dslaunch_delete(dslaunch_client* client, const char* key, size_t key_size,
                                int* existed) {
  return Guard([&] {
    const Frame reply = Call(client, Operation::kDelete, {.fields = {Key(key, key_size)}});
    if (existed != nullptr) *existed = static_cast<int>(reply.number);
  });
}

dslaunch_status dslaunch_count_keys(dslaunch_client* client, int64_t* count) {
  return Guard([&] { Required(count, "count") = Call(client, Operation::kCountKeys, {}).number; });
}

dslaunch_status dslaunch_barrier(dslaunch_client* client, const char* name, int64_t timeout_ms) {
  return Guard([&] {
    Call(client, Operation::kBarrier, {.timeout_ms = timeout_ms, .fields = {Name(name)}});
  });
}

dslaunch_status dslaunch_broadcast(dslaunch_client* client, const char* name, int32_t root,
                                   void* data, size_t size, int64_t timeout_ms) {
  return Guard([&] {
    const bool is_root = Required(client, "the client").info.rank == root;
    if (size > 0) Required(static_cast<char*>(data), "the data");
    const Frame reply = Call(client, Operation::kBroadcast,
                             {.number = root,
                              .timeout_ms = timeout_ms,
                              .fields = {Name(name), Value(data, is_root ? size : 0)}});
    if (is_root) return;
    const std::string& sent = reply.fields.at(0);
    if (sent.size() != size) {
      throw CallError(DSLAUNCH_INVALID_ARGUMENT,
                      "rank " + std::to_string(root) + " broadcast " + std::to_string(sent.size()) +
                          " bytes, but this rank expected " + std::to_string(size));
    }
    sent.copy(static_cast<char*>(data), size);
  });
}

dslaunch_status dslaunch_broadcast_nccl_id(dslaunch_client* client, int32_t root, void* id,
                                           int64_t timeout_ms) {
  return dslaunch_broadcast(client, "NCCL unique ID", root, id, DSLAUNCH_NCCL_ID_SIZE, timeout_ms);
}

dslaunch_status dslaunch_report_progress(dslaunch_client* client, int64_t step,
                                         const dslaunch_metric* metrics, size_t metric_count) {
  return Guard([&] {
    if (metric_count > rank_frame::kMaxMetrics) {
      throw CallError(DSLAUNCH_INVALID_ARGUMENT, std::to_string(metric_count) +
                                                     " metrics; the limit is " +
                                                     std::to_string(rank_frame::kMaxMetrics));
    }
    if (metric_count > 0) Required(metrics, "metrics");
    Frame request{.code = static_cast<std::uint8_t>(Operation::kProgress), .number = step};
    for (const dslaunch_metric& metric : std::span(metrics, metric_count)) {
      request.fields.push_back(Name(metric.name));
      request.fields.emplace_back(reinterpret_cast<const char*>(&metric.value), sizeof(double));
    }
    Required(client, "the client").connections.Post(request);
  });
}
