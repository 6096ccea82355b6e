#include "launcher/node/inspect/elf_file.h"

#include <cxxabi.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <utility>

#include "launcher/base/system_files.h"

namespace dslaunch {
namespace {

constexpr std::uint64_t kLargestTable = 128U << 20U;
constexpr std::size_t kLongestSymbol = 4096;

std::string Demangle(const char* symbol) {
  if (!std::string_view(symbol).starts_with("_Z")) return symbol;
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : symbol;
}

}  // namespace

template <typename Record>
std::vector<Record> ElfFile::ReadTable(std::uint64_t offset, std::uint64_t count) const {
  if (count > kLargestTable / sizeof(Record)) return {};
  std::vector<Record> records(count);
  const std::size_t size = count * sizeof(Record);
  const ssize_t got = ::pread(file_.Get(), records.data(), size, static_cast<off_t>(offset));
  if (std::cmp_not_equal(got, size)) return {};
  return records;
}

// The process may be in a container, with files of its own.
ElfFile::ElfFile(pid_t pid, const std::string& path, const std::vector<Mapping>& mappings)
    : file_(::open(fmt::format("/proc/{}/root{}", pid, path).c_str(), O_RDONLY | O_CLOEXEC)) {
  const auto headers = ReadTable<Elf64_Ehdr>(0, 1);
  if (headers.empty()) return;
  const Elf64_Ehdr& header = headers.front();
  if (std::memcmp(&header, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64) return;

  const auto segments = ReadTable<Elf64_Phdr>(header.e_phoff, header.e_phnum);
  const auto first = std::ranges::find(segments, Elf64_Word{PT_LOAD}, &Elf64_Phdr::p_type);
  const auto lowest = std::ranges::find(mappings, path, &Mapping::path);
  if (first == segments.end() || lowest == mappings.end()) return;
  bias_ = (lowest->start - lowest->offset) - (first->p_vaddr - first->p_offset);

  const auto sections = ReadTable<Elf64_Shdr>(header.e_shoff, header.e_shnum);
  auto table = std::ranges::find(sections, Elf64_Word{SHT_SYMTAB}, &Elf64_Shdr::sh_type);
  if (table == sections.end()) {
    table = std::ranges::find(sections, Elf64_Word{SHT_DYNSYM}, &Elf64_Shdr::sh_type);
  }
  if (table == sections.end() || table->sh_link >= sections.size()) return;
  names_ = sections[table->sh_link];
  symbols_ = ReadTable<Elf64_Sym>(table->sh_offset, table->sh_size / sizeof(Elf64_Sym));
  std::erase_if(symbols_, [](const Elf64_Sym& symbol) { return symbol.st_shndx == SHN_UNDEF; });
}

std::optional<std::uint64_t> ElfFile::AddressOf(std::string_view name) const {
  const std::string names =
      ReadAt(file_.Get(), names_.sh_offset, std::min(names_.sh_size, kLargestTable));
  for (const Elf64_Sym& symbol : symbols_) {
    if (symbol.st_name < names.size() && name == &names[symbol.st_name]) {
      return bias_ + symbol.st_value;
    }
  }
  return std::nullopt;
}

std::string ElfFile::FunctionAt(std::uint64_t address) const {
  const auto symbol = std::ranges::find_if(symbols_, [&](const Elf64_Sym& candidate) {
    return ELF64_ST_TYPE(candidate.st_info) == STT_FUNC &&
           address - bias_ - candidate.st_value < candidate.st_size;
  });
  if (symbol == symbols_.end()) return "";
  return Demangle(ReadAt(file_.Get(), names_.sh_offset + symbol->st_name, kLongestSymbol).c_str());
}

}  // namespace dslaunch
