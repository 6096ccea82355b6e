#include "worker/detection/tasks/typesetter.h"

#include <fontconfig/fontconfig.h>
#include <pango/pangoft2.h>

#include <algorithm>
#include <cstddef>

#include "worker/base/errors.h"

namespace dslaunch::worker::detection {
namespace {

template <typename Object, auto kRelease>
using Owned = std::unique_ptr<Object, decltype([](Object* object) { kRelease(object); })>;

/// The system's settings may be for another version of fontconfig, and an unpacked archive has none
/// of its own. Pango's FreeType backend cannot draw coloured glyphs, nor scale bitmaps.
constexpr const char* kFontSettings = R"(<fontconfig>
  <cachedir prefix="xdg">fontconfig</cachedir>
  <selectfont><rejectfont>
    <pattern><patelt name="color"><bool>true</bool></patelt></pattern>
    <pattern><patelt name="outline"><bool>false</bool></patelt></pattern>
  </rejectfont></selectfont>
</fontconfig>)";

const FcChar8* AsFontconfigText(const char* text) { return reinterpret_cast<const FcChar8*>(text); }

/// Makes these the fonts that Pango sees. False if there are none.
bool UseFonts(const std::vector<std::filesystem::path>& folders) {
  const Owned<FcConfig, FcConfigDestroy> config(FcConfigCreate());
  if (!FcConfigParseAndLoadFromMemory(config.get(), AsFontconfigText(kFontSettings), FcTrue) ||
      !FcConfigSetCurrent(config.get())) {
    throw Failure("cannot start fontconfig");
  }
  for (const std::filesystem::path& folder : folders) {
    FcConfigAppFontAddDir(config.get(), AsFontconfigText(folder.c_str()));
  }
  const FcFontSet* fonts = FcConfigGetFonts(config.get(), FcSetApplication);
  return fonts != nullptr && fonts->nfont > 0;
}

}  // namespace

std::filesystem::path OwnFontFolder() {
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe");
  return program.parent_path().parent_path() / "lib/dslaunch/fonts";
}

std::vector<std::filesystem::path> FontFolders() {
  return {OwnFontFolder(), std::filesystem::path(g_get_user_data_dir()) / "fonts",
          std::filesystem::path(g_get_home_dir()) / ".fonts", "/usr/local/share/fonts",
          "/usr/share/fonts"};
}

std::string PrintableStart(std::string_view bytes, int max_characters) {
  constexpr std::size_t kMaxCharacterBytes = 4;
  std::string start(bytes.substr(0, static_cast<std::size_t>(max_characters) * kMaxCharacterBytes));
  std::ranges::replace_if(start, [](char byte) { return g_ascii_iscntrl(byte); }, ' ');
  const Owned<char, g_free> valid(g_utf8_make_valid(start.data(), std::ssize(start)));
  const auto length = std::min<glong>(g_utf8_strlen(valid.get(), -1), max_characters);
  return {valid.get(), g_utf8_offset_to_pointer(valid.get(), length)};
}

struct Typesetter::Layout {
  Owned<PangoFontMap, g_object_unref> fonts{pango_ft2_font_map_new()};
  Owned<PangoContext, g_object_unref> context{pango_font_map_create_context(fonts.get())};
  Owned<PangoLayout, g_object_unref> line{pango_layout_new(context.get())};
};

Typesetter::Typesetter(const std::vector<std::filesystem::path>& font_folders)
    : layout_(UseFonts(font_folders) ? std::make_unique<Layout>() : nullptr) {}

Typesetter::~Typesetter() = default;

std::optional<Lettering> Typesetter::Set(const std::string& line, int size) {
  if (!layout_) return std::nullopt;
  PangoLayout* layout = layout_->line.get();
  const Owned<PangoFontDescription, pango_font_description_free> font(
      pango_font_description_from_string("DejaVu Sans"));
  pango_font_description_set_absolute_size(font.get(), size * PANGO_SCALE);
  pango_layout_set_font_description(layout, font.get());
  pango_layout_set_auto_dir(layout, FALSE);
  pango_layout_set_single_paragraph_mode(layout, TRUE);
  pango_layout_set_text(layout, line.c_str(), -1);
  if (pango_layout_get_unknown_glyphs_count(layout) > 0) return std::nullopt;

  // Accents and swashes may reach out of the line's own box. A tower of accents is cut off.
  PangoRectangle inked;
  PangoRectangle box;
  pango_layout_get_pixel_extents(layout, &inked, &box);
  const int margin = size / 6;
  const int left = std::min(inked.x, box.x) - margin;
  const int top = std::clamp(inked.y, box.y - size, box.y);
  const int bottom = box.y + box.height;
  const int width = std::max(inked.x + inked.width, box.x + box.width) + margin - left;
  const int height = std::clamp(inked.y + inked.height, bottom, bottom + size) - top;

  Lettering lettering{width, height};
  lettering.ink.resize(static_cast<std::size_t>(std::int64_t{width} * height));
  FT_Bitmap bitmap{.rows = static_cast<unsigned>(height),
                   .width = static_cast<unsigned>(width),
                   .pitch = width,
                   .buffer = lettering.ink.data(),
                   .num_grays = 256,
                   .pixel_mode = FT_PIXEL_MODE_GRAY};
  pango_ft2_render_layout(&bitmap, layout, -left, -top);
  return lettering;
}

}  // namespace dslaunch::worker::detection
