#include "launcher/coordinator/reach/node_session.h"

#include <fmt/ranges.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <random>
#include <ranges>
#include <span>
#include <utility>

#include "launcher/base/system.h"
#include "launcher/model/description/job_description.h"
#include "launcher/wire/tunnel/user_files.h"

namespace dslaunch {
namespace {

using namespace std::chrono_literals;

// How many sessions may be short of authentication at once. A stock sshd starts dropping them at
// 10 (MaxStartups), so the window widens only once the nodes prove to be reached directly.
constexpr std::size_t kNarrowWindow = 8;
constexpr std::size_t kWideWindow = 64;
// Dead nodes must not keep the rest waiting.
constexpr Duration kLongestTurn = 3s;

// In a row, while no other node gets in either.
constexpr int kMaxBusyTries = 8;
constexpr Duration kFirstRetry = 50ms;
constexpr Duration kSlowestRetry = 1s;
constexpr Duration kAttachTimeout = 20s;
constexpr Duration kExitPatience = 2s;
constexpr Duration kHangUpPatience = 1s;

struct Node {
  Node(boost::asio::io_context& io, NodeId node) : id(node), turn(io), timer(io) {}

  NodeId id;
  Host host;
  std::string socket_name;
  std::uint32_t retries = 0;
  std::unique_ptr<NodeSession> current;  ///< Carries the connection.
  std::unique_ptr<NodeSession> pending;  ///< Has not delivered one yet.
  std::uint32_t serial = 0;
  int failures = 0;  ///< Since it was last heard.
  int busy_tries = 0;
  std::size_t admissions_seen = 0;
  bool has_agent = false;
  bool may_attach = true;
  bool was_heard = false;
  bool is_queued = false;
  bool is_retried = false;
  bool is_over = false;  ///< Failed, abandoned or closing: no new session and no event.
  Timer turn;            ///< Runs while it holds a place in the window.
  Timer timer;           ///< The next retry, or the deadline of what is under way.
};

Duration RetryDelay(int earlier_failures) {
  if (earlier_failures == 0) return {};
  const Duration usual =
      std::min(kFirstRetry * (1 << std::min(earlier_failures, 8)), kSlowestRetry);
  // Nodes that were turned away together must not come back together.
  static std::minstd_rand random(std::random_device{}());
  return usual * std::uniform_int_distribution(50, 150)(random) / 100;
}

/// Other users can read the names of a node's sockets, and must not learn another node's from them.
/// A successor works out the same names.
std::string SocketNameOf(const Node& node, const std::string& job_secret) {
  const std::string secret = fmt::format("{} {} {}", job_secret, node.id, node.retries);
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  ::SHA256(reinterpret_cast<const unsigned char*>(secret.data()), secret.size(), digest.data());
  return fmt::format("dslaunch-{:02x}", fmt::join(std::span(digest).first(16), ""));
}

void Cut(std::unique_ptr<NodeSession>& session) {
  if (session) session->Cut();
  session.reset();
}

class Tunnels final : public Reach {
 public:
  Tunnels(const ReachContext& context, std::unique_ptr<SessionOpener> opener)
      : opener_(std::move(opener)),
        io_(context.io),
        is_parent_(context.is_parent),
        socket_secret_(context.socket_secret.empty() ? RandomHex(32) : context.socket_secret),
        staged_(context.staged
                    ? context.staged
                    : std::make_shared<const v1::Manifest>(ListStagedFiles(
                          context.job->staged_paths, context.job->setup.working_directory()))),
        dispatch_(*context.io),
        closed_(*context.io) {
    ticket_.set_job_id(context.job_id);
    ticket_.set_start_timeout_ms(context.job->timeouts.start.count());
    for (const NodeId id : context.nodes) {
      Node& node = Add(id);
      node.host = context.job->hosts.at(id);
      node.socket_name = SocketNameOf(node, socket_secret_);
      node.may_attach = context.attaches;
      node.has_agent = context.epoch > 1;
      node.serial = FirstTunnelSerial(context.epoch);
    }
  }

  ~Tunnels() override {
    if (!is_parent_) return;
    for (Node& node : std::views::values(nodes_)) CutOff(node);
  }

  void Start(Events events) override {
    events_ = std::move(events);
    for (Node& node : std::views::values(nodes_)) {
      if (!node.has_agent) Enqueue(node);
    }
  }

