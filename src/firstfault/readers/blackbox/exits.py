"""How a box's rank ended, and what it did wrong on the way."""

from typing import Literal

import msgspec

from firstfault.evidence import Event, Evidence, Exit, Milestone, Violation, signal_name
from firstfault.probe.box import layout
from firstfault.probe.box.text import cut
from firstfault.readers.blackbox.image import Image, StoredFrame, to_frames
from firstfault.readers.blackbox.reports import fatal_signal
from firstfault.readers.blackbox.timeline import waits_in_a_handler

_Stage = Literal["started", "joining", "joined", "destroyed", "exiting"]
_STAGES: tuple[tuple[_Stage, int, str], ...] = (
    ("started", layout.STARTED_US, "started"),
    ("joining", layout.JOINING_US, "entered init_process_group"),
    ("joined", layout.JOINED_US, "got through init_process_group"),
    ("destroyed", layout.DESTROYED_US, "destroyed its process groups"),
    ("exiting", layout.ENDING_US, "ran to the end of its program"),
)


class _Exception(msgspec.Struct):
    type: str
    text: str
    frames: list[StoredFrame]
    time: float
    chained: "list[_Exception]" = []
    fatal: bool = True


class _ExitCall(msgspec.Struct):
    code: int
    frames: list[StoredFrame]


class _Violation(msgspec.Struct):
    cause: Literal["invalid-tensor", "async-race"]
    text: str
    frames: list[StoredFrame]
    remedy: str
    issued_at: list[StoredFrame] = []
    refusal: str | None = None
    """The start of the exception with which torch refused the call."""


def _return_code(header: tuple[int, ...]) -> int | None:
    """The exit code, or -N for signal N, once the process is gone."""
    if header[layout.REAPED_US]:
        return header[layout.RETURN_CODE]
    first, second = header[layout.EXIT_CODE] & 0xFF, header[layout.EXIT_CODE] >> 8
    return first if first == second else None


def read_exits(image: Image) -> Evidence:
    code = _return_code(image.header)
    call = image.slate(layout.EXIT_CALL, _ExitCall)
    exception = image.slate(layout.EXCEPTION, _Exception)
    if exception and (code == 0 or not (exception.fatal or image.header[layout.ENDING_US])):
        exception = None
    events = [_event(image, exception)] if exception else []
    if in_thread := image.slate(layout.THREAD_EXCEPTION, _Exception):
        events.append(msgspec.structs.replace(_event(image, in_thread), in_thread=True))
    in_flight = None if exception else image.slate(layout.EXCEPTION_IN_FLIGHT, _Exception)
    ending = _exit(image, code, call, failed=exception is not None)
    is_cleaning_up = image.header[layout.DESTROYED_US] and not image.header[layout.ENDING_US]
    was_cut_short = is_cleaning_up and ending and ending.by_launcher
    if in_flight and (was_cut_short or waits_in_a_handler(image)):
        event = _event(image, in_flight)
        events.append(msgspec.structs.replace(event, handled=True, in_flight=True))
    exit_code = code if code is not None and code >= 0 else call.code if call else 0
    return Evidence(
        events=tuple(events),
        exits=(ending,) if ending else (),
        milestones=_milestones(image, ended_well=exception is None and exit_code <= 0),
        violations=_violations(image, exception),
    )


def _event(image: Image, exception: _Exception) -> Event:
    text = f"{exception.type}: {exception.text}" if exception.text else exception.type
    return Event(
        who=image.who,
        text=text,
        cite=image.cite("raised " + cut(text.partition("\n")[0], 300)),
        time=exception.time,
        exception=exception.type,
        frames=to_frames(exception.frames),
        chained=tuple(_event(image, each) for each in exception.chained),
    )


def _exit(image: Image, code: int | None, call: _ExitCall | None, failed: bool) -> Exit | None:
    fatal = fatal_signal(image.appended_text)
    sent = image.header[layout.SIGNALS_SENT]
    time = image.time(layout.REAPED_US)
    frames = to_frames(call.frames) if call and call.code == code else ()
    if code is not None and code >= 0:
        return Exit(
            who=image.who,
            cite=image.cite(f"exited with code {code}"),
            code=code,
            time=image.time(layout.ENDING_US) or time,
            # A handler turned the launcher's signal into an exit.
            by_launcher=bool(sent & _ENDING_SIGNALS) and code != 0 and not failed,
            frames=frames,
        )
    if fatal is not None:
        name, frames, by_launcher = *fatal, False
    elif code is not None:
        name, by_launcher = signal_name(-code), -code < 64 and bool(sent >> -code & 1)
    else:
        return None
    text = f"was ended by {name}" + (" from its launcher" if by_launcher else "")
    return Exit(
        image.who, image.cite(text), signal=name, time=time, by_launcher=by_launcher, frames=frames
    )


_ENDING_SIGNALS = 1 << 1 | 1 << 2 | 1 << 3 | 1 << 15  # SIGHUP, SIGINT, SIGQUIT, SIGTERM


def _milestones(image: Image, ended_well: bool) -> tuple[Milestone, ...]:
    return tuple(
        Milestone(image.who, kind, image.cite(words), time=image.time(word))
        for kind, word, words in _STAGES
        if image.header[word] and (kind != "exiting" or ended_well)
    )


def _violations(image: Image, exception: _Exception | None) -> tuple[Violation, ...]:
    raised = [each.text for each in (exception, *exception.chained)] if exception else []
    return tuple(
        Violation(
            who=image.who,
            cause=each.cause,
            text=each.text,
            cite=image.cite(each.text),
            frames=to_frames(each.frames),
            issued_at=to_frames(each.issued_at),
            remedy=each.remedy,
        )
        for each in image.slate(layout.VIOLATIONS, list[_Violation]) or ()
        if each.refusal is None or any(each.refusal in text for text in raised)
    )
