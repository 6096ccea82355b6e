// The input is read as a checkpoint's manifest, and as the content of one whose checksum is right:
// no mutation would get past that.

#include "tests/fuzz/worker/scratch.h"
#include "worker/base/json_file.h"
#include "worker/base/text_encoding.h"
#include "worker/data/sha256.h"
#include "worker/engine/checkpoint_folder.h"

namespace dslaunch::fuzz {
namespace {

namespace checkpoint = worker::checkpoint;

void CheckManifest(std::string_view text) {
  static const std::filesystem::path folder =
      WriteScratch(checkpoint::OwnFileName(0), "").parent_path();
  try {
    const checkpoint::Manifest manifest = checkpoint::Decode(text, folder);
    Require(manifest.world_size > 0 && manifest.skipped >= 0 && manifest.skipped <= manifest.steps,
            "a manifest's counts make sense");
    Require(!manifest.loss_scale || manifest.loss_scale->value > 0, "a loss scale is positive");
    for (const auto& [name, checksum] : manifest.files) {
      Require((folder / name.c_str()).lexically_normal().parent_path() == folder,
              "a manifest's files are in its folder");
    }
    const std::string encoded = Encode(manifest);
    Require(Encode(checkpoint::Decode(encoded, folder)) == encoded, "it survives a round trip");
    Verify(folder, manifest, 0, 1);
  } catch (const checkpoint::Damaged&) {
    return;
  } catch (const worker::Failure& failure) {
    // Anything else would keep a run from going back to an older checkpoint.
    Require(std::string_view(failure.what()).ends_with("use a later one"),
            "a manifest is damaged, or from a later release");
  }
}

void FuzzManifest(std::string_view input) {
  CheckManifest(input);
  const nlohmann::json content = worker::ParseStrictJson(input);
  if (content.is_discarded()) return;
  const std::string text = content.dump();
  const std::string checksum = worker::Sha256(worker::AsBytes(text));
  CheckManifest(R"({"schema":1,"sha256":")" + checksum + R"(","content":)" + text + '}');
}

const bool kManifest = Register("manifest", FuzzManifest);

}  // namespace
}  // namespace dslaunch::fuzz
