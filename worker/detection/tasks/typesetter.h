#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace dslaunch::worker::detection {

/// The folder of the font that comes with the program, which has Latin, Greek, Cyrillic and Arabic.
[[nodiscard]] std::filesystem::path OwnFontFolder();

/// That folder, the user's and the system's.
[[nodiscard]] std::vector<std::filesystem::path> FontFolders();

/// At most `max_characters` from the start of any bytes, as one line of valid UTF-8.
[[nodiscard]] std::string PrintableStart(std::string_view bytes, int max_characters);

/// A line of text with a margin: how much of each pixel is inked, row by row from the top.
struct Lettering {
  int width = 0;
  int height = 0;
  std::vector<std::uint8_t> ink;

  bool operator==(const Lettering&) const = default;
};

/// Pango picks a font for each character and shapes the text, and FreeType draws it.
class Typesetter {
 public:
  explicit Typesetter(const std::vector<std::filesystem::path>& font_folders);
  Typesetter(const Typesetter&) = delete;
  Typesetter& operator=(const Typesetter&) = delete;
  ~Typesetter();

  /// `line` is valid UTF-8, and `size` is in pixels. Nothing, if no font has one of the characters.
  [[nodiscard]] std::optional<Lettering> Set(const std::string& line, int size);

 private:
  struct Layout;
  std::unique_ptr<Layout> layout_;  ///< Null if there is no font at all.
};

}  // namespace dslaunch::worker::detection
