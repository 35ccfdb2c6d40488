"""The victims' side of a hang."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from firstfault.diagnosis.case import Case
from firstfault.diagnosis.case.activity import WAITS_FOR_GPU
from firstfault.diagnosis.case.meetings import Meeting
from firstfault.diagnosis.case.processes import Process, first_of, is_rank
from firstfault.diagnosis.case.waits import Wait
from firstfault.diagnosis.faults import Fault
from firstfault.evidence import Cite
from firstfault.narrative.answer import RedHerring
from firstfault.narrative.names import agree, at, called_from, name_operation, name_wait, who
from firstfault.narrative.phrases import arguments, issued_by
from firstfault.narrative.story import Line, Story, reworded

_TIMED_OUT = re.compile(r"(?i)timed?[ _-]?out")
_SHOWN = 3
_CALLERS_COMPARED = 8


def with_waiters(story: Story, fault: Fault, case: Case, meetings: Sequence[Meeting]) -> Story:
    """Tells who waits in these meetings, the first few in full."""
    lines: list[str | Line] = []
    for meeting in meetings[:_SHOWN]:
        lines += _describe(case, meeting, with_group=meeting is not meetings[0])
        implied = meeting.is_transfer or fault.culprits.issuperset(meeting.lacks)
        if meeting is not meetings[0] and not implied:
            lines[-1] = reworded(lines[-1], after=f", for {who(case, meeting.lacks)}")
    told = {process for meeting in meetings[:_SHOWN] for process in meeting.waiters}
    if rest := {p for meeting in meetings for p in meeting.waiters} - told - fault.culprits:
        lines.append(f"{who(case, rest)} {agree(rest, 'waits', 'wait')} behind them")
    cites = (cite for meeting in meetings[:_SHOWN] for cite in _one_cite_a_place(case, meeting))
    return story._replace(
        details=[*story.details, *lines],
        evidence=[*story.evidence, *cites],
        herrings=[*story.herrings, *places_of_waiting(case)],
        named={*story.named, *told, *rest},
    )


def _describe(case: Case, meeting: Meeting, *, with_group: bool) -> list[Line]:
    waits = case.graph.waits
    if operation := meeting.operation:
        wait = case.graph.telling_wait(meeting)
        own = next((op for op in wait.operations if op.group == operation.group), operation)
        name = name_operation(operation, meeting.group if with_group else None) + arguments(own)
        place = Line(issued_by(own), own.frames) if issued_by(own) else _place_of_waiting(wait)
        return [reworded(place, f"{_they_wait(case, meeting.waiters)} {name}")]
    others = [waits[process].frames for process in meeting.waiters[:_CALLERS_COMPARED]]
    places: defaultdict[str, list[Process]] = defaultdict(list)
    for process in meeting.waiters:
        wait = waits[process]
        name = wait.activity.label if wait.activity.means == "gpu-wait" else name_wait(wait)
        caller = next(filter(None, (called_from(wait.frames, other) for other in others)), "")
        places[name + at(wait.frames) + caller].append(process)
    largest = sorted(places.items(), key=lambda place: -len(place[1]))[:_SHOWN]
    return [
        Line(f"{_they_wait(case, side)} {text}", waits[side[0]].frames) for text, side in largest
    ]


def _place_of_waiting(wait: Wait) -> Line:
    if wait.call == "backward" and at(wait.frames):
        return Line(f", under backward(){at(wait.frames)}", wait.frames)
    return Line(at(wait.frames), wait.frames) if wait.activity.operation else Line("")


def _they_wait(case: Case, waiters: Collection[Process]) -> str:
    remarks = [remark for p in waiters if (remark := case.graph.waits[p].remark)]
    kinds = {remark.kind for remark in remarks}
    ended = "timed out" if "timeout" in kinds else "lost a peer"
    # A connection can also fail at once.
    if "timeout" in kinds and all(
        r.cause == "rendezvous" and not _TIMED_OUT.search(r.event.text) for r in remarks
    ):
        ended = "failed"
    place = "for" if all(case.graph.waits[process].lock for process in waiters) else "in"
    return f"{who(case, waiters)} {ended if kinds else agree(waiters, 'waits', 'wait')} {place}"


def _one_cite_a_place(case: Case, meeting: Meeting) -> list[Cite | None]:
    places: defaultdict[str, list[Process]] = defaultdict(list)
    for process in meeting.waiters:
        wait = case.graph.waits[process]
        places["" if meeting.operation else name_wait(wait) + at(wait.frames)].append(process)
    smallest = sorted(places.values(), key=len)[:_SHOWN]
    return [case.graph.waits[first_of(side)].cite for side in smallest]


def places_of_waiting(case: Case) -> Iterator[RedHerring]:
    """A GPU job's host stops at its next wait for the GPU, well after the call that is stuck."""
    places: defaultdict[str, list[Process]] = defaultdict(list)
    for process, wait in case.graph.waits.items():
        if wait.activity.means in WAITS_FOR_GPU:
            places[wait.activity.label + at(wait.frames)].append(process)
    if not places:
        return
    text, members = max(places.items(), key=lambda place: len(place[1]))
    wait = case.graph.waits[members[0]]
    they = who(case, members) if is_rank(members[0]) else agree(members, "the process", "they")
    why = " for the GPU."
    if wait.activity.means == "launch":
        why = ": the GPU takes no more work until what is queued finishes."
        for spin in ("clock_gettime", "sched_yield"):
            if any(spin in frame.function for frame in wait.frames[-3:]):
                yield RedHerring(spin, "is only the driver spinning while it waits.")
    where = f"is only where {they} {agree(members, 'waits', 'wait')}"
    is_code = text.split()[0].endswith("()")
    yield RedHerring(text if is_code else text[0].upper() + text[1:], where + why)
    yield RedHerring(
        "100% GPU use", "is that same wait: an NCCL kernel spins until its peers join."
    )
