#include "worker/data/cifar10_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <system_error>

#include "worker/base/errors.h"
#include "worker/base/system.h"
#include "worker/base/text_encoding.h"
#include "worker/data/archive_reader.h"
#include "worker/data/sha256.h"

namespace dslaunch::worker::cifar10 {
namespace {

namespace fs = std::filesystem;

struct BatchFile {
  std::string_view name;
  std::string_view sha256;
};

constexpr std::array<BatchFile, 6> kBatchFiles{{
    {"data_batch_1.bin", "cee916563c9f80d84e3cc88e17fdc0941787f1244f00a67874d45b261883ada5"},
    {"data_batch_2.bin", "a591ca11fa1708a91ee40f54b3da4784ccd871ecf2137de63f51ada8b3fa57ed"},
    {"data_batch_3.bin", "bbe8596564c0f86427f876058170b84dac6670ddf06d79402899d93ceea26f67"},
    {"data_batch_4.bin", "014e562d6e23c72197cc727519169a60359f5eccd8945ad5a09d710285ff4e48"},
    {"data_batch_5.bin", "755304fc0b379caeae8c14f0dac912fbc7d6cd469eb67a1029a08a39453a9add"},
    {"test_batch.bin", "8e2eb146ae340b09e24670f29cabc6326dba54da8789dab6768acf480273f65b"},
}};

/// The other forms that CIFAR-10 is published in, and the names that give them away.
struct OtherVersion {
  std::string_view description;
  std::array<std::string_view, 4> names;
};

constexpr std::array<OtherVersion, 2> kOtherVersions{{
    {"Python (pickle)",
     {"data_batch_1", "test_batch", "cifar-10-batches-py", "cifar-10-python.tar.gz"}},
    {"MATLAB",
     {"data_batch_1.mat", "test_batch.mat", "cifar-10-batches-mat", "cifar-10-matlab.tar.gz"}},
}};

std::string DescribeWrongVersion(const OtherVersion& version) {
  return fmt::format("is the {} version of CIFAR-10, but the binary version ({}) is needed",
                     version.description, kArchiveName);
}

/// Throws if `name`, which is `whole` or lies in it, belongs to another version.
void RefuseOtherVersion(const fs::path& whole, const fs::path& name) {
  for (const OtherVersion& version : kOtherVersions) {
    if (std::ranges::count(version.names, name.filename().string()) > 0) {
      throw Failure(fmt::format("{} {}", whole.string(), DescribeWrongVersion(version)));
    }
  }
}

bool IsBatchFile(const fs::path& path) {
  return std::ranges::count(kBatchFiles, path.filename().string(), &BatchFile::name) > 0;
}

bool Exists(const fs::path& path) {
  std::error_code unreadable;
  return fs::exists(path, unreadable);
}

void ExtractBatchFiles(const fs::path& archive, const fs::path& folder) {
  ArchiveReader reader(archive);
  while (const auto entry = reader.Next()) {
    const fs::path name = fs::path(*entry).filename();
    RefuseOtherVersion(archive, name);
    if (!IsBatchFile(name)) continue;
    reader.Extract(folder / name, kFileSize);
    if (const auto defect = FindDefect(MappedFile(folder / name).Bytes())) {
      throw Failure(fmt::format("{} in {} {}", *entry, archive.string(), *defect));
    }
  }
  for (const BatchFile& batch : kBatchFiles) {
    if (!Exists(folder / batch.name)) {
      throw Failure(fmt::format("{} holds no {}", archive.string(), batch.name));
    }
  }
}

}  // namespace

std::optional<std::string> FindDefect(std::span<const std::uint8_t> bytes) {
  const std::string_view text = AsText(bytes);
  const bool is_pickle = bytes.size() > 1 && bytes[0] == 0x80 && bytes[1] >= 2 && bytes[1] <= 5;
  if (is_pickle) return DescribeWrongVersion(kOtherVersions[0]);
  if (text.starts_with("version https://git-lfs")) {
    return "is only a Git LFS pointer: run git lfs pull";
  }
  for (std::size_t at = 0; at < std::min(bytes.size(), kFileSize); at += ImageSet::kRecordSize) {
    if (bytes[at] >= ImageSet::kClasses) {
      return fmt::format("is not a CIFAR-10 batch: image {} has label {}, and labels are 0 to 9",
                         (at / ImageSet::kRecordSize) + 1, bytes[at]);
    }
  }
  if (bytes.size() != kFileSize) {
    return fmt::format("is {}: it has {} bytes, and should have {}",
                       bytes.size() < kFileSize ? "truncated" : "too long", bytes.size(),
                       kFileSize);
  }
  if (std::ranges::all_of(bytes.last(ImageSet::kRecordSize), [](auto byte) { return byte == 0; })) {
    return "ends in zeros, as an unfinished copy does";
  }
  return std::nullopt;
}

std::optional<fs::path> FindFolder(const fs::path& path) {
  if (IsBatchFile(path) && Exists(path)) return fs::absolute(path).parent_path();
  // Desktop archive tools add the third layout's extra level.
  for (const fs::path& folder :
       {path, path / kFolderName, path / "cifar-10-binary" / kFolderName}) {
    const auto is_there = [&folder](const BatchFile& batch) { return Exists(folder / batch.name); };
    if (std::ranges::any_of(kBatchFiles, is_there)) return folder;
  }
  return std::nullopt;
}

std::optional<fs::path> FindArchive(const fs::path& path) {
  // Some browsers gunzip what they download.
  for (const fs::path& file : {path, path / kArchiveName, path / "cifar-10-binary.tar"}) {
    std::error_code unreadable;
    if (fs::is_regular_file(file, unreadable)) {
      RefuseOtherVersion(file, file);
      return file;
    }
  }
  return std::nullopt;
}

void ThrowNotFound(const fs::path& path) {
  std::error_code error;
  const fs::directory_iterator entries(path, error);
  if (error) throw Failure(fmt::format("cannot read {}: {}", path.string(), error.message()));
  for (const fs::directory_entry& entry : entries) RefuseOtherVersion(path, entry.path());
  throw Failure(fmt::format("{} holds no CIFAR-10: looked for {}, {}/ and {}", path.string(),
                            kBatchFiles[0].name, kFolderName, kArchiveName));
}

void Unpack(const fs::path& archive, const fs::path& folder) {
  const fs::path partial = folder.string() + ".part";
  fs::remove_all(partial);
  MakeWritableFolder(partial);
  try {
    ExtractBatchFiles(archive, partial);
    if (::rename(partial.c_str(), folder.c_str()) != 0) ThrowFileError("create", folder);
  } catch (const Failure&) {
    fs::remove_all(partial);
    throw;
  }
}

DataSet Read(const fs::path& folder) {
  DataSet set{.class_names = {"plane", "car", "bird", "cat", "deer", "dog", "frog", "horse", "ship",
                              "truck"},
              .identity = "CIFAR-10"};
  for (const BatchFile& batch : kBatchFiles) {
    const fs::path path = folder / batch.name;
    const auto file = std::make_shared<MappedFile>(path);
    if (const auto defect = FindDefect(file->Bytes())) {
      throw Failure(fmt::format("{} {}", path.string(), *defect));
    }
    if (const std::string sum = Sha256(file->Bytes()); sum != batch.sha256) {
      set.altered_files.emplace_back(batch.name);
      set.identity += fmt::format(", altered {} ({:.12})", batch.name, sum);
    }
    (batch.name.starts_with("test") ? set.test : set.train).Append(file->Bytes(), file);
  }
  return set;
}

}  // namespace dslaunch::worker::cifar10
