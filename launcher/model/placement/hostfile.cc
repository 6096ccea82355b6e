#include "launcher/model/placement/hostfile.h"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <span>
#include <unordered_map>

#include "launcher/base/errors.h"
#include "launcher/base/text.h"
#include "launcher/model/placement/host_words.h"
#include "launcher/model/placement/limits.h"
#include "launcher/model/placement/name_pattern.h"
#include "launcher/model/placement/source.h"
#include "launcher/model/placement/text_file.h"

// One grammar covers every dialect:
//   line = host ("," host)* (KEY "=" VALUE)*
//   host = [USER "@"] (PATTERN | IPV6 | "[" IPV6 "]") [":" SLOTS]

namespace dslaunch {
namespace {

enum class Key : std::uint8_t { kSlots, kMaxSlots, kPort, kUser, kMpiOnly };

struct NamedKey {
  std::string_view name;
  Key key;
};

constexpr auto kKeys = std::to_array<NamedKey>({
    {"slots", Key::kSlots},
    {"cpu", Key::kSlots},
    {"count", Key::kSlots},
    {"max_slots", Key::kMaxSlots},
    {"slots_max", Key::kMaxSlots},
    {"max_cpu", Key::kMaxSlots},
    {"cpu_max", Key::kMaxSlots},
    {"max_count", Key::kMaxSlots},
    {"count_max", Key::kMaxSlots},
    {"port", Key::kPort},
    {"user", Key::kUser},
    {"username", Key::kUser},
    {"user_name", Key::kUser},
    {"ifhn", Key::kMpiOnly},
    {"binding", Key::kMpiOnly},
});

/// The KEY=VALUE part of a line.
struct Settings {
  std::optional<std::uint32_t> slots;
  std::optional<std::uint32_t> max_slots;
  std::optional<std::uint16_t> port;
  std::optional<std::string_view> user;
};

bool IsDigits(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == kNowhere;
}

bool IsIpv6(std::string_view text) {
  const std::size_t percent = text.find('%');
  if (percent != kNowhere) {
    const std::string_view zone = text.substr(percent + 1);
    const auto is_plain = [](unsigned char c) {
      return std::isalnum(c) != 0 || c == '.' || c == '_' || c == '-';
    };
    if (zone.empty() || !std::ranges::all_of(zone, is_plain)) return false;
  }
  in6_addr address{};
  return text.size() <= kMaxNameBytes &&
         ::inet_pton(AF_INET6, std::string(text.substr(0, percent)).c_str(), &address) == 1;
}

/// "2", "3-4" or "10.0.0", which ssh would take for an address that nobody meant. "10-0-0-1" is a
/// name that clouds give.
bool IsStrayNumber(const std::string& name) {
  if (name.find_first_not_of("0123456789.-") != kNowhere) return false;
  if (name.find('.') == kNowhere) return std::ranges::count(name, '-') < 2;
  in_addr address{};
  return ::inet_pton(AF_INET, name.c_str(), &address) != 1;
}

/// No node runs so many ranks, short of a test, which can write slots=N.
bool LooksLikePort(std::uint32_t number) {
  return number == 22 || (number > 1024 && number <= UINT16_MAX);
}

class HostfileParser {
 public:
  explicit HostfileParser(const SourceText& source) : source_(source) {}

  void AddLine(std::span<const std::string_view> words) {
    if (words.front() == "=" || (words.size() > 1 && words[1] == "=")) {
      source_.Fail(words.front(), "a line must start with a host name, as in \"gpu-a slots=8\"");
    }
    const Settings settings = ParseSettings(words.subspan(1));
    for (std::string_view list = words.front();; list.remove_prefix(1)) {
      AddHosts(TakeListItem(list), settings);
      if (list.empty()) return;
    }
  }

  std::vector<Host> TakeHosts() { return std::move(hosts_); }

 private:
  struct FirstMention {
    std::size_t index;
    std::string_view at;
    bool is_final;  ///< It said slots=N, which a later line cannot add to.
  };

  std::uint32_t ParseSlots(std::string_view text) const {
    if (!IsDigits(text)) {
      source_.Fail(text, fmt::format("slots must be a whole number, got {}", Quoted(text)));
    }
    const auto slots = ParseNumber<std::uint32_t>(text);
    if (!slots || *slots > kMaxRanks) FailOnRanks(text);
    return *slots;
  }

