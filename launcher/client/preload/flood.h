#pragma once

#include <string_view>

// Sends a process's lines through its rank's ring while it prints little else, far faster than
// anyone reads. At all other times libc writes each line itself.
namespace dslaunch::preload {

/// Makes stdout line-buffered, in a buffer by which we can tell that libc has been given something.
void BufferStdoutByLine();

/// Call with stdout locked, for text that ends a line. If true, it may be diverted.
[[nodiscard]] bool IsFlooding();

/// False if libc has to print it after all.
[[nodiscard]] bool Divert(std::string_view text, std::string_view ending = "");

/// The program may be about to reach its stdout in some other way. Needs no lock.
void EndFlood();

}  // namespace dslaunch::preload
