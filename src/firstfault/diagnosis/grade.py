"""How sure a fault is, how the job stands, and whether a hang may end it. Nothing else decides."""

from collections.abc import Iterable
from enum import IntEnum, auto
from typing import Literal

from firstfault.diagnosis.case import Case
from firstfault.diagnosis.choose import Choice
from firstfault.diagnosis.faults import Fault, Gap, Mismatch, NoProgress, Status
from firstfault.diagnosis.standing import Standing

Confidence = Literal["certain", "likely", "possible"]
Hang = Literal["proven", "overrun", "stalled", "suspected"]
"""How far a live job may be acted on: it cannot go on, it is past the longest pause that the user
allows, it shows no progress, or it may be fine."""

_WIDE_GAPS = frozenset({Gap.WEAK_SIGN, Gap.GUESSED_RANK})


class Grip(IntEnum):
    """How firmly a fault holds up the living ranks."""

    NONE = auto()
    BUSY = auto()
    """Some rank still shows progress, so the wait may well end."""
    UNSEEN = auto()
    """Nothing that we see moves, but we do not see enough, or not for long enough."""
    STALLED = auto()
    OVERRUN = auto()
    PROVEN = auto()


def grip(fault: Fault, case: Case) -> Grip:
    graph, progress = case.graph, case.progress
    if any(all(map(graph.is_trapped, trap)) for trap in fault.traps):
        return Grip.PROVEN
    # Another thread can issue what is missing, but cannot take back what was issued.
    if isinstance(fault, Mismatch) and any(
        all(map(graph.is_at_rest_in_its_wait, trap)) for trap in fault.traps
    ):
        return Grip.PROVEN
    if not (fault.overdue and progress.living):
        return Grip.NONE
    if _is_past_the_limit(fault, case):
        return Grip.OVERRUN
    if isinstance(fault, NoProgress):
        return Grip.BUSY  # Any rank may go on whenever it likes.
    if graph.waits and all(wait.lock for wait in graph.waits.values()):
        return Grip.BUSY  # Ranks may take turns at a lock for as long as they like.
    # Whoever still works may be what an absent rank is waiting for, through a file or a socket.
    able = (p for p in progress.living if not (graph.is_trapped(p) and graph.lacks_someone(p)))
    if progress.any_busy(able):
        return Grip.BUSY
    seen = progress.sees_whole_job and fault.standing < Standing.HINT
    return Grip.STALLED if seen and not progress.a_thread_may_yet_act else Grip.UNSEEN


def _is_past_the_limit(fault: Fault, case: Case) -> bool:
    progress, limit_s = case.progress, case.course.max_pause_s
    if not (limit_s and progress.sees_whole_job) or any(map(progress.is_debugged, progress.living)):
        return False
    waiters = fault.involves & case.graph.waits.keys() & progress.living.keys()
    return max((case.stepless_s, *map(progress.quiet_s, waiters))) >= limit_s


def worth_weighing(faults: Iterable[Fault], case: Case) -> list[Fault]:
    """Without the waits that are still too young to tell from ordinary ones."""
    grips = {fault: grip(fault, case) for fault in faults}
    # A wait does not age while the whole job is suspended.
    ages = not (
        _are_all_stopped(case) and len(case.progress.living) >= max(1, case.processes.world)
    )
    ripe = (f for f in grips if f.kind != "wait" or (f.overdue and ages) or grips[f] == Grip.PROVEN)
    # Of equals, the verdict must be the one for which the job may be ended.
    return sorted(ripe, key=lambda f: -grips[f] if f.standing == Standing.SHOWN_WAIT else 0)


def hang(choice: Choice, case: Case) -> Hang | None:
    # A job that was suspended as a whole is not hung.
    if _are_all_stopped(case):
        return None
    names: dict[Grip, Hang] = {
        Grip.PROVEN: "proven",
        Grip.OVERRUN: "overrun",
        Grip.STALLED: "stalled",
    }
    firmest = _firmest(choice, case)
    return None if firmest == Grip.NONE else names.get(firmest, "suspected")


def _are_all_stopped(case: Case) -> bool:
    return all(state.state == "stopped" for state in case.progress.living.values())


def _firmest(choice: Choice, case: Case) -> Grip:
    return max(grip(fault, case) for fault in choice.ranked)


def status(choice: Choice, case: Case) -> Status:
    verdict, course = choice.verdict, case.course
    if course.exit_code == 0:
        return "completed"
    if verdict.kind == "error":
        return "crashed"
    firmest = _firmest(choice, case)
    # What the records show says nothing of how the job then fared.
    fared = (
        f for f in choice.ranked if f.kind in ("error", "wait") and f.standing < Standing.SILENT
    )
    shown = (next(fared, verdict) if verdict.kind == "record" else verdict).status
    if shown != "crashed" and (case.is_over or firmest >= Grip.STALLED):
        return "hung"
    if firmest == Grip.BUSY or (shown == "unknown" and case.progress.living):
        return "running"
    return "crashed" if shown == "unknown" and course.exit_code else shown


def confidence(fault: Fault, choice: Choice, case: Case) -> Confidence:
    held = grip(fault, case)
    is_aside = fault.kind == "error" and fault in choice.rivals
    if fault.gaps & _WIDE_GAPS or is_aside or held == Grip.BUSY or _is_hearsay(fault, case):
        return "possible"
    rivalled = fault.kind == "error" and any(
        rival.kind == "error" and (rival.notable or rival.standing <= Standing.WARNING)
        for rival in choice.rivals
    )
    may_yet_end = fault.kind == "wait" and held != Grip.PROVEN and not _is_over(fault, case)
    doubted = (
        fault.gaps or rivalled or may_yet_end or case.collectives.guessed or case.evidence.doubts
    )
    return "likely" if doubted else "certain"


def _is_hearsay(fault: Fault, case: Case) -> bool:
    """Every wait is known only from a warning that a job can outlive."""
    waits = case.graph.waits.values()
    warned = bool(waits) and all(wait.remark and not wait.operations for wait in waits)
    return fault.kind == "wait" and warned and not case.course.complaints


def _is_over(fault: Fault, case: Case) -> bool:
    """Whether the waiting has ended in failure, or those whom it awaits are gone."""
    waits = (case.graph.waits.get(process) for process in fault.involves)
    gone = all(process in case.processes.exits for process in fault.culprits)
    return gone or any(wait and wait.was_given_up for wait in waits)