  std::uint16_t ParsePort(std::string_view text) const {
    const auto port = ParseNumber<std::uint16_t>(text);
    if (!port || *port == 0) {
      source_.Fail(text, fmt::format("port must be from 1 to 65535, got {}", Quoted(text)));
    }
    return *port;
  }

  std::string_view ParseUser(std::string_view text) const {
    const auto is_allowed = [](char c) {
      return std::isalnum(static_cast<unsigned char>(c)) != 0 ||
             std::string_view("._-+@\\").find(c) != kNowhere;
    };
    if (text.empty() || text.size() > kMaxNameBytes || text.starts_with('-') ||
        !std::ranges::all_of(text, is_allowed)) {
      source_.Fail(text, fmt::format("{} is not a user name", Quoted(text)));
    }
    return text;
  }

  template <typename Value>
  void SetOnce(std::optional<Value>& setting, Value value, std::string_view key) const {
    if (setting) source_.Fail(key, fmt::format("{} is given twice on this line", key));
    setting = value;
  }

  Key ParseKey(std::span<const std::string_view> words) const {
    const std::string_view word = words.front();
    std::string name = LowerCase(word);
    std::ranges::replace(name, '-', '_');
    const auto* known = std::ranges::find(kKeys, name, &NamedKey::name);
    const bool has_equals = words.size() > 1 && words[1] == "=";
    if (known == kKeys.end()) {
      if (has_equals) {
        source_.Fail(word, fmt::format("unknown setting {}; there are slots, max_slots, port and "
                                       "user",
                                       Quoted(word)));
      }
      source_.Fail(word, fmt::format("expected slots=N, got {}; put one host on a line, and # "
                                     "before a comment",
                                     Quoted(word)));
    }
    if (!has_equals || words.size() < 3) {
      source_.Fail(word, fmt::format("{0} needs a value, as in {0}=VALUE", word));
    }
    return known->key;
  }

  Settings ParseSettings(std::span<const std::string_view> words) const {
    Settings settings;
    for (; !words.empty(); words = words.subspan(3)) {
      switch (ParseKey(words)) {
        case Key::kSlots:
          SetOnce(settings.slots, ParseSlots(words[2]), words[0]);
          break;
        case Key::kMaxSlots:
          SetOnce(settings.max_slots, ParseSlots(words[2]), words[0]);
          break;
        case Key::kPort:
          SetOnce(settings.port, ParsePort(words[2]), words[0]);
          break;
        case Key::kUser:
          SetOnce(settings.user, ParseUser(words[2]), words[0]);
          break;
        case Key::kMpiOnly:
          break;
      }
      if (settings.slots && settings.max_slots && *settings.slots > *settings.max_slots) {
        source_.Fail(words[2], fmt::format("slots={} is more than max_slots={}", *settings.slots,
                                           *settings.max_slots));
      }
    }
    return settings;
  }

  /// Removes and returns the ":N" of MPICH.
  std::optional<std::uint32_t> TakeColonSlots(std::string_view& text) const {
    const std::size_t colon = text.rfind(':');
    if (colon == kNowhere) return std::nullopt;
    const bool follows_bracket = colon > 0 && text[colon - 1] == ']';
    if (text.find(':') != colon && !follows_bracket) return std::nullopt;  // Part of an address.
    const std::uint32_t slots = ParseSlots(text.substr(colon + 1));
    text = text.substr(0, colon);
    return slots;
  }

  void AddHosts(std::string_view item, const Settings& settings) {
    if (item.starts_with('^')) source_.Fail(item, "use --exclude to leave a host out");

    Host host{.user = std::string(settings.user.value_or("")), .port = settings.port};
    std::string_view name = item;
    if (const std::size_t at = name.rfind('@'); at != kNowhere) {
      host.user = ParseUser(name.substr(0, at));
      if (settings.user && *settings.user != host.user) {
        source_.Fail(*settings.user, "this line names two different users");
      }
      name.remove_prefix(at + 1);
    }
    if (name.starts_with('+')) {
      source_.Fail(name, "relative hosts are not supported; name the host");
    }
    const std::optional<std::uint32_t> colon_slots = TakeColonSlots(name);
    if (colon_slots && settings.slots && colon_slots != settings.slots) {
      source_.Fail(std::string_view(name.end(), item.end()),
                   fmt::format("\":{0}\" and slots={1} are two slot counts; for an ssh port, "
                               "write port={0}",
                               *colon_slots, *settings.slots));
    }
    if (colon_slots && !settings.slots && LooksLikePort(*colon_slots)) {
      source_.Fail(std::string_view(name.end(), item.end()),
                   fmt::format("\":{0}\" could be a port or a count of ranks; write port={0} or "
                               "slots={0} after a space",
                               *colon_slots));
    }
    const auto own_slots = settings.slots ? settings.slots : settings.max_slots;
    host.slots = colon_slots ? colon_slots : own_slots;

    for (std::string& expanded : ExpandName(name, host.slots.value_or(1))) {
      CheckName(expanded, name);
      host.name = LowerCase(expanded) == "localhost" ? "localhost" : std::move(expanded);
      Add(host, item, own_slots.has_value());
    }
  }

