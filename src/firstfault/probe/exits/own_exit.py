"""Records how a rank ends: its exception, its exit code, and the line that asked for it."""

from __future__ import annotations

import atexit
import os
import sys
from time import time

from ..box import frames, layout
from ..hooks import native
from ..hooks.imports import when_imported
from ..hooks.safety import attempt
from ..hooks.wrapping import surround
from .exceptions import describe, summarize

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from ..box.writer import BlackBox


class OwnExit:
    """`program_ended` runs when the script is over, and `exiting(failed)` as late as we can."""

    def __init__(
        self, box: BlackBox, program_ended: Callable[[], None], exiting: Callable[[bool], None]
    ) -> None:
        self.active = True
        self.is_abrupt = False
        """os._exit was called, which must wait for nothing."""
        self._box = box
        self._program_ended, self._exiting = program_ended, exiting
        self._failed = False
        self._first_seen: tuple[int, str, float] = (0, "", 0.0)
        self._unwinding = False
        self._stale = id(getattr(sys, "last_value", None))
        attempt("record its exit code", self._have_libc_write_exit_code)
        atexit.register(attempt, "record its exit", self._at_exit)
        # Python raises no audit event for these two, and keeps no trace of who called them.
        surround(sys, "exit", before=self._exit_called)
        surround(os, "_exit", before=self._hard_exit_called)
        when_imported("threading", self._follow_threading)
        # multiprocessing prints a child's exception itself. This child has yet to begin its run().
        process = sys.modules.get("multiprocessing.process")
        if process and getattr(process.current_process(), "_inheriting", False):
            surround(process.BaseProcess, "run", after=self._run_ended)

    def note_unwinding(self) -> None:
        """Keep the exception in flight, since `finally: destroy_process_group()` can hang."""
        error = sys.exc_info()[1]
        in_flight = None
        if isinstance(error, Exception):
            self._unwinding, in_flight = True, summarize(error)
            self._note_exception(error, fatal=True)
        self._box.write(layout.EXCEPTION_IN_FLIGHT, in_flight)

    def unwinding_went_on(self) -> None:
        """The job may yet handle that exception. If not, we will see it again."""
        if self._unwinding:
            self._unwinding = False
            self._box.write(layout.EXCEPTION, None)

    def note_own_signal(self, signal: int) -> None:
        self._box.write(layout.EXIT_CALL, {"code": -signal, "frames": _current_frames()})

    def _have_libc_write_exit_code(self) -> None:
        """Python tells nobody its exit code, but glibc passes it to on_exit's callbacks.

        The callback is fputc, whose buffer is flushed after every C++ destructor has run. So the
        code appears only if the process got through its teardown.
        """
        try:
            native.address_of("on_exit")
        except OSError:
            return
        stream = native.call("fmemopen", self._box.address + 8 * layout.EXIT_CODE, 8, b"r+")
        for _ in range(2 if stream else 0):
            native.call("on_exit", native.address_of("fputc"), stream)

    def _follow_threading(self, threading: Any) -> None:
        if not hasattr(threading, "_shutdown"):
            return  # It is the job's own threading.py.
        surround(threading, "excepthook", before=self._thread_failed)
        # This runs before Python waits for other threads, and before any atexit function.
        surround(threading, "_shutdown", before=self._main_ended)

    def _thread_failed(self, failure: object = None, *_args: Any, **_kwargs: Any) -> None:
        error = getattr(failure, "exc_value", None)
        if self.active and isinstance(error, Exception):
            self._write_exception(layout.THREAD_EXCEPTION, error, time())

    def _run_ended(self, _result: None, error: BaseException | None) -> None:
        if self.active and isinstance(error, Exception):
            self._note_exception(error, fatal=True)

    def _exit_called(self, status: object = None, *_args: Any, **_kwargs: Any) -> None:
        if not self.active or self._box.words[layout.ENDING_US]:
            return
        code = status & 0xFF if isinstance(status, int) else int(status is not None)
        self._box.write(layout.EXIT_CALL, {"code": code, "frames": _current_frames()})
        self._failed = self._failed or code != 0
        # mp.spawn, Hydra and many scripts catch the exception, report it, and exit.
        error = sys.exc_info()[1]
        if code and isinstance(error, Exception):
            self._note_exception(error, fatal=False)

    def _hard_exit_called(self, status: object = None, *_args: Any, **_kwargs: Any) -> None:
        if self.active and isinstance(status, int):
            self.is_abrupt = True
            self._exit_called(status)
            self._at_exit()
            self._box.words[layout.EXIT_CODE] = (status & 0xFF) * 0x0101

    def _main_ended(self) -> None:
        if not self.active:
            return
        error = getattr(sys, "last_value", None)
        if error is not None and id(error) != self._stale:
            self._stale = id(error)
            self._note_exception(error, fatal=True)
        self._box.reach(layout.ENDING_US)
        self._program_ended()

    def _at_exit(self) -> None:
        if self.active:
            self._main_ended()
            self._exiting(self._failed)

    def _note_exception(self, error: BaseException, fatal: bool) -> None:
        """One that is not `fatal` counts only if the process goes on to exit."""
        self._failed = True
        identity = (id(error), type(error).__name__)
        if self._first_seen[:2] != identity:
            self._first_seen = (*identity, time())
        self._write_exception(layout.EXCEPTION, error, self._first_seen[2], fatal)

    def _write_exception(
        self, slate: tuple[int, int], error: BaseException, when: float, fatal: bool = True
    ) -> None:
        if not self._box.write(slate, {**describe(error, when), "fatal": fatal}):
            self._box.write(slate, {**summarize(error), "fatal": fatal})


def _current_frames() -> list[list[Any]]:
    return frames.of_stack(sys._getframe())[-16:]
