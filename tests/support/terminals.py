"""A person's terminal, with a shell script running in it."""

import os
import pty
import select
import termios

from support.jobs import DSLAUNCH, wait_until


class Terminal:
    """`commands` run under bash with job control, and find the launcher as $DSLAUNCH."""

    def __init__(self, dslaunch, commands, env=None):
        self._ours, self._theirs = pty.openpty()
        termios.tcsetwinsize(self._ours, (24, 80))
        self._first_mode = termios.tcgetattr(self._theirs)
        self._seen = 0
        self.screen = ""
        self.job = dslaunch.start(
            command=("setsid", "--ctty", "--wait", "bash", "-mc", commands),
            env={"DSLAUNCH": str(DSLAUNCH), "TERM": "xterm", "NO_COLOR": "1"} | (env or {}),
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._theirs),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        print(self.screen)  # For a test that fails.
        os.close(self._ours)
        os.close(self._theirs)

    def _read(self):
        while select.select([self._ours], [], [], 0)[0]:
            self.screen += os.read(self._ours, 65536).decode().replace("\r", "")

    def wait_for(self, text):
        """Each call looks at what came after the last one's text."""
        wait_until(lambda: self._read() or text in self.screen[self._seen :], f"{text!r} shows")
        self._seen = self.screen.index(text, self._seen) + len(text)

    def type(self, text):
        os.write(self._ours, text.encode())

    def echoes(self):
        return bool(termios.tcgetattr(self._theirs)[3] & termios.ECHO)

    def is_restored(self):
        return termios.tcgetattr(self._theirs) == self._first_mode

    def wait(self):
        wait_until(lambda: self._read() or self.job.process.poll() is not None, "the shell ends")
        self._read()
        return self.job.process.returncode