  void CheckName(const std::string& name, std::string_view at) const {
    if (IsStrayNumber(name)) {
      source_.Fail(at, fmt::format("{} is neither a host name nor an address; give ranks as in "
                                   "\"gpu-a slots=2\", and several hosts as in gpu[1,2]",
                                   Quoted(name)));
    }
    if (LowerCase(name) == "slots") {
      source_.Fail(at, R"("slots" is not a host; write "gpu-a slots=8", and # before a heading)");
    }
  }

  std::vector<std::string> ExpandName(std::string_view name, std::uint32_t slots) {
    if (name.find(':') == kNowhere) {
      const NamePattern pattern(source_, name);
      CountRanks(name, pattern.Size(), slots);
      return pattern.Expand();
    }
    if (name.starts_with('[') && name.ends_with(']')) name = name.substr(1, name.size() - 2);
    if (!IsIpv6(name)) {
      source_.Fail(name, fmt::format("{} is neither HOST:SLOTS nor an IPv6 address", Quoted(name)));
    }
    CountRanks(name, 1, slots);
    return {std::string(name)};
  }

  void CountRanks(std::string_view at, std::uint64_t hosts, std::uint64_t slots) {
    // A host without slots counts as one, which bounds the work for any file.
    ranks_ += hosts * std::max<std::uint64_t>(slots, 1);
    if (ranks_ > kMaxRanks) FailOnRanks(at);
  }

  [[noreturn]] void FailOnRanks(std::string_view at) const {
    source_.Fail(at, fmt::format("this makes more than the limit of {} ranks", kMaxRanks));
  }

  void Add(const Host& host, std::string_view at, bool is_final) {
    // Ports and users tell containers behind one address apart.
    const auto [entry, is_new] = mentions_.try_emplace(
        fmt::format("{} {} {}", LowerCase(host.name), host.port.value_or(0), host.user),
        FirstMention{.index = hosts_.size(), .at = at, .is_final = is_final});
    if (is_new) {
      if (hosts_.size() == kMaxHosts) {
        source_.Fail(at, fmt::format("this makes more than the limit of {} hosts", kMaxHosts));
      }
      hosts_.push_back(host);
      return;
    }
    const FirstMention& first = entry->second;
    if (is_final || first.is_final) {
      source_.Fail(at, fmt::format("{} is already on line {}; give all of its slots there",
                                   host.name, source_.LineOf(first.at)));
    }
    std::optional<std::uint32_t>& slots = hosts_[first.index].slots;
    slots = slots.value_or(1) + host.slots.value_or(1);
  }

  SourceText source_;
  std::vector<Host> hosts_;
  std::unordered_map<std::string, FirstMention> mentions_;
  std::uint64_t ranks_ = 0;
};

}  // namespace

std::vector<Host> ParseHostfile(std::string_view bytes, std::string_view file_name) {
  const std::string text = DecodeText(bytes, file_name);
  const SourceText source = SourceText::File(file_name, text);
  HostWords words(source, text);
  HostfileParser parser(source);
  for (auto line = words.NextLine(); !line.empty(); line = words.NextLine()) parser.AddLine(line);

  std::vector<Host> hosts = parser.TakeHosts();
  if (hosts.empty()) {
    throw UsageError(
        fmt::format("{}: there are no hosts; add a line like \"gpu-a slots=8\"", file_name));
  }
  std::erase_if(hosts, [](const Host& host) { return host.slots == 0U; });
  if (hosts.empty()) throw UsageError(fmt::format("{}: every host has 0 slots", file_name));
  return hosts;
}

}  // namespace dslaunch
