#pragma once

#include <boost/pfr/core.hpp>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

// Copies plain structs to another process of the same version of this program, field by field, so
// that a field which is added later cannot be forgotten. It is no format for files.
namespace dslaunch {
namespace packing {

template <typename T>
concept Raw = std::is_arithmetic_v<T> || std::is_enum_v<T> ||
              requires(T value) { value.time_since_epoch(); } || requires { typename T::period; };
template <typename T>
concept Message = requires(T value) { value.SerializeAsString(); };
template <typename T>
concept Optional = std::is_same_v<T, std::optional<typename T::value_type>>;
template <typename T>
concept Pair = requires { typename T::first_type; };
template <typename T>
concept Container = requires(T value) { value.begin(); };

template <typename T>
struct Element {
  using Type = T;
};
template <typename Key, typename Value>
struct Element<std::pair<const Key, Value>> {
  using Type = std::pair<Key, Value>;
};

template <typename T>
void Put(std::string& bytes, const T& value) {
  if constexpr (Raw<T>) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    Put(bytes, value.size());
    bytes += value;
  } else if constexpr (std::is_same_v<T, std::filesystem::path>) {
    Put(bytes, value.native());
  } else if constexpr (Message<T>) {
    Put(bytes, value.SerializeAsString());
  } else if constexpr (Optional<T>) {
    Put(bytes, value.has_value());
    if (value) Put(bytes, *value);
  } else if constexpr (Pair<T>) {
    Put(bytes, value.first);
    Put(bytes, value.second);
  } else if constexpr (Container<T>) {
    Put(bytes, value.size());
    for (const typename T::value_type& element : value) Put(bytes, element);
  } else {
    Put(bytes, boost::pfr::tuple_size_v<T>);
    boost::pfr::for_each_field(value, [&](const auto& field) { Put(bytes, field); });
  }
}

inline void Expect(bool holds) {
  if (!holds) throw std::runtime_error("the job's journal is from another build of dslaunch");
}

inline std::string_view TakeBytes(std::string_view& bytes, std::size_t size) {
  Expect(size <= bytes.size());
  return std::exchange(bytes, bytes.substr(size)).substr(0, size);
}

inline std::size_t TakeSize(std::string_view& bytes) {
  std::size_t size = 0;
  std::memcpy(&size, TakeBytes(bytes, sizeof size).data(), sizeof size);
  return size;
}

template <typename T>
void Take(std::string_view& bytes, T& value) {
  if constexpr (std::is_same_v<T, bool>) {
    value = TakeBytes(bytes, 1).front() != 0;
  } else if constexpr (Raw<T>) {
    std::memcpy(static_cast<void*>(&value), TakeBytes(bytes, sizeof value).data(), sizeof value);
  } else if constexpr (std::is_same_v<T, std::string> || std::is_same_v<T, std::filesystem::path>) {
    value = TakeBytes(bytes, TakeSize(bytes));
  } else if constexpr (Message<T>) {
    Expect(value.ParseFromString(TakeBytes(bytes, TakeSize(bytes))));
  } else if constexpr (Optional<T>) {
    value.reset();
    if (TakeBytes(bytes, 1).front() != 0) Take(bytes, value.emplace());
  } else if constexpr (Pair<T>) {
    Take(bytes, value.first);
    Take(bytes, value.second);
  } else if constexpr (Container<T>) {
    value.clear();
    for (std::size_t left = TakeSize(bytes); left > 0; --left) {
      typename Element<typename T::value_type>::Type element{};
      Take(bytes, element);
      value.insert(value.end(), std::move(element));
    }
  } else {
    Expect(TakeSize(bytes) == boost::pfr::tuple_size_v<T>);
    boost::pfr::for_each_field(value, [&](auto& field) { Take(bytes, field); });
  }
}

}  // namespace packing

template <typename... Values>
[[nodiscard]] std::string Pack(const Values&... values) {
  std::string bytes;
  (packing::Put(bytes, values), ...);
  return bytes;
}

/// Throws std::runtime_error if the bytes are not of these types.
template <typename... Values>
void Unpack(std::string_view bytes, Values&... values) {
  (packing::Take(bytes, values), ...);
  packing::Expect(bytes.empty());
}

}  // namespace dslaunch
