# Finds what draws text: the target lettering_libraries, and a font, which it copies to where
# worker_detection looks. Pango has no CMake package, and the toolchain has no pkg-config.

find_package(Fontconfig REQUIRED)
find_package(Freetype REQUIRED)
add_library(lettering_libraries INTERFACE IMPORTED)
target_link_libraries(lettering_libraries INTERFACE Fontconfig::Fontconfig Freetype::Freetype)

foreach(name pangoft2-1.0 pango-1.0 gobject-2.0 glib-2.0)
  # conda-forge has GLib under its versioned names only.
  find_library(${name}_LIBRARY NAMES ${name} lib${name}.so.0 NAMES_PER_DIR REQUIRED)
  target_link_libraries(lettering_libraries INTERFACE ${${name}_LIBRARY})
endforeach()

# glibconfig.h lies beside the library.
cmake_path(GET glib-2.0_LIBRARY PARENT_PATH glib_folder)
foreach(header pango/pangoft2.h hb.h glib.h glibconfig.h)
  string(MAKE_C_IDENTIFIER ${header}_FOLDER folder)
  find_path(${folder} ${header} HINTS ${glib_folder}
    PATH_SUFFIXES pango-1.0 harfbuzz glib-2.0 glib-2.0/include REQUIRED)
  target_include_directories(lettering_libraries INTERFACE ${${folder}})
endforeach()

find_file(DSLAUNCH_FONT DejaVuSans.ttf PATHS ${CMAKE_PREFIX_PATH} /usr/share
  PATH_SUFFIXES fonts fonts/truetype/dejavu fonts/dejavu-sans-fonts fonts/TTF REQUIRED
  DOC "The font that comes with worker_detection")
configure_file(${DSLAUNCH_FONT} ${PROJECT_BINARY_DIR}/lib/dslaunch/fonts/DejaVuSans.ttf COPYONLY)
