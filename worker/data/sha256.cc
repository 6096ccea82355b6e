#include "worker/data/sha256.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include <array>

#include "worker/base/errors.h"
#include "worker/base/system.h"

namespace dslaunch::worker {

std::string Sha256(std::span<const std::uint8_t> bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  if (EVP_Digest(bytes.data(), bytes.size(), digest.data(), nullptr, EVP_sha256(), nullptr) != 1) {
    throw Failure("OpenSSL cannot compute SHA-256: check its configuration (OPENSSL_CONF)");
  }
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

std::string Sha256OfFile(const std::filesystem::path& path) {
  return Sha256(MappedFile(path).Bytes());
}

}  // namespace dslaunch::worker
