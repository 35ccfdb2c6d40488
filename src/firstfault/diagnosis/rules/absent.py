"""A rank that others wait for, and that waits for nobody."""

import re
from collections.abc import Iterator

from firstfault.catalog import CauseId, Restart
from firstfault.diagnosis.case import Case
from firstfault.diagnosis.case.activity import user_frame
from firstfault.diagnosis.case.meetings import Meeting
from firstfault.diagnosis.case.processes import Process, first_of, is_rank
from firstfault.diagnosis.faults import Absent, Gap, gaps_where
from firstfault.diagnosis.standing import Standing
from firstfault.evidence import Frame

ENOUGH_WITNESSES = 3
"""In a job of unknown size, a line from one or two ranks says nothing of the others."""
_EXITS_WITH_A_RESULT = re.compile(r"[eE]xit\(\s*[\w.]+\(")


def find(case: Case) -> Iterator[Absent]:
    if not case.graph.shown_roots:
        yield from _silent(case)
        return
    timelines, world = case.collectives.timelines, case.processes.world
    complete = all(case.collectives.covers(rank).all_unfinished for rank in range(world))
    complete = complete and all(timeline.covers.transfers for timeline in timelines.values())
    for roots in _by_state(case, _furthest_behind(case)):
        counted = all(m.operation for root in roots for m in case.graph.awaited_in[root])
        gaps = {Gap.PARTIAL_INPUT: not (counted and complete), Gap.UNSURE_RANK: len(roots) > 1}
        yield _absent(case, roots, Standing.SHOWN_WAIT, gaps_where(gaps))


def _furthest_behind(case: Case) -> set[Process]:
    """Where a source shows a wait that failed as finished, a victim can look absent too."""
    roots, ahead = case.graph.shown_roots, set[Process]()
    for meeting in case.graph.meetings:
        if (group := meeting.group) and group.on_host and not case.progress.living:
            counts = {p: group.issued.get(p, 0) for p in meeting.absent if p in roots}
            lowest = min(counts.values(), default=0)
            ahead |= {process for process, count in counts.items() if count > lowest}
    return roots - ahead or roots


def _by_state(case: Case, roots: set[Process]) -> list[frozenset[Process]]:
    """In a running job: the gone, the unheard, the stuck and the busy, each a fault apart."""
    progress, graph = case.progress, case.graph
    if not progress.living:
        return [frozenset(roots)] if roots else []
    overdue = {m for m in graph.meetings if any(map(progress.is_overdue, m.waiters))}
    gone = roots & case.processes.exits.keys()
    late = {
        root
        for root in roots - gone
        if not overdue.isdisjoint(graph.awaited_in[root])
        and (progress.has_settled(root) or progress.is_overdue(root))
    }
    unheard = late & progress.out_of_touch
    stuck = {root for root in late & progress.living.keys() if not progress.is_busy(root)} - unheard
    return [frozenset(each) for each in (gone, unheard, stuck, late - unheard - stuck) if each]


def _silent(case: Case) -> Iterator[Absent]:
    """Nothing shows what these did. That accuses them only where the others are accounted for."""
    graph, processes = case.graph, case.processes
    waiters = max(len(graph.waits), case.course.unnamed_victims)
    stopped = graph.roots | graph.waits.keys()
    lone = {m for m in graph.meetings if _lacks_only(m, stopped)}
    for roots in _by_state(case, graph.roots)[:1]:
        # A rank that was asked for its counters did speak, and they do not put it behind.
        spoke = not case.progress.living and not roots.isdisjoint(case.collectives.timelines)
        unnumbered = len(graph.waits) == 1 and not any(m.operation for m in graph.meetings)
        if len(roots) > waiters or (spoke and unnumbered):
            return
        seen = frozenset(p for p in roots if p in processes.directory.ranks or not is_rank(p))
        alone = frozenset(root for root in roots if not lone.isdisjoint(graph.awaited_in[root]))
        witnessed = waiters >= ENOUGH_WITNESSES or processes.ran_to_its_end(min(roots))
        sized = processes.stated_world or (len(roots) == 1 and witnessed)
        if suspects := (roots if alone == roots else seen) if seen else alone if sized else None:
            scattered = len(suspects) > 1 and len(processes.hosts_of(suspects)) != 1
            # A file that could not be read may be the missing one.
            guessed = scattered or not (
                seen or (processes.stated_world and not case.evidence.skipped)
            )
            gaps = gaps_where({Gap.PARTIAL_INPUT: True, Gap.GUESSED_RANK: guessed})
            yield _absent(case, suspects, Standing.INFERRED_WAIT, gaps)


def _lacks_only(meeting: Meeting, stopped: set[Process]) -> bool:
    if not meeting.unknown or not meeting.group or meeting.is_transfer:
        return True
    return stopped.issuperset(meeting.group.members)


def _absent(
    case: Case, roots: frozenset[Process], standing: Standing, gaps: frozenset[Gap]
) -> Absent:
    graph, processes, lead = case.graph, case.processes, first_of(roots)
    nearest = max(graph.awaited_in[lead], key=lambda meeting: len(meeting.waiters))
    meetings = sorted(graph.upstream(roots), key=lambda meeting: meeting is not nearest)
    victims = graph.held_up_by(roots)
    direct = {p for m in {m for root in roots for m in graph.awaited_in[root]} for p in m.waiters}
    cause: CauseId = "rendezvous" if graph.telling_wait(nearest).is_rendezvous else "rank-absent"
    if graph.only_lost_peers and not processes.has_left(lead):
        cause = "peer-lost"
    is_shown = standing == Standing.SHOWN_WAIT
    is_majority = is_shown and len(roots) > len(victims) > 0 and not case.progress.living
    exit_call = _exit_call(case, lead)
    is_gone = is_shown and roots <= processes.exits.keys()
    return Absent(
        cause=cause,
        standing=standing,
        gaps=gaps | gaps_where({Gap.GUESSED_RANK: is_majority}),
        status="crashed" if graph.only_lost_peers else "hung",
        culprits=roots,
        victims=victims,
        site=_whereabouts(case, lead, exit_call),
        restart=_restart(case, lead),
        notable=is_shown,
        traps=tuple(frozenset({process}) for process in direct if is_gone),
        overdue=any(map(case.progress.is_overdue, direct)),
        lead=lead,
        meetings=tuple(meetings),
        exit_call=exit_call,
        is_majority=is_majority,
    )


def _exit_call(case: Case, process: Process) -> tuple[Frame, ...]:
    """Where it called exit, unless that only passes on the result of the whole program."""
    exit_ = case.processes.exits.get(process)
    place = user_frame(exit_.frames) if exit_ and not exit_.by_launcher else None
    return exit_.frames if exit_ and place and not _EXITS_WITH_A_RESULT.search(place.code) else ()


def _whereabouts(case: Case, process: Process, exit_call: tuple[Frame, ...]) -> tuple[Frame, ...]:
    stack, timeline = case.processes.stack(process), case.collectives.timelines.get(process)
    last_call = timeline.operations[-1:] if timeline and timeline.covers.all_calls else ()
    stacks = [stack.frames if stack else (), exit_call, *(call.frames for call in last_call)]
    return next(filter(user_frame, stacks), stacks[0])


def _restart(case: Case, process: Process) -> Restart | None:
    state = case.processes.states.get(process)
    if case.progress.is_frozen(process) and not (state and state.state == "stopped"):
        return "avoid-hosts"
    return "fix-first" if case.processes.has_left(process) else None
