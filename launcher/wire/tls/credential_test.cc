#include "launcher/wire/tls/credential.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <filesystem>
#include <fstream>

#include "launcher/base/errors.h"
#include "launcher/base/system.h"
#include "launcher/wire/tls/key_file.h"

namespace dslaunch {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Credential, FingerprintsTellKeysApart) {
  EXPECT_NE(Credential::Generate()->Fingerprint(), Credential::Generate()->Fingerprint());
}

TEST(Credential, NewerFormatIsNamed) {
  EXPECT_THAT([] { return Credential::Parse("dslaunch-key 2\n"); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("version 2")));
}

RC_GTEST_PROP(Credential, DamageNeverYieldsAnotherKey, (char replacement, bool cut)) {
  static const SharedCredential key = Credential::Generate();
  std::string text = key->Serialize();
  const auto place =
      *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<std::size_t>(0, text.size()));
  text[place] = replacement;
  if (cut) text.resize(place);
  SharedCredential parsed;
  try {
    parsed = Credential::Parse(text);
  } catch (const std::invalid_argument&) {
    return;
  }
  RC_ASSERT(parsed->Fingerprint() == key->Fingerprint());
}

class KeyFile : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder); }

  void ExpectRefusal(const std::string& words) const {
    EXPECT_THAT([&] { return LoadKeyFile(path); }, ThrowsMessage<UsageError>(HasSubstr(words)));
  }

  fs::path folder = fs::temp_directory_path() / ("dslaunch-test-" + RandomHex(12));
  fs::path path = folder / "key";
};

TEST_F(KeyFile, IsPrivateAndReplacedOnlyByForce) {
  ASSERT_EQ(RunKeygen(path, false), 0);
  const std::string first = LoadKeyFile(path)->Fingerprint();
  EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_read | fs::perms::owner_write);

  EXPECT_THAT([&] { return RunKeygen(path, false); },
              ThrowsMessage<UsageError>(HasSubstr("--force")));
  EXPECT_EQ(LoadKeyFile(path)->Fingerprint(), first);

  ASSERT_EQ(RunKeygen(path, true), 0);
  EXPECT_NE(LoadKeyFile(path)->Fingerprint(), first);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

TEST_F(KeyFile, SurvivesNotepadAndPowerShell) {
  ASSERT_EQ(RunKeygen(path, false), 0);
  const SharedCredential key = LoadKeyFile(path);
  std::string crlf;
  for (const char c : key->Serialize()) crlf += c == '\n' ? "\r\n" : std::string(1, c);
  std::string utf16 = "\xFF\xFE";
  for (const char c : crlf) utf16 += {c, '\0'};

  for (const std::string& saved : {"\xEF\xBB\xBF" + crlf, utf16}) {
    std::ofstream(path) << saved;
    EXPECT_EQ(LoadKeyFile(path)->Fingerprint(), key->Fingerprint());
  }
}

TEST_F(KeyFile, EachRefusalSaysWhy) {
  ExpectRefusal("dslaunch keygen --key-file " + path.string());
  ASSERT_EQ(RunKeygen(path, false), 0);
  std::ofstream(path) << "ssh-ed25519 AAAA\n";
  ExpectRefusal("does not begin with \"dslaunch-key 1\"");
  fs::resize_file(path, 1'000'000);
  ExpectRefusal("over 16 KiB");
  fs::permissions(path, fs::perms::group_read, fs::perm_options::add);
  ExpectRefusal("chmod 600");
  path = folder;
  ExpectRefusal("Is a directory");
}

TEST_F(KeyFile, DefaultFollowsXdg) {
  EXPECT_EQ(DefaultKeyFile({{"HOME", "/h"}}), "/h/.config/dslaunch/key");
  EXPECT_EQ(DefaultKeyFile({{"HOME", "/h"}, {"XDG_CONFIG_HOME", "/c"}}), "/c/dslaunch/key");
}

}  // namespace
}  // namespace dslaunch
