#include "launcher/wire/tunnel/own_build.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <link.h>
#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <map>
#include <memory>
#include <numeric>
#include <span>

#include "launcher/base/errors.h"
#include "launcher/base/fd.h"
#include "launcher/base/hwloc_library.h"
#include "launcher/base/system_files.h"
#include "launcher/wire/streams/grpc_streams.h"

namespace dslaunch {
namespace {

constexpr std::size_t kHashDigits = 32;
constexpr std::uint64_t kTarBlock = 512;
constexpr std::uint64_t kTarRecord = 20 * kTarBlock;

constexpr std::uint64_t RoundUp(std::uint64_t size, std::uint64_t unit) {
  return (size + unit - 1) / unit * unit;
}

// These belong with the node's own loader and kernel.
bool IsGlibc(std::string_view name) {
  constexpr std::array<std::string_view, 13> kPrefixes = {
      "ld-",    "ld64.",  "linux-",     "libc.",    "libm.",   "libmvec.", "libpthread.",
      "libdl.", "librt.", "libresolv.", "libutil.", "libanl.", "libnss_"};
  return std::ranges::any_of(kPrefixes, [&](auto prefix) { return name.starts_with(prefix); });
}

std::vector<dl_phdr_info> LoadedObjects() {
  std::vector<dl_phdr_info> objects;
  ::dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t /*size*/, void* found) {
        static_cast<std::vector<dl_phdr_info>*>(found)->push_back(*object);
        return 0;
      },
      &objects);
  return objects;
}

std::string FindBuildId(std::span<const unsigned char> notes, std::size_t alignment) {
  while (notes.size() >= sizeof(ElfW(Nhdr))) {
    ElfW(Nhdr) note{};
    std::memcpy(&note, notes.data(), sizeof note);
    const std::size_t start = RoundUp(sizeof note + note.n_namesz, alignment);
    if (note.n_type == NT_GNU_BUILD_ID) {
      return fmt::format("{:02x}", fmt::join(notes.subspan(start, note.n_descsz), ""));
    }
    notes = notes.subspan(std::min(notes.size(), RoundUp(start + note.n_descsz, alignment)));
  }
  return "";
}

UniqueFd OpenSource(const std::string& path) {
  UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) ThrowErrno("cannot read " + path);
  return file;
}

class Sha256 {
 public:
  Sha256() {
    if (!state_ || EVP_DigestInit(state_.get(), EVP_sha256()) != 1) {
      throw std::runtime_error("cannot set up SHA-256");
    }
  }

  void Add(std::string_view bytes) { EVP_DigestUpdate(state_.get(), bytes.data(), bytes.size()); }

  [[nodiscard]] std::string FinishInHex() {
    std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
    unsigned size = 0;
    EVP_DigestFinal(state_.get(), digest.data(), &size);
    return fmt::format("{:02x}", fmt::join(std::span(digest).first(size), ""));
  }

 private:
  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> state_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

// POSIX ustar, for an executable file.
std::string TarHeader(const std::string& folder, const std::string& name, std::uint64_t size) {
  std::string header(kTarBlock, '\0');
  const auto put = [&](std::size_t offset, std::string_view field) {
    header.replace(offset, field.size(), field);
  };
  put(0, name.substr(0, 100));
  put(100, "0000755");
  put(108, "0000000");  // Owner and group.
  put(116, "0000000");
  put(124, fmt::format("{:011o}", size));
  put(136, "00000000000");  // Time.
  put(148, "        0");    // The checksum as it is summed, and the type.
  put(257, "ustar");
  put(263, "00");
  put(345, folder);
  const unsigned sum = std::accumulate(header.begin(), header.end(), 0U,
                                       [](unsigned total, unsigned char c) { return total + c; });
  put(148, fmt::format("{:06o}{}", sum, '\0'));
  return header;
}

}  // namespace

