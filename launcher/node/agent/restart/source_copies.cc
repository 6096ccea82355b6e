#include "launcher/node/agent/restart/source_copies.h"

#include <fstream>
#include <stdexcept>
#include <string>

#include "launcher/node/agent/restart/launched_program.h"

namespace dslaunch {

bool SourceCopies::AddNewTo(v1::RestartKit& kit, v1::LaunchedCode& code) {
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(folder_, error), end;
       !error && entry != end; entry.increment(error)) {
    const std::filesystem::path path = "/" / entry->path().lexically_relative(folder_);
    if (!entry->is_regular_file(error) || !known_.insert(path).second) continue;
    std::string text = ContentOf(entry->path());
    v1::LaunchedCode::File& file = *code.add_files();
    file.set_path(path.string());
    file.set_sha256(Sha256Of(entry->path()));
    sent_bytes_ += text.size();
    if (sent_bytes_ > kMostSentBytes) continue;
    v1::RestartKit::Source& source = *kit.add_sources();
    source.set_path(path.string());
    source.set_text(std::move(text));
  }
  return sent_bytes_ <= kMostSentBytes;
}

void SourceCopies::Receive(const v1::RestartKit& kit) {
  if (kit.has_program()) launched_at_us_ = kit.launched_at_unix_us();
  for (const v1::RestartKit::Source& source : kit.sources()) {
    const auto path = (std::filesystem::path("/") / source.path()).lexically_normal();
    const std::filesystem::path copy = folder_ / path.relative_path();
    if (!known_.insert(path).second || exists(copy)) continue;
    // In this order, so that no edit comes in between.
    const std::string own = ContentOf(path);
    StoreWhole(copy, HasChangedSince(path, launched_at_us_) ? source.text() : own);
  }
}

void StoreWhole(const std::filesystem::path& path, std::string_view content) {
  create_directories(path.parent_path());
  const std::filesystem::path draft = path.string() + ".draft";
  if (!(std::ofstream(draft, std::ios::binary) << content << std::flush)) {
    throw std::runtime_error("cannot write " + draft.string());
  }
  std::filesystem::rename(draft, path);
}

}  // namespace dslaunch