  void TakeOn(const v1::Charge& charge) override {
    Node& node = Add(charge.node());
    node.host = {.name = charge.host(), .user = charge.user()};
    if (charge.has_port()) node.host.port = static_cast<std::uint16_t>(charge.port());
    node.socket_name = charge.socket_name();
    node.serial = charge.serial();
    node.has_agent = node.was_heard = charge.has_agent();
    EnqueueEvenIfDismissed(node);  // It may be taken on only to be told of the end.
  }

  void Release(NodeId id) override { CutOff(nodes_.at(id)); }

  void OnHeard(NodeId id) override {
    Node& node = nodes_.at(id);
    node.was_heard = true;
    node.failures = 0;
    if (node.current) node.is_queued = false;
  }

  void Reconnect(NodeId id) override {
    Node& node = nodes_.at(id);
    if (node.has_agent && node.may_attach && !node.pending && !node.timer.IsRunning())
      Enqueue(node);
  }

  void Abandon(NodeId id) override {
    Node& node = nodes_.at(id);
    node.is_over = true;
    HangUp(node);
  }

  [[nodiscard]] bool CanRetry() const override { return true; }

  void Retry(NodeId id) override {
    Node& node = nodes_.at(id);
    Cut(node.pending);
    Cut(node.current);
    EndTurn(node);
    NoteRetry(id);
    node.failures = node.busy_tries = 0;
    node.has_agent = node.was_heard = false;
    node.is_retried = node.may_attach = true;
    Enqueue(node);
  }

  void NoteRetry(NodeId id) override {
    Node& node = nodes_.at(id);
    node.timer.Cancel();
    node.is_over = false;
    ++node.retries;
    node.socket_name = SocketNameOf(node, socket_secret_);  // The old agent may still hold its own.
  }

  void OnDismissal() override { is_dismissed_ = true; }

  [[nodiscard]] std::string DescribeWait(NodeId id) const override {
    const Node& node = nodes_.at(id);
    if (node.pending) return node.pending->DescribeWait();
    return node.current ? node.current->DescribeWait() : "its turn to connect has not come";
  }

  void Close(std::function<void()> done) override {
    on_closed_ = std::move(done);
    for (Node& node : std::views::values(nodes_)) {
      if (std::exchange(node.is_over, true)) continue;
      if (node.current && node.was_heard) {
        node.current->HangUpWhenUnused();
        node.timer.StartAfter(kExitPatience, [this, &node] { HangUp(node); });
        DropIdleAttempt(node);
      } else {
        HangUp(node);
      }
    }
    FinishClosing();
  }

 private:
  Node& Add(NodeId id) { return nodes_.try_emplace(id, *io_, id).first->second; }

  void CutOff(Node& node) {
    node.is_over = true;
    node.timer.Cancel();
    Cut(node.pending);
    Cut(node.current);
    EndTurn(node);
  }

  void Enqueue(Node& node) {
    if (!is_dismissed_) EnqueueEvenIfDismissed(node);
  }

  void EnqueueEvenIfDismissed(Node& node) {
    if (node.is_over || std::exchange(node.is_queued, true)) return;
    queue_.push_back(&node);
    dispatch_.StartAfter({}, [this] { Dispatch(); });
  }

  void Dispatch() {
    while (turns_taken_ < window_ && !queue_.empty()) {
      Node& node = *queue_.front();
      queue_.pop_front();
      if (std::exchange(node.is_queued, false) && !node.is_over) Open(node);
    }
  }

  void Open(Node& node) {
    SessionOrders orders{
        .node = node.id,
        .host = node.host,
        .ticket = ticket_,
        .staged = staged_,
        .is_retry = node.is_retried,
        .on_admitted = [this, &node](bool through_gateway) { OnAdmitted(node, through_gateway); },
        .on_connection = [this, &node](UniqueFd fd) { OnConnection(node, std::move(fd)); },
        .on_end =
            [this, &node, serial = ++node.serial](const SessionEnd& end) {
              OnEnd(node, node.pending && serial == node.serial ? node.pending : node.current, end);
            }};
    if (node.has_agent) {
      orders.ticket.mutable_attach()->set_socket_name(node.socket_name);
      orders.ticket.mutable_attach()->set_serial(node.serial);
      node.timer.StartAfter(kAttachTimeout, [this, &node] {
        OnEnd(node, node.pending, {.kind = SessionEnd::Kind::kBroken});
      });
    } else {
      orders.ticket.mutable_start()->set_node(node.id);
      orders.ticket.mutable_start()->set_serial(node.serial);
      orders.ticket.mutable_start()->set_socket_name(node.socket_name);
    }
    ++turns_taken_;
    node.turn.StartAfter(kLongestTurn, [this] { FreeTurn(); });
    try {
      node.pending = opener_->Open(std::move(orders));
    } catch (const std::exception& error) {
      OnEnd(node, node.pending, {.kind = SessionEnd::Kind::kBroken, .reason = error.what()});
    }
  }

