#include "worker/data/download.h"

#include <curl/curl.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <thread>

#include "worker/base/console.h"
#include "worker/base/errors.h"
#include "worker/base/system.h"

namespace dslaunch::worker {
namespace {

/// Bytes so far, and in all (0 if the server does not say).
using DownloadProgress = std::function<void(std::uint64_t done, std::uint64_t total)>;

constexpr int kMaxFruitlessTries = 3;
constexpr std::chrono::milliseconds kRetryPause{500};
constexpr long kSilenceLimitSeconds = 30;

/// The file of trusted authorities, if libcurl's own will not do. That one is fixed when libcurl is
/// built, and a packaged worker runs far from there.
std::optional<std::string> FindAuthorities() {
  // The curl command reads these; its library does not.
  for (const char* name : {"CURL_CA_BUNDLE", "SSL_CERT_FILE"}) {
    if (auto bundle = Variable(name)) return bundle;
  }
  const char* built_in = curl_version_info(CURLVERSION_NOW)->cainfo;
  if (built_in == nullptr || ::access(built_in, R_OK) == 0) return std::nullopt;
  constexpr const char* kDebian = "/etc/ssl/certs/ca-certificates.crt";
  for (const char* file : {kDebian, "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}) {
    if (::access(file, R_OK) == 0) return file;
  }
  return kDebian;  // The error then names what to install.
}

/// One request for the rest of a partial file.
class Transfer {
 public:
  Transfer(const Download& download, File& partial, const DownloadProgress& progress)
      : download_(download), partial_(partial), progress_(progress), size_(partial.Size()) {
    if (!curl_) throw Failure("cannot start libcurl");
    Set(CURLOPT_URL, download.url.c_str());
    Set(CURLOPT_PROTOCOLS_STR, "http,https,file");
    Set(CURLOPT_REDIR_PROTOCOLS_STR, "http,https");
    Set(CURLOPT_FOLLOWLOCATION, 1L);
    Set(CURLOPT_MAXREDIRS, 10L);
    Set(CURLOPT_FAILONERROR, 1L);
    Set(CURLOPT_NOSIGNAL, 1L);
    Set(CURLOPT_USERAGENT, "dslaunch");
    Set(CURLOPT_CONNECTTIMEOUT, kSilenceLimitSeconds);
    Set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    Set(CURLOPT_LOW_SPEED_TIME, kSilenceLimitSeconds);
    Set(CURLOPT_RESUME_FROM_LARGE, static_cast<curl_off_t>(size_));
    Set(CURLOPT_ERRORBUFFER, message_.data());
    Set(CURLOPT_WRITEFUNCTION, &Transfer::OnBytes);
    Set(CURLOPT_WRITEDATA, this);
    if (const auto bundle = FindAuthorities()) Set(CURLOPT_CAINFO, bundle->c_str());
  }

  enum class Outcome : std::uint8_t { kComplete, kCannotResume, kWorthRetrying, kHopeless };

  Outcome Run() {
    code_ = curl_easy_perform(curl_.get());
    if (exception_) std::rethrow_exception(exception_);
    long status = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &status);
    switch (code_) {
      case CURLE_OK:
        return Outcome::kComplete;
      case CURLE_RANGE_ERROR:
      case CURLE_BAD_DOWNLOAD_RESUME:
        return offset_ > 0 ? Outcome::kCannotResume : Outcome::kHopeless;
      case CURLE_HTTP_RETURNED_ERROR:
        if (status == 416 && offset_ > 0) return Outcome::kComplete;  // nothing was left to send
        return status >= 500 || status == 429 ? Outcome::kWorthRetrying : Outcome::kHopeless;
      case CURLE_PARTIAL_FILE:
      case CURLE_GOT_NOTHING:
      case CURLE_RECV_ERROR:
      case CURLE_SEND_ERROR:
      case CURLE_HTTP2_STREAM:
      case CURLE_OPERATION_TIMEDOUT:
        return Outcome::kWorthRetrying;
      default:
        return Outcome::kHopeless;
    }
  }

  [[nodiscard]] std::string Problem() const {
    return message_[0] != '\0' ? message_.data() : curl_easy_strerror(code_);
  }

 private:
  template <typename Value>
  void Set(CURLoption option, Value value) {
    const CURLcode code = curl_easy_setopt(curl_.get(), option, value);
    if (code != CURLE_OK) throw Failure(fmt::format("libcurl: {}", curl_easy_strerror(code)));
  }

  // An exception must not cross libcurl's C frames.
  static std::size_t OnBytes(const char* data, std::size_t /*one*/, std::size_t size, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    try {
      transfer.Append({data, size});
      return size;
    } catch (...) {
      transfer.exception_ = std::current_exception();
      return 0;
    }
  }

  void Append(std::string_view bytes) {
    curl_off_t length = -1;
    curl_easy_getinfo(curl_.get(), CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    const std::uint64_t total = length < 0 ? 0 : offset_ + static_cast<std::uint64_t>(length);
    const bool first = size_ == offset_;
    size_ += bytes.size();
    if (std::max(size_, total) > download_.max_size) {
      partial_.Truncate();
      throw Failure(fmt::format("{} is larger than {} bytes, so it is not the file wanted",
                                PrintableUrl(download_.url), download_.max_size));
    }
    if (first && total > 0) {
      RequireFreeSpace(std::filesystem::absolute(download_.target).parent_path(), total - offset_,
                       "downloading " + PrintableUrl(download_.url));
    }
    partial_.Write(bytes);
    progress_(size_, total);
  }

  const Download& download_;
  File& partial_;
  const DownloadProgress& progress_;
  std::uint64_t size_;
  std::uint64_t offset_ = size_;
  std::array<char, CURL_ERROR_SIZE> message_{};
  CURLcode code_ = CURLE_OK;
  std::exception_ptr exception_;
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl_{curl_easy_init(), curl_easy_cleanup};
};

void FetchRest(const Download& download, File& partial, const DownloadProgress& progress) {
  using enum Transfer::Outcome;
  std::uint64_t furthest = partial.Size();
  int fruitless = 0;
  while (true) {
    Transfer transfer(download, partial, progress);
    const Transfer::Outcome outcome = transfer.Run();
    if (outcome == kComplete) return;
    if (outcome == kCannotResume) {
      partial.Truncate();
      continue;
    }
    fruitless = partial.Size() > furthest ? 0 : fruitless + 1;
    furthest = std::max(furthest, partial.Size());
    if (outcome == kHopeless || fruitless == kMaxFruitlessTries) {
      throw Failure(fmt::format(
          "cannot download {}: {}{}", PrintableUrl(download.url), transfer.Problem(),
          partial.Size() > 0 ? fmt::format("; the next try resumes at byte {}", partial.Size())
                             : ""));
    }
    std::this_thread::sleep_for(kRetryPause * fruitless);
  }
}

void Fetch(const Download& download, const DownloadProgress& progress) {
  const std::filesystem::path path = download.target.string() + ".part";
  File partial(path, O_WRONLY | O_CREAT | O_APPEND);
  const bool resumed = partial.Size() > 0;
  FetchRest(download, partial, progress);
  auto mismatch = download.checksum.Mismatch(path);
  if (mismatch && resumed) {
    // The earlier bytes may be the bad ones: from another mirror, say.
    partial.Truncate();
    FetchRest(download, partial, progress);
    mismatch = download.checksum.Mismatch(path);
  }
  if (mismatch) {
    std::filesystem::remove(path);
    throw Failure(fmt::format("{} has the wrong checksum and was discarded: {}",
                              PrintableUrl(download.url), *mismatch));
  }
  partial.Sync();
  std::filesystem::rename(path, download.target);
}

void FetchWithProgress(const Download& download, bool draw_bar) {
  PrintLine(fmt::format("Downloading {} to {}", PrintableUrl(download.url),
                        download.target.parent_path().string()));
  ProgressBar bar(draw_bar);
  Throttle throttle;
  int fifths_shown = 0;
  Fetch(download, [&](std::uint64_t done, std::uint64_t total) {
    const double fraction = total > 0 ? static_cast<double>(done) / static_cast<double>(total) : 0;
    const std::string amount = FormatSize(done);
    if (draw_bar) {
      if (throttle.Due()) bar.Draw("download", fraction, amount);
    } else if (const auto fifths = static_cast<int>(fraction * 5); fifths > fifths_shown) {
      fifths_shown = fifths;
      PrintLine(FormatBar("download", fraction, amount));
    }
  });
}

}  // namespace

bool FetchUnlessThere(const Download& download, bool draw_bar, std::string_view source_flag) {
  if (std::filesystem::exists(download.target)) {
    if (const auto mismatch = download.checksum.Mismatch(download.target)) {
      throw Failure(fmt::format("{} has the wrong checksum: {}\nRemove it to download it again.",
                                download.target.string(), *mismatch));
    }
    return false;
  }
  try {
    FetchWithProgress(download, draw_bar);
  } catch (const Failure& failure) {
    throw Failure(
        fmt::format("{}\nTry again, or name another source with {}.", failure.what(), source_flag));
  }
  return true;
}

void RequireFreeSpace(const std::filesystem::path& folder, std::uint64_t bytes,
                      std::string_view purpose) {
  std::error_code error;
  const std::filesystem::space_info space = std::filesystem::space(folder, error);
  // Some network file systems report no size at all.
  if (error || space.capacity == 0 || space.available >= bytes) return;
  throw Failure(fmt::format("{} needs {}, but {} has {} free; make room, or choose another folder",
                            purpose, FormatSize(bytes), folder.string(),
                            FormatSize(space.available)));
}

std::string FormatSize(std::uint64_t bytes) {
  const double megabytes = static_cast<double>(bytes) / 1e6;
  return megabytes < 1000 ? fmt::format("{:.1f} MB", megabytes)
                          : fmt::format("{:.1f} GB", megabytes / 1000);
}

std::string PrintableUrl(const std::string& url) {
  std::string text = url.substr(0, url.find('?'));
  const std::size_t scheme_end = text.find("://");
  const std::size_t host = scheme_end == std::string::npos ? 0 : scheme_end + 3;
  const std::size_t at = text.rfind('@', text.find('/', host));
  if (at != std::string::npos && at >= host) text.erase(host, at + 1 - host);
  return text;
}

}  // namespace dslaunch::worker
