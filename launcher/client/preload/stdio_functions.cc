// Stands in front of the functions that can print a whole line, to divert it during a flood. All
// else goes on to libc unchanged.

// Its headers would otherwise define some of these functions inline.
#include <features.h>
#undef __USE_EXTERN_INLINES

#include <array>
#include <cstdarg>
#include <cstdio>
#include <string_view>

#include "launcher/client/preload/flood.h"
#include "launcher/client/preload/libc.h"

namespace dslaunch::preload {
namespace {

constexpr std::size_t kLongestFormattedLine = 1024;

/// Whether `divert` was called and took the text, of which `tail` gives the end.
template <typename Tail, typename Attempt>
bool TryInFlood(FILE* stream, const Tail& tail, const Attempt& divert) {
  if (stream != stdout && stream != stderr) return false;
  // stderr may lead into the same pipe.
  if (stream == stderr || !std::string_view(tail).ends_with('\n')) {
    EndFlood();
    return false;
  }
  ::flockfile(stream);
  const bool is_taken = IsFlooding() && divert();
  ::funlockfile(stream);
  return is_taken;
}

template <typename Text>
bool DivertText(FILE* stream, const Text& text) {
  return TryInFlood(stream, text, [&] { return Divert(text); });
}

bool DivertItems(FILE* stream, const void* items, std::size_t size, std::size_t count) {
  return DivertText(stream, std::string_view(static_cast<const char*>(items), size * count));
}

/// The number of bytes, or 0 if libc has to print them.
int DivertFormatted(FILE* stream, const char* format, va_list arguments) {
  int size = 0;
  const auto divert = [&] {
    std::array<char, kLongestFormattedLine> line;
    va_list copy;
    va_copy(copy, arguments);
    size = std::vsnprintf(line.data(), line.size(), format, copy);
    va_end(copy);
    const auto length = static_cast<std::size_t>(size);
    if (length < line.size()) return Divert({line.data(), length});
    EndFlood();
    return false;
  };
  return format != nullptr && TryInFlood(stream, format, divert) ? size : 0;
}

}  // namespace
}  // namespace dslaunch::preload

using namespace dslaunch::preload;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name,
// modernize-avoid-variadic-functions)
#pragma GCC visibility push(default)
extern "C" {

int puts(const char* text) {
  const bool is_taken = TryInFlood(stdout, "\n", [&] { return Divert(text, "\n"); });
  return is_taken ? static_cast<int>(std::string_view(text).size()) + 1 : Next<puts>("puts")(text);
}

int fputs(const char* text, FILE* stream) {
  return DivertText(stream, text) ? 1 : Next<fputs>("fputs")(text, stream);
}

int fputs_unlocked(const char* text, FILE* stream) {
  return DivertText(stream, text) ? 1 : Next<fputs_unlocked>("fputs_unlocked")(text, stream);
}

size_t fwrite(const void* items, size_t size, size_t count, FILE* stream) {
  if (DivertItems(stream, items, size, count)) return count;
  return Next<fwrite>("fwrite")(items, size, count, stream);
}

size_t fwrite_unlocked(const void* items, size_t size, size_t count, FILE* stream) {
  if (DivertItems(stream, items, size, count)) return count;
  return Next<fwrite_unlocked>("fwrite_unlocked")(items, size, count, stream);
}

int vfprintf(FILE* stream, const char* format, va_list arguments) {
  const int size = DivertFormatted(stream, format, arguments);
  return size > 0 ? size : Next<vfprintf>("vfprintf")(stream, format, arguments);
}

int vprintf(const char* format, va_list arguments) { return vfprintf(stdout, format, arguments); }

int fprintf(FILE* stream, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int size = vfprintf(stream, format, arguments);
  va_end(arguments);
  return size;
}

int printf(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int size = vfprintf(stdout, format, arguments);
  va_end(arguments);
  return size;
}

// What _FORTIFY_SOURCE makes of those four.
int __vfprintf_chk(FILE* stream, int level, const char* format, va_list arguments) {
  const int size = DivertFormatted(stream, format, arguments);
  return size > 0 ? size : Next<__vfprintf_chk>("__vfprintf_chk")(stream, level, format, arguments);
}

int __vprintf_chk(int level, const char* format, va_list arguments) {
  return __vfprintf_chk(stdout, level, format, arguments);
}

int __fprintf_chk(FILE* stream, int level, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int size = __vfprintf_chk(stream, level, format, arguments);
  va_end(arguments);
  return size;
}

int __printf_chk(int level, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int size = __vfprintf_chk(stdout, level, format, arguments);
  va_end(arguments);
  return size;
}

// A program flushes before it writes to the descriptor itself, or points it elsewhere.
int fflush(FILE* stream) {
  EndFlood();
  return Next<fflush>("fflush")(stream);
}

int fflush_unlocked(FILE* stream) {
  EndFlood();
  return Next<fflush_unlocked>("fflush_unlocked")(stream);
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name,
// modernize-avoid-variadic-functions)
