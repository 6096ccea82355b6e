#pragma once

namespace dslaunch::preload {

/// Has debugger_hook.py run when this Python first makes a Pdb, if anybody could answer one. Call
/// it once, while the interpreter starts.
void WatchForDebugger();

}  // namespace dslaunch::preload
