#pragma once

namespace dslaunch::preload {

/// Has the modules in restart/ run before this Python runs its program, if the job may restart.
/// Call it once, while the interpreter starts.
void WatchForProgram();

/// A standby has to know which variables its imports have read. Safe on any thread.
void NoteVariableUse(const char* name);

}  // namespace dslaunch::preload
