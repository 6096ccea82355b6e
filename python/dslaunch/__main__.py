"""`python -m dslaunch`: becomes the launcher, which then runs scripts with this Python."""

from __future__ import annotations

import os
import signal
import sys

from dslaunch._binary import find_binary

# The launcher's own status for "the failure is ours, not the job's".
_LAUNCHER_FAILED = 125


def main() -> int:
    # Python ignores these, and the ranks would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        binary = find_binary()
        variables = {**os.environ, "DSLAUNCH_OWN_PYTHON": sys.executable}
        os.execve(binary, [binary, *sys.argv[1:]], variables)
    except OSError as error:
        print(f"dslaunch: {error}", file=sys.stderr)
    return _LAUNCHER_FAILED


if __name__ == "__main__":
    sys.exit(main())
