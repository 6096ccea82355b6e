#include "launcher/command/metrics/metrics_server.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <list>
#include <optional>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/timer.h"
#include "launcher/base/watched_fd.h"

namespace dslaunch {
namespace {

namespace http = boost::beast::http;
using boost::asio::ip::tcp;

constexpr std::size_t kMostScrapers = 32;
constexpr Duration kScrapePatience = std::chrono::seconds(15);
constexpr Duration kMeasureInterval = std::chrono::seconds(1);

struct Scraper {
  Scraper(boost::asio::io_context& io, UniqueFd fd) : socket(io, std::move(fd)), deadline(io) {}

  WatchedFd socket;
  Timer deadline;
  http::request_parser<http::empty_body> request;  ///< It refuses more than 8 KiB.
  std::string unparsed;
  bool awaits_metrics = false;
  std::string unsent;
};

}  // namespace

class MetricsServer::State : public std::enable_shared_from_this<State> {
 public:
  State(boost::asio::io_context& io, tcp::acceptor acceptor,
        std::function<void(const Respond&)> measure)
      : io_(&io),
        endpoint_(acceptor.local_endpoint()),
        listener_(io, UniqueFd(acceptor.release())),
        measure_(std::move(measure)),
        retry_(io) {
    ::fcntl(listener_.Get(), F_SETFD, FD_CLOEXEC);
    Accept();
  }

  [[nodiscard]] const tcp::endpoint& Endpoint() const { return endpoint_; }

 private:
  using Place = std::list<Scraper>::iterator;

  void Accept() {
    listener_.WhenReadable([this] {
      UniqueFd socket(::accept4(listener_.Get(), nullptr, nullptr, SOCK_CLOEXEC));
      if (!socket) {
        retry_.StartAfter(Duration(100), [this] { Accept(); });
        return;
      }
      if (scrapers_.size() == kMostScrapers) scrapers_.pop_front();
      const auto scraper = scrapers_.emplace(scrapers_.end(), *io_, std::move(socket));
      scraper->deadline.StartAfter(kScrapePatience, [this, scraper] { scrapers_.erase(scraper); });
      Read(scraper);
      Accept();
    });
  }

  void Read(Place scraper) {
    ReadBuffer buffer;
    const auto bytes = ReadSome(scraper->socket.Get(), buffer);
    if (!bytes) {
      scrapers_.erase(scraper);
      return;
    }
    scraper->unparsed += *bytes;
    boost::system::error_code error;
    scraper->unparsed.erase(0, scraper->request.put(boost::asio::buffer(scraper->unparsed), error));
    if (scraper->request.is_header_done()) {
      Route(scraper);
    } else if (error && error != http::error::need_more) {
      Reply(scraper, "400 Bad Request", "");
    } else {
      scraper->socket.WhenReadable([this, scraper] { Read(scraper); });
    }
  }

  void Route(Place scraper) {
    const std::string_view target = scraper->request.get().target();
    if (scraper->request.get().method() != http::verb::get) {
      Reply(scraper, "405 Method Not Allowed", "");
    } else if (target.substr(0, target.find('?')) != "/metrics") {
      Reply(scraper, "404 Not Found", "The metrics are at /metrics.\n");
    } else if (measured_at_ && Clock::now() < *measured_at_ + kMeasureInterval) {
      Reply(scraper, "200 OK", metrics_);
    } else {
      scraper->awaits_metrics = true;
      if (std::exchange(is_measuring_, true)) return;
      measure_([weak = weak_from_this()](std::string text) {
        if (const auto state = weak.lock()) state->OnMeasured(std::move(text));
      });
    }
  }

  void OnMeasured(std::string text) {
    metrics_ = std::move(text);
    measured_at_ = Clock::now();
    is_measuring_ = false;
    for (auto next = scrapers_.begin(); next != scrapers_.end();) {
      const auto scraper = next++;
      if (std::exchange(scraper->awaits_metrics, false)) Reply(scraper, "200 OK", metrics_);
    }
  }

  void Reply(Place scraper, std::string_view status, const std::string& body) {
    scraper->unsent = fmt::format(
        "HTTP/1.1 {}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
        "Content-Length: {}\r\nConnection: close\r\n\r\n{}",
        status, body.size(), body);
    Write(scraper);
  }

  void Write(Place scraper) {
    std::string& unsent = scraper->unsent;
    const ssize_t sent = ::send(scraper->socket.Get(), unsent.data(), unsent.size(), MSG_NOSIGNAL);
    if (sent > 0) unsent.erase(0, static_cast<std::size_t>(sent));
    if (unsent.empty() || (sent < 0 && errno != EAGAIN)) {
      scrapers_.erase(scraper);
    } else {
      scraper->socket.WhenWritable([this, scraper] { Write(scraper); });
    }
  }

  boost::asio::io_context* io_;
  tcp::endpoint endpoint_;
  WatchedFd listener_;
  std::function<void(const Respond&)> measure_;
  Timer retry_;
  std::list<Scraper> scrapers_;
  bool is_measuring_ = false;
  std::optional<Clock::time_point> measured_at_;
  std::string metrics_;
};

MetricsServer::MetricsServer(boost::asio::io_context& io, const MetricsAddress& address,
                             std::function<void(const Respond&)> measure) {
  try {
    const auto found = tcp::resolver(io).resolve(address.host, std::to_string(address.port),
                                                 tcp::resolver::numeric_service);
    state_ = std::make_shared<State>(io, tcp::acceptor(io, found.begin()->endpoint()),
                                     std::move(measure));
  } catch (const boost::system::system_error& error) {
    throw UsageError(fmt::format(
        "--metrics: cannot listen on {} port {}: {}; choose another, or port 0 for a free one",
        address.host, address.port, error.code().message()));
  }
}

MetricsServer::~MetricsServer() = default;

std::string MetricsServer::Url() const {
  const tcp::endpoint& endpoint = state_->Endpoint();
  const std::string host = endpoint.address().to_string();
  return fmt::format("http://{}:{}/metrics", endpoint.address().is_v6() ? '[' + host + ']' : host,
                     endpoint.port());
}

}  // namespace dslaunch
