"""A collective that only some members make, while the rest have finished or wait elsewhere."""

from collections.abc import Iterator

from firstfault.catalog.tasks import task_of
from firstfault.diagnosis.case import Case, paths
from firstfault.diagnosis.case.activity import LEAVING
from firstfault.diagnosis.case.meetings import Meeting
from firstfault.diagnosis.case.processes import Process, first_of
from firstfault.diagnosis.faults import Gap, LoneCall, gaps_where
from firstfault.diagnosis.standing import Standing


def find(case: Case) -> Iterator[LoneCall]:
    graph = case.graph
    meetings = sorted(graph.meetings, key=lambda meeting: len(meeting.waiters))
    if not meetings or not all(m.operation and not m.is_transfer for m in meetings):
        return
    if len(meetings) == 1 and all(_has_finished(case, p) for p in meetings[0].lacks):
        yield from _lone(case, meetings[0], None)
    elif len(meetings) == 2 and graph.cycles:
        yield from _lone(case, meetings[0], meetings[1])
        yield from _lone(case, meetings[1], meetings[0])


def _has_finished(case: Case, process: Process) -> bool:
    processes = case.processes
    return processes.has_left(process) or processes.activity(process).means in LEAVING


def _call(case: Case, meeting: Meeting) -> paths.Call:
    process = first_of(meeting.waiters)
    return paths.call_of(case, process, case.graph.waits[process].operations[0])


def _lone(case: Case, meeting: Meeting, elsewhere: Meeting | None) -> Iterator[LoneCall]:
    graph, callers = case.graph, frozenset(meeting.waiters)
    if not (meeting.group and meeting.absent):
        return
    own, theirs = _call(case, meeting), _call(case, elsewhere) if elsewhere else None
    rest = frozenset((*meeting.absent, *(elsewhere.waiters if elsewhere else ()))) - callers
    parting = paths.parting(case, own, theirs)
    if not (parting and own.frames) or (theirs and paths.share_a_rank_test(case, own, theirs)):
        return
    is_shown = parting.kind == "extra" and paths.is_for_some_ranks(parting.condition)
    is_usual = paths.has_called(meeting.group, first_of(meeting.absent), own.frames)
    is_known = task_of(own.frames) is not None
    # Without a test of the rank, ranks that finish early look the same as a call too many.
    is_likely = is_known if is_usual is None or not elsewhere else not is_usual
    if is_usual or len(callers) > len(rest):
        return
    if not (is_shown or (is_likely and len(callers) < len(rest))):
        return
    gone = rest <= case.processes.exits.keys()
    yield LoneCall(
        cause="deadlock" if elsewhere else "collective-mismatch",
        standing=Standing.DISAGREEMENT,
        gaps=gaps_where({Gap.OTHER_READINGS: not is_shown}),
        status="crashed" if graph.only_lost_peers else "hung",
        culprits=callers,
        victims=rest,
        site=own.frames,
        restart="fix-first",
        traps=(callers,) if gone else tuple(map(frozenset, graph.cycles)),
        overdue=graph.have_waited_long(graph.waits),
        parting=parting,
        meetings=(meeting, elsewhere) if elsewhere else (meeting,),
    )
