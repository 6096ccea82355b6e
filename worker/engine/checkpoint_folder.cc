#include "worker/engine/checkpoint_folder.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <functional>
#include <random>
#include <ranges>

#include "worker/base/json_file.h"
#include "worker/base/system.h"
#include "worker/data/sha256.h"

namespace dslaunch::worker::checkpoint {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Manifest, steps, skipped, loss_scale, world_size, job, recipe,
                                   notes, files)

namespace {

namespace fs = std::filesystem;

constexpr int kVersion = 1;
constexpr const char* kManifestName = "manifest.json";
constexpr std::string_view kStepPrefix = "step-";
constexpr std::string_view kDraftPrefix = ".dslaunch-draft-";
constexpr std::size_t kMaxManifestSize = std::size_t{64} << 20;

std::string ChecksumOf(const nlohmann::json& content) {
  const std::string text = content.dump();
  return Sha256({reinterpret_cast<const std::uint8_t*>(text.data()), text.size()});
}

std::map<std::int64_t, fs::path, std::greater<>> NewestFirst(const fs::path& folder) {
  std::map<std::int64_t, fs::path, std::greater<>> found;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(kStepPrefix) || !entry.is_directory()) continue;
    std::int64_t step = 0;
    const char* end = name.data() + name.size();
    const auto parsed = std::from_chars(name.data() + kStepPrefix.size(), end, step);
    if (parsed.ec == std::errc() && parsed.ptr == end) found[step] = entry.path();
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    throw Failure(
        fmt::format("cannot look for checkpoints in {}: {}", folder.string(), error.message()));
  }
  return found;
}

fs::path NewDraftName(const fs::path& folder) {
  return folder / fmt::format("{}{:08x}", kDraftPrefix, std::random_device()());
}

/// By way of a draft's name, so that a crash leaves no half of a checkpoint under its own.
void Discard(const fs::path& checkpoint) {
  const fs::path doomed = NewDraftName(checkpoint.parent_path());
  fs::rename(checkpoint, doomed);
  std::error_code ignored;  // on NFS, a file that is still open keeps its folder for a while
  fs::remove_all(doomed, ignored);
}

bool HasOurManifest(const fs::path& checkpoint) {
  try {
    (void)ReadManifest(checkpoint);
    return true;
  } catch (const Failure&) {
    return false;
  }
}

}  // namespace

std::string Encode(const Manifest& manifest) {
  const nlohmann::json content = manifest;
  const nlohmann::json whole{
      {"schema", kVersion}, {"content", content}, {"sha256", ChecksumOf(content)}};
  return whole.dump(2) + '\n';
}

Manifest Decode(std::string_view text, const fs::path& checkpoint) {
  const nlohmann::json whole = ParseStrictJson(text);
  try {
    if (const auto version = whole.at("schema").get<std::int64_t>(); version > kVersion) {
      throw Failure(
          fmt::format("{} is in checkpoint format {}, and this release reads up to {}: "
                      "use a later one",
                      checkpoint.string(), version, kVersion));
    }
    if (whole.at("sha256") == ChecksumOf(whole.at("content"))) {
      auto manifest = whole.at("content").get<Manifest>();
      const auto leaves_folder = [](const auto& file) {
        return file.first.find('/') != std::string::npos;
      };
      if (manifest.world_size > 0 && manifest.skipped >= 0 && manifest.steps >= manifest.skipped &&
          std::ranges::none_of(manifest.files, leaves_folder)) {
        return manifest;
      }
    }
  } catch (const nlohmann::json::exception&) {
    throw Damaged(fmt::format("{} is malformed or cut short", kManifestName));
  }
  throw Damaged(fmt::format("{} has been changed", kManifestName));
}

Manifest ReadManifest(const fs::path& checkpoint) {
  if (!fs::exists(checkpoint / kManifestName))
    throw Damaged(fmt::format("{} is missing", kManifestName));
  const MappedFile file(checkpoint / kManifestName);
  const auto bytes = file.Bytes();
  if (bytes.size() > kMaxManifestSize)
    throw Damaged(fmt::format("{} is over 64 MiB", kManifestName));
  return Decode({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, checkpoint);
}

void Verify(const fs::path& checkpoint, const Manifest& manifest, int part, int parts) {
  for (int number = 0; const auto& [name, checksum] : manifest.files) {
    if (number++ % parts != part) continue;
    if (!fs::exists(checkpoint / name)) throw Damaged(name + " is missing");
    if (Sha256OfFile(checkpoint / name) != checksum) throw Damaged(name + " fails its checksum");
  }
}

std::vector<fs::path> Candidates(const fs::path& path) {
  if (fs::is_regular_file(path)) {
    throw UsageError(path.string() +
                     " is a file, but a checkpoint is a folder such as step-00001000");
  }
  if (fs::exists(path / kManifestName)) return {path};
  const auto found =
      NewestFirst(fs::is_directory(path / "checkpoints") ? path / "checkpoints" : path);
  const auto paths = found | std::views::values;
  return {paths.begin(), paths.end()};
}

std::string SharedFileName(int writer, int number) {
  return fmt::format("shared-{:05}-{:03}.safetensors", writer, number);
}

bool IsSharedFile(const std::string& name) { return name.starts_with("shared-"); }

std::string OwnFileName(int rank) { return fmt::format("rank-{:05}.safetensors", rank); }

fs::path BeginDraft(const fs::path& folder) {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    std::error_code ignored;
    if (entry.path().filename().string().starts_with(kDraftPrefix)) fs::remove_all(entry, ignored);
  }
  fs::path draft = NewDraftName(folder);
  MakeWritableFolder(draft);
  return draft;
}

fs::path Publish(const fs::path& draft, const Manifest& manifest, std::int64_t keep) {
  const fs::path folder = draft.parent_path();
  WriteAtomically(draft / kManifestName, Encode(manifest));
  File(draft, O_RDONLY | O_DIRECTORY).Sync();
  for (const auto& [name, checksum] : manifest.files) {
    if (!fs::exists(draft / name)) ThrowFileError("find the file that a rank wrote,", draft / name);
  }
  fs::path checkpoint = folder / fmt::format("{}{:08}", kStepPrefix, manifest.steps);
  // It was passed over as damaged, but something in it may still be of use.
  if (fs::exists(checkpoint)) {
    fs::rename(checkpoint,
               fmt::format("{}.damaged-{:08x}", checkpoint.string(), std::random_device()()));
  }
  fs::rename(draft, checkpoint);
  File(folder, O_RDONLY | O_DIRECTORY).Sync();

  for (const auto& [step, path] : NewestFirst(folder)) {
    if (step <= manifest.steps && HasOurManifest(path) && --keep < 0) Discard(path);
  }
  return checkpoint;
}

}  // namespace dslaunch::worker::checkpoint
