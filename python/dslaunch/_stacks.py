"""A last way for dslaunch to learn where a rank is."""

import faulthandler
import os
import signal


def enable_stacks() -> bool:
    """Lets dslaunch ask Python's fault handler for this process's stack, with SIGURG.

    It is needed only where dslaunch cannot read the stack by itself, and `dslaunch stacks` then
    says so. Returns False outside dslaunch, or if the script has its own handler for SIGURG.
    """
    folder = os.environ.get("DSLAUNCH_STACK_DIR")
    if not folder or signal.getsignal(signal.SIGURG) != signal.SIG_DFL:
        return False
    path = os.path.join(folder, f"stack-v1-{os.getpid()}")
    try:
        answers = open(path, "ab")  # noqa: SIM115 - the fault handler keeps it open.
    except OSError:
        return False
    faulthandler.register(signal.SIGURG, answers, all_threads=False)
    return True
