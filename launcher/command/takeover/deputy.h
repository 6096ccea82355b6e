#pragma once

namespace dslaunch {

/// `dslaunch deputy`, which reads its orders from stdin. It holds a job's journal, and becomes the
/// job's coordinator if it has to. Returns an exit status.
[[nodiscard]] int RunDeputy();

}  // namespace dslaunch
