#include "launcher/base/system_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>

#include "launcher/base/fd.h"
#include "launcher/base/text.h"

namespace dslaunch {

std::string ReadSystemFile(const std::filesystem::path& path) {
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return file ? std::string(Trim(ReadFromStart(file.Get()))) : "";
}

std::vector<std::filesystem::path> ListFolder(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> paths;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    paths.push_back(entry->path());
  }
  return paths;
}

std::string ReadFromStart(int fd) {
  std::string text;
  std::array<char, 4096> block{};
  while (true) {
    const ssize_t size = ::pread(fd, block.data(), block.size(), static_cast<off_t>(text.size()));
    if (size <= 0) return text;
    text.append(block.data(), static_cast<std::size_t>(size));
  }
}

std::string ReadAt(int fd, std::uint64_t offset, std::size_t size) {
  std::string bytes(size, '\0');
  const ssize_t got = ::pread(fd, bytes.data(), size, static_cast<off_t>(offset));
  bytes.resize(got > 0 ? static_cast<std::size_t>(got) : 0);
  return bytes;
}

}  // namespace dslaunch
