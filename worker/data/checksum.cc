#include "worker/data/checksum.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <array>
#include <utility>

#include "worker/base/errors.h"
#include "worker/base/system.h"
#include "worker/base/text_encoding.h"
#include "worker/data/sha256.h"

namespace dslaunch::worker {
namespace {

std::string Md5OfFile(const std::filesystem::path& path) {
  const MappedFile file(path);
  std::array<unsigned char, 16> digest{};
  // "-fips": a system in FIPS mode has MD5 only for those who ask so.
  if (EVP_Q_digest(nullptr, "MD5", "-fips", file.Bytes().data(), file.Bytes().size(), digest.data(),
                   nullptr) != 1) {
    throw Failure("OpenSSL cannot compute MD5: check its configuration (OPENSSL_CONF)");
  }
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace

Checksum Checksum::Parse(std::string text, const std::string& flag) {
  text = LowerCase(std::move(text));
  if ((text.size() != 64 && text.size() != 32) ||
      text.find_first_not_of("0123456789abcdef") != std::string::npos) {
    throw UsageError(fmt::format(
        R"({} must be 64 hexadecimal digits (SHA-256) or 32 (MD5), got "{}")", flag, text));
  }
  const Kind kind = text.size() == 64 ? Kind::kSha256 : Kind::kMd5;
  return {kind, std::move(text)};
}

std::optional<std::string> Checksum::Mismatch(const std::filesystem::path& file) const {
  if (kind == Kind::kNone) return std::nullopt;
  const std::string actual = kind == Kind::kMd5 ? Md5OfFile(file) : Sha256OfFile(file);
  if (actual == hex) return std::nullopt;
  return fmt::format("{} {}, not {}", kind == Kind::kMd5 ? "MD5" : "SHA-256", actual, hex);
}

}  // namespace dslaunch::worker
