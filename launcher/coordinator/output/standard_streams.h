#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "launcher/base/types.h"
#include "launcher/coordinator/output/renderer.h"
#include "launcher/coordinator/output/write_queue.h"

namespace dslaunch {

/// stdout and stderr, or stdout alone if both lead to the same file, pipe or terminal.
[[nodiscard]] std::vector<int> DistinctStreams();

/// Whether a person may see what is written there: it is a terminal, or leads to a program like
/// tee.
[[nodiscard]] bool MayBeWatched(int fd);

/// 0 if `fd` is not a terminal.
[[nodiscard]] std::size_t TerminalColumns(int fd);

[[nodiscard]] bool IsGithubActions(const Environment& environment);

[[nodiscard]] Destination DescribeDestination(int fd, const Environment& environment);

/// Writes to a descriptor that others may share, whose flags it leaves alone. After an error it
/// discards everything.
[[nodiscard]] std::unique_ptr<Sink> MakeStreamSink(int fd);

}  // namespace dslaunch