  void FreeTurn() {
    --turns_taken_;
    dispatch_.StartAfter({}, [this] { Dispatch(); });
  }

  void EndTurn(Node& node) {
    if (!node.turn.IsRunning()) return;
    node.turn.Cancel();
    FreeTurn();
  }

  void OnAdmitted(Node& node, bool through_gateway) {
    ++admissions_;
    is_gated_ = is_gated_ || through_gateway;
    window_ = is_gated_ ? kNarrowWindow : std::min(window_ * 2, kWideWindow);
    EndTurn(node);
  }

  void OnConnection(Node& node, UniqueFd connection) const {
    if (node.is_over) return;
    Cut(node.current);
    node.current = std::move(node.pending);
    node.has_agent = true;
    node.timer.Cancel();
    events_.on_connection(std::move(connection));
  }

  void OnEnd(Node& node, std::unique_ptr<NodeSession>& session, const SessionEnd& end) {
    const bool was_pending = &session == &node.pending;
    Cut(session);
    if (was_pending) EndTurn(node);
    if (node.is_over) {
      FinishClosing();
      return;
    }
    const bool is_busy = end.kind == SessionEnd::Kind::kBusy;
    if (is_busy) {
      is_gated_ = true;
      window_ = kNarrowWindow;
      if (std::exchange(node.admissions_seen, admissions_) != admissions_) node.busy_tries = 0;
    }
    const bool may_retry = node.has_agent ? end.kind != SessionEnd::Kind::kFinal
                                          : is_busy && node.busy_tries < kMaxBusyTries;
    ++node.busy_tries;
    if (!may_retry) {
      Abandon(node.id);
      events_.on_failure(node.id, end.reason);
    } else if (was_pending && node.current) {
      node.timer.Cancel();  // It is only silent, and Reconnect will ask again.
    } else if (!node.pending) {
      node.timer.StartAfter(RetryDelay(node.failures++), [this, &node] { Enqueue(node); });
    }
  }

  void DropIdleAttempt(Node& node) {
    if (node.pending && !node.pending->HasSentTicket()) Cut(node.pending);
    EndTurn(node);
  }

  // Gives the agent a moment to hear that the launcher has left it.
  void HangUp(Node& node) {
    DropIdleAttempt(node);
    if (node.pending) node.pending->HangUp();
    if (node.current) node.current->HangUp();
    node.timer.StartAfter(kHangUpPatience, [this, &node] {
      Cut(node.pending);
      Cut(node.current);
      FinishClosing();
    });
  }

  void FinishClosing() {
    const auto is_open = [](const Node& node) { return node.pending || node.current; };
    if (!on_closed_ || std::ranges::any_of(std::views::values(nodes_), is_open)) return;
    opener_->Close();
    closed_.StartAfter({}, std::exchange(on_closed_, nullptr));
  }

  std::unique_ptr<SessionOpener> opener_;
  boost::asio::io_context* io_;
  bool is_parent_;
  std::string socket_secret_;
  std::shared_ptr<const v1::Manifest> staged_;
  v1::Ticket ticket_;
  Events events_;
  std::map<NodeId, Node> nodes_;
  std::deque<Node*> queue_;
  std::size_t window_ = kNarrowWindow;
  std::size_t turns_taken_ = 0;
  std::size_t admissions_ = 0;
  bool is_gated_ = false;
  bool is_dismissed_ = false;
  std::function<void()> on_closed_;
  Timer dispatch_;
  Timer closed_;
};

}  // namespace

std::unique_ptr<Reach> ReachByTunnels(const ReachContext& context,
                                      std::unique_ptr<SessionOpener> opener) {
  return std::make_unique<Tunnels>(context, std::move(opener));
}

}  // namespace dslaunch
