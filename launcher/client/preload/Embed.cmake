# Writes OUTPUT, the source of a PreloadImage() that returns the bytes of LIBRARY.

# The toolchain's compiler adds its own folder to every RPATH.
file(COPY_FILE ${LIBRARY} ${OUTPUT}.so)
file(RPATH_REMOVE FILE ${OUTPUT}.so)
file(READ ${OUTPUT}.so digits HEX)
string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${digits}")
file(WRITE ${OUTPUT} "#include \"launcher/client/preload/preload.h\"
std::string_view dslaunch::PreloadImage() {
  using namespace std::string_view_literals;
  return \"${escaped}\"sv;
}
")
