#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include <openssl/types.h>

namespace dslaunch {

/// An ECDSA P-256 key that both ends of a connection hold. Each presents a certificate for it and
/// accepts that key alone, so neither host names nor clocks matter.
class Credential {
 public:
  /// What its connections carry. Ends that differ in this can still connect.
  enum class Use : std::uint8_t {
    kSecrets,    ///< OpenSSL's default key exchange, which resists quantum computers.
    kProofOnly,  ///< Nothing that must stay secret, so the cheapest key exchange will do.
  };

  [[nodiscard]] static std::shared_ptr<const Credential> Generate();

  /// The inverse of Serialize. Throws std::invalid_argument, whose text quotes nothing secret.
  [[nodiscard]] static std::shared_ptr<const Credential> Parse(std::string_view text,
                                                               Use use = Use::kSecrets);

  /// The secret, as a key file holds it: a version line, then PEM.
  [[nodiscard]] std::string Serialize() const;

  /// 16 hex digits that tell keys apart, and are safe to show.
  [[nodiscard]] std::string Fingerprint() const;

  /// For mutual TLS 1.3 in either role. A peer with another key fails verification with
  /// X509_V_ERR_CERT_UNTRUSTED if it is a dslaunch, and X509_V_ERR_CERT_REJECTED if not.
  [[nodiscard]] SSL_CTX* TlsContext() const { return context_.get(); }

 private:
  Credential(std::shared_ptr<EVP_PKEY> key, Use use);

  std::shared_ptr<EVP_PKEY> key_;
  std::shared_ptr<X509> certificate_;
  std::shared_ptr<SSL_CTX> context_;
};

/// Null means plaintext, with no authentication.
using SharedCredential = std::shared_ptr<const Credential>;

}  // namespace dslaunch