std::string OwnBuildId() {
  const dl_phdr_info program = LoadedObjects().front();
  for (const ElfW(Phdr) & segment : std::span(program.dlpi_phdr, program.dlpi_phnum)) {
    if (segment.p_type != PT_NOTE) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers.
    const auto* notes = reinterpret_cast<const unsigned char*>(program.dlpi_addr + segment.p_vaddr);
    std::string id = FindBuildId({notes, segment.p_memsz}, segment.p_align == 8 ? 8 : 4);
    if (!id.empty()) return id;
  }
  throw std::runtime_error("this dslaunch has no build id; link it with --build-id");
}

std::vector<OwnFile> OpenOwnFiles(bool with_hwloc) {
  // The loader knows best what it needs. If we lack it, the node may have its own.
  LoadGrpc();
  if (with_hwloc) ::dlopen(kHwlocSoname, RTLD_LAZY | RTLD_LOCAL);
  std::map<std::string, std::string> libraries;
  for (const dl_phdr_info& object : LoadedObjects()) {
    const std::string name = std::filesystem::path(object.dlpi_name).filename();
    // A GPU driver's library must match the node's kernel module.
    const bool is_driver = name.starts_with("libnvidia-") || name.starts_with("libcuda.");
    if (!name.empty() && !IsGlibc(name) && !is_driver) libraries.emplace(name, object.dlpi_name);
  }
  std::vector<OwnFile> files;
  files.reserve(libraries.size() + 1);
  for (const auto& [name, path] : libraries) {
    files.push_back({.folder = "lib/dslaunch", .name = name, .content = OpenSource(path)});
  }
  files.push_back({.folder = "bin", .name = "dslaunch", .content = OpenSource("/proc/self/exe")});
  return files;
}

BuildArchive::BuildArchive(std::vector<OwnFile> files) {
  for (OwnFile& own : files) {
    Sha256 sha;
    std::uint64_t offset = 0;
    for (std::string block;
         !(block = ReadAt(own.content.Get(), offset, kUploadBlockBytes)).empty();) {
      sha.Add(block);
      offset += block.size();
    }
    checksums_ += fmt::format("{}  {}/{}\n", sha.FinishInHex(), own.folder, own.name);
    files_.push_back({.own = std::move(own), .size = offset});
  }
  Sha256 sha;
  sha.Add(checksums_);
  hash_ = sha.FinishInHex().substr(0, kHashDigits);
}

std::uint64_t BuildArchive::Size() const {
  std::uint64_t size = (3 * kTarBlock) + RoundUp(checksums_.size(), kTarBlock);
  for (const File& packed : files_) size += kTarBlock + RoundUp(packed.size, kTarBlock);
  return RoundUp(size, kTarRecord);
}

class BuildArchive::Sender {
 public:
  explicit Sender(const BuildArchive& archive) : archive_(&archive) {}

  std::string Next() {
    std::string block = left_ > 0 ? ReadOn() : StartNext();
    sent_ += block.size();
    return block;
  }

 private:
  std::string StartNext() {
    if (sent_ == 0) {
      std::string block = TarHeader(archive_->hash_, "SHA256SUMS", archive_->checksums_.size()) +
                          archive_->checksums_;
      block.resize(RoundUp(block.size(), kTarBlock));
      return block;
    }
    if (next_ == archive_->files_.size()) {
      std::string ending(archive_->Size() - sent_, '\0');
      return ending;
    }
    const File& packed = archive_->files_[next_++];
    left_ = packed.size;
    return TarHeader(archive_->hash_ + "/" + packed.own.folder, packed.own.name, packed.size);
  }

  std::string ReadOn() {
    const std::size_t wanted = std::min<std::uint64_t>(left_, kUploadBlockBytes);
    const File& packed = archive_->files_[next_ - 1];
    std::string block = ReadAt(packed.own.content.Get(), packed.size - left_, wanted);
    if (block.size() != wanted) {
      throw std::runtime_error(packed.own.name + " changed while it was being copied");
    }
    left_ -= wanted;
    block.resize(RoundUp(wanted, kTarBlock));
    return block;
  }

  const BuildArchive* archive_;
  std::size_t next_ = 0;
  std::uint64_t left_ = 0;
  std::uint64_t sent_ = 0;
};

Upload BuildArchive::StartUpload() const {
  return [sender = std::make_shared<Sender>(*this)] { return sender->Next(); };
}

}  // namespace dslaunch
