"""Gives pdb a terminal of its own, which the node's agent carries to a person.

debugger_hook.cc runs this when a rank makes its first Pdb. The frames are those that
launcher/node/agent/input/debugger_server.h describes.
"""

from __future__ import annotations

import contextlib
import functools
import os
import pydoc
import signal
import socket
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

AT_PROMPT, STEPPING, RUNS_ON = 1, 2, 3
ADDRESS = os.environ["DSLAUNCH_DEBUGGER_SOCKET"]
RANK = int(os.environ["DSLAUNCH_RANK"])

# Once eval() has raised the class itself, Python ends by SIGINT even though pdb caught it.
Interrupt = type("KeyboardInterrupt", (KeyboardInterrupt,), {"__module__": "builtins"})


def is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextlib.contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def flush(*streams: Any) -> None:
    for stream in streams:
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


def stop_at_next_line(debugger: Any, interrupted: FrameType | None) -> None:
    """pdb's own handler is for after `continue`. During a step it would stop inside itself."""
    frames: list[FrameType] = []
    while interrupted is not None:
        frames.append(interrupted)
        is_bdbs = interrupted.f_globals.get("__name__") == "bdb"
        if is_bdbs and not interrupted.f_code.co_name.startswith("run"):
            frames.clear()  # So far, these were the trace function's.
        interrupted = interrupted.f_back
    if not frames:
        return
    for frame in frames:
        frame.f_trace = debugger.trace_dispatch
    debugger._set_stopinfo(frames[0], None)
    # Python 3.14 watches only the code that it expected to stop in.
    if tracer := getattr(debugger, "monitoring_tracer", None):
        tracer.update_local_events()
        tracer.restart_events()


class Session:
    """Lasts from a process's first prompt until it runs on."""

    def __init__(self) -> None:
        self.debugger: Any = None
        self.redirections = contextlib.ExitStack()
        self._is_stepping = False
        self._scripts_handler: Any = None
        with contextlib.ExitStack() as held:
            self._agent = held.enter_context(socket.socket(socket.AF_UNIX))
            self._agent.settimeout(None)
            self._agent.connect(ADDRESS)
            master, self._terminal = os.openpty()
            held.callback(os.close, self._terminal)
            self._unsent = [master]
            self._held = held.pop_all()

    def tell(self, state: int) -> None:
        """Returns once the agent has taken note, and for a prompt, once it is this one's turn."""
        self._is_stepping = False
        # Ctrl-C must reach neither the script's handler nor, from another thread, the main one.
        handler = signal.getsignal(signal.SIGINT)  # None if it is not Python's.
        takes_ctrl_c = is_main_thread() and handler is not None
        if takes_ctrl_c and handler != self._on_ctrl_c:
            self._scripts_handler = signal.signal(signal.SIGINT, self._on_ctrl_c)
        frame = struct.pack("=IIB?2x", 8, RANK, state, takes_ctrl_c)
        passed = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", n)) for n in self._unsent]
        try:
            self._agent.sendmsg([frame], passed, socket.MSG_NOSIGNAL)
            while self._unsent:
                os.close(self._unsent.pop())
            is_heard = bool(self._agent.recv(4, socket.MSG_WAITALL))
        except ConnectionError:
            is_heard = False
        if not is_heard:  # The job is being stopped.
            raise SystemExit(1) from None
        self._is_stepping = state == STEPPING

    def redirect(self) -> None:
        """Python edits lines only on descriptors 0 and 1. What is logged to 2 stays in the log."""
        undo = self.redirections
        flush(sys.stdout, sys.stderr, sys.__stdout__)
        for descriptor in (0, 1):
            saved = os.dup(descriptor)
            undo.callback(os.close, saved)
            undo.callback(os.dup2, saved, descriptor)
            os.dup2(self._terminal, descriptor)
        # Without readline, input() from descriptor 0 would write its prompt to 2.
        keyboard = 0 if "readline" in sys.modules else self._terminal
        # They stay open, as something made at the prompt may keep them.
        keys = open(keyboard, errors="replace", closefd=False)  # noqa: SIM115
        screen = open(1, "w", errors="backslashreplace", closefd=False)  # noqa: SIM115
        undo.callback(flush, screen, sys.__stdout__)
        for owner in (sys, self.debugger):
            undo.enter_context(replaced(owner, "stdin", keys))
            undo.enter_context(replaced(owner, "stdout", screen))
        undo.enter_context(replaced(sys, "stderr", screen))
        # A pager would want /dev/tty.
        undo.enter_context(replaced(pydoc, "pager", vars(pydoc)["plainpager"]))

    def close(self) -> None:
        self.redirections.close()
        self._held.close()
        if is_main_thread() and signal.getsignal(signal.SIGINT) == self._on_ctrl_c:
            signal.signal(signal.SIGINT, self._scripts_handler)

    def _on_ctrl_c(self, _number: int, frame: FrameType | None) -> None:
        if self.debugger.allow_kbdint:
            raise Interrupt
        if self._is_stepping:
            stop_at_next_line(self.debugger, frame)


class Prompts:
    """One process's. Its threads take turns."""

    def __init__(self) -> None:
        self._turn = threading.RLock()
        self._session: Session | None = None
        self._is_open = False

    def forget_parents(self) -> None:
        if self._session is not None:
            self._session.close()
        self._turn, self._session, self._is_open = threading.RLock(), None, False

    def around(self, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def prompt(debugger: Any, *args: Any, **kwargs: Any) -> Any:
            if not debugger.use_rawinput:  # It was given streams of its own.
                return method(debugger, *args, **kwargs)
            with self._turn, self._opened(debugger, is_post_mortem=args[:1] == (None,)):
                return method(debugger, *args, **kwargs)

        return prompt

    @contextlib.contextmanager
    def _opened(self, debugger: Any, is_post_mortem: bool) -> Iterator[None]:
        with contextlib.suppress(OSError):  # As in a container: pdb then reads stdin.
            self._session = self._session or Session()
        session = self._session
        if session is None or self._is_open:
            yield
            return
        session.debugger = debugger
        # After `continue`, SIGINT is the job's way to stop the rank.
        debugger.nosigint = True
        steps = False
        self._is_open = True
        try:
            session.tell(AT_PROMPT)
            with session.redirections:
                session.redirect()
                yield
            continues = debugger.stopframe is debugger.botframe and debugger.stoplineno == -1
            steps = not (continues or debugger.quitting or is_post_mortem)
        finally:
            self._is_open = False
            if self._session is session:  # Not so in a child that was forked at the prompt.
                self._leave_prompt(session, steps)

    def _leave_prompt(self, session: Session, steps: bool) -> None:
        if steps:
            session.tell(STEPPING)
            return
        self._session = None
        with contextlib.closing(session):
            session.tell(RUNS_ON)


def install(pdb_class: Any) -> None:
    prompts = Prompts()
    os.register_at_fork(after_in_child=prompts.forget_parents)
    # Before Python 3.14, a breakpoint with commands prompts by the second alone.
    for name in ("interaction", "_cmdloop"):
        setattr(pdb_class, name, prompts.around(getattr(pdb_class, name)))


# The caller is Pdb.__init__, whose module is __main__ under `python -m pdb`.
install(sys._getframe(1).f_globals["Pdb"])
