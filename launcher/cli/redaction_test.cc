#include "launcher/cli/redaction.h"

#include <gmock/gmock.h>

namespace dslaunch {
namespace {

using testing::ElementsAre;

TEST(IsSecretName, TellsCredentialsFromTheWordsOfLanguageModels) {
  for (const char* name : {"HF_TOKEN", "WANDB_API_KEY", "AWS_SECRET_ACCESS_KEY", "--hub_token",
                           "--api-key", "db.password", "AZUREML_BLOB_ACCOUNT_KEY", "apiKey"}) {
    EXPECT_TRUE(IsSecretName(name)) << name;
  }
  for (const char* name : {"TOKENIZERS_PARALLELISM", "--tokenizer", "--max_tokens", "--key-file",
                           "PATH", "NCCL_IB_PKEY", "--bypass", "HF_TOKEN_PATH"}) {
    EXPECT_FALSE(IsSecretName(name)) << name;
  }
}

TEST(RedactText, HidesOnlyTheSecretPart) {
  EXPECT_EQ(RedactText("https://ann:p@ss@host/a@b"), "https://<redacted>@host/a@b");
  EXPECT_EQ(RedactText("s3://b/o?x=1&sig=abc&y=2"), "s3://b/o?x=1&sig=<redacted>&y=2");
  EXPECT_EQ(RedactText(R"({"lr": 1, "token": "a\"b", "n": 2})"),
            R"({"lr": 1, "token": "<redacted>", "n": 2})");
  EXPECT_EQ(RedactText("use hf_" + std::string(34, 'a') + " here"), "use <redacted> here");
  EXPECT_EQ(RedactText("hf_checkpoints_of_the_last_run"), "hf_checkpoints_of_the_last_run");
}

TEST(RedactCommand, HidesAFlagsValueInBothForms) {
  const std::vector<std::string> words = {"train.py",         "--token",  "a",
                                          "--password=b,c",   "--lr",     "1",
                                          "--use-auth-token", "--epochs", "2"};
  EXPECT_THAT(RedactCommand(words),
              ElementsAre("train.py", "--token", "<redacted>", "--password=<redacted>", "--lr", "1",
                          "--use-auth-token", "--epochs", "2"));
}

TEST(RedactCommand, LooksInsideAShellCommand) {
  const std::vector<std::string> words = {"sh", "-c",
                                          "env HF_TOKEN=a python x.py --api-key b --lr 1"};
  EXPECT_EQ(RedactCommand(words)[2],
            "env HF_TOKEN=<redacted> python x.py --api-key <redacted> --lr 1");
}

}  // namespace
}  // namespace dslaunch
