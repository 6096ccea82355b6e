#include "launcher/base/python_install.h"

#include <unistd.h>

#include <string>
#include <system_error>

#include "launcher/base/system.h"
#include "launcher/base/system_files.h"

namespace dslaunch {
namespace {

bool IsThere(const std::filesystem::path& path) { return ::access(path.c_str(), F_OK) == 0; }

/// PREFIX/lib/pythonX.Y. If several Pythons have our module, the last install wrote the program.
std::optional<std::filesystem::path> LibraryWithOurModule(const std::filesystem::path& prefix) {
  std::optional<std::filesystem::path> found;
  auto newest = std::filesystem::file_time_type::min();
  for (const char* lib : {"lib", "lib64"}) {
    for (const std::filesystem::path& library : ListFolder(prefix / lib)) {
      std::error_code error;
      // conda links python3.1 to python3.12.
      if (!library.filename().native().starts_with("python") || is_symlink(library, error))
        continue;
      for (const char* packages : {"site-packages", "dist-packages"}) {
        const auto installed = last_write_time(library / packages / "dslaunch/__init__.py", error);
        if (error || installed <= newest) continue;
        newest = installed;
        found = library;
      }
    }
  }
  return found;
}

}  // namespace

bool IsToolEnvironment(const std::filesystem::path& bin) {
  const std::filesystem::path prefix = bin.parent_path();
  // `uvx` and `uv run --with` keep theirs in uv's cache.
  const std::string shelf = prefix.parent_path().filename();
  return IsThere(prefix / "uv-receipt.toml") || IsThere(prefix / "pipx_metadata.json") ||
         (shelf.starts_with("archive-v") && IsThere(prefix / "../../CACHEDIR.TAG"));
}

std::optional<std::filesystem::path> PythonOfWheel(const std::filesystem::path& bin,
                                                   const Environment& environment) {
  const std::filesystem::path prefix = bin.parent_path();
  if (!IsThere(prefix / "libexec/dslaunch") || IsToolEnvironment(bin)) return std::nullopt;
  if (IsThere(prefix / "pyvenv.cfg")) return bin / "python";
  const auto library = LibraryWithOurModule(prefix);
  if (!library) return std::nullopt;
  // Python itself tells its prefix by this file.
  if (IsThere(*library / "os.py")) return bin / library->filename();
  // A prefix without a Python, as after `pip install --user`, serves every environment.
  if (Lookup(environment, "VIRTUAL_ENV") || Lookup(environment, "CONDA_PREFIX"))
    return std::nullopt;
  return FindOnPath(library->filename().native(), Lookup(environment, "PATH").value_or(""));
}

}  // namespace dslaunch
