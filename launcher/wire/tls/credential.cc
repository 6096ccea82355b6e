#include "launcher/wire/tls/credential.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <array>
#include <span>
#include <stdexcept>
#include <utility>

#include "launcher/base/text.h"

namespace dslaunch {
namespace {

constexpr std::string_view kHeader = "dslaunch-key ";
constexpr int kVersion = 1;
constexpr std::size_t kFingerprintBytes = 8;

using Key = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;
using Certificate = std::unique_ptr<X509, decltype(&X509_free)>;
using Bio = std::unique_ptr<BIO, decltype(&BIO_free)>;

void Require(bool succeeded) {
  if (succeeded) return;
  std::array<char, 256> reason{};
  ERR_error_string_n(ERR_get_error(), reason.data(), reason.size());
  throw std::runtime_error(fmt::format("cannot set up TLS: {}", reason.data()));
}

void Check(long result) { Require(result > 0); }

Certificate SelfSign(EVP_PKEY* key) {
  constexpr std::array<unsigned char, 9> kName = {"dslaunch"};
  Certificate certificate(X509_new(), X509_free);
  const std::unique_ptr<X509_NAME, decltype(&X509_NAME_free)> name(X509_NAME_new(), X509_NAME_free);
  X509* fields = certificate.get();
  Require(fields != nullptr && name);
  Check(X509_set_version(fields, X509_VERSION_3));
  Check(ASN1_INTEGER_set(X509_get_serialNumber(fields), 1));
  // Valid at any time that a node's clock might show.
  Check(ASN1_TIME_set_string_X509(X509_getm_notBefore(fields), "19700101000000Z"));
  Check(ASN1_TIME_set_string_X509(X509_getm_notAfter(fields), "99991231235959Z"));
  Check(X509_NAME_add_entry_by_txt(name.get(), "CN", MBSTRING_ASC, kName.data(), -1, -1, 0));
  Check(X509_set_subject_name(fields, name.get()));
  Check(X509_set_issuer_name(fields, name.get()));
  Check(X509_set_pubkey(fields, key));
  Check(X509_sign(fields, key, EVP_sha256()));
  return certificate;
}

// Replaces chain verification. The handshake itself proves that the peer holds the private key.
int AcceptOnlyOurKey(X509_STORE_CTX* store, void* own_certificate) {
  const auto* ours = static_cast<const X509*>(own_certificate);
  const X509* theirs = X509_STORE_CTX_get0_cert(store);
  const EVP_PKEY* key = X509_get0_pubkey(theirs);
  if (key != nullptr && EVP_PKEY_eq(key, X509_get0_pubkey(ours)) == 1) return 1;
  const bool is_dslaunch =
      X509_NAME_cmp(X509_get_subject_name(theirs), X509_get_subject_name(ours)) == 0;
  X509_STORE_CTX_set_error(store,
                           is_dslaunch ? X509_V_ERR_CERT_UNTRUSTED : X509_V_ERR_CERT_REJECTED);
  return 0;
}

bool IsP256(const EVP_PKEY* key) {
  std::array<char, 64> group{};
  return EVP_PKEY_get_group_name(key, group.data(), group.size(), nullptr) == 1 &&
         std::string_view(group.data()) == SN_X9_62_prime256v1;
}

bool HalvesMatch(EVP_PKEY* key) {
  const std::unique_ptr<EVP_PKEY_CTX, decltype(&EVP_PKEY_CTX_free)> context(
      EVP_PKEY_CTX_new(key, nullptr), EVP_PKEY_CTX_free);
  return context && EVP_PKEY_check(context.get()) == 1;
}

}  // namespace

Credential::Credential(std::shared_ptr<EVP_PKEY> key, Use use)
    : key_(std::move(key)),
      certificate_(SelfSign(key_.get())),
      context_(SSL_CTX_new(TLS_method()), SSL_CTX_free) {
  SSL_CTX* tls = context_.get();
  Require(tls != nullptr);
  Check(SSL_CTX_set_min_proto_version(tls, TLS1_3_VERSION));
  Check(SSL_CTX_use_certificate(tls, certificate_.get()));
  Check(SSL_CTX_use_PrivateKey(tls, key_.get()));
  Check(SSL_CTX_set_num_tickets(tls, 0));
  if (use == Use::kProofOnly) {
    Check(SSL_CTX_set1_groups_list(tls, "P-256"));
    Check(SSL_CTX_set_ciphersuites(tls, "TLS_AES_128_GCM_SHA256"));
  }
  SSL_CTX_set_mode(tls, SSL_MODE_NO_AUTO_CHAIN);
  SSL_CTX_set_session_cache_mode(tls, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_verify(tls, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  SSL_CTX_set_cert_verify_callback(tls, AcceptOnlyOurKey, certificate_.get());
}

SharedCredential Credential::Generate() {
  Key key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), EVP_PKEY_free);
  Require(key != nullptr);
  return SharedCredential(new Credential(std::move(key), Use::kSecrets));
}

SharedCredential Credential::Parse(std::string_view text, Use use) {
  text = Trim(text);
  const std::string_view first_line = text.substr(0, text.find('\n'));
  const auto version = first_line.starts_with(kHeader)
                           ? ParseNumber<int>(Trim(first_line.substr(kHeader.size())))
                           : std::nullopt;
  if (!version) {
    throw std::invalid_argument(fmt::format("it does not begin with \"{}{}\"", kHeader, kVersion));
  }
  if (*version != kVersion) {
    throw std::invalid_argument(fmt::format(
        "its format is version {}, and this dslaunch reads version {}", *version, kVersion));
  }

  const Bio input(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free);
  const auto no_passphrase = [](char*, int, int, void*) { return -1; };
  Key key(PEM_read_bio_PrivateKey(input.get(), nullptr, no_passphrase, nullptr), EVP_PKEY_free);
  const bool is_sound = key && IsP256(key.get()) && HalvesMatch(key.get());
  ERR_clear_error();
  if (!is_sound) throw std::invalid_argument("it is damaged or cut short");
  return SharedCredential(new Credential(std::move(key), use));
}

std::string Credential::Serialize() const {
  const Bio output(BIO_new(BIO_s_mem()), BIO_free);
  Require(output != nullptr);
  Check(PEM_write_bio_PrivateKey(output.get(), key_.get(), nullptr, nullptr, 0, nullptr, nullptr));
  char* pem = nullptr;
  const auto size = static_cast<std::size_t>(BIO_get_mem_data(output.get(), &pem));
  return fmt::format("{}{}\n{}", kHeader, kVersion, std::string_view(pem, size));
}

std::string Credential::Fingerprint() const {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  Check(X509_pubkey_digest(certificate_.get(), EVP_sha256(), digest.data(), nullptr));
  return fmt::format("{:02x}", fmt::join(std::span(digest).first(kFingerprintBytes), ""));
}

}  // namespace dslaunch
