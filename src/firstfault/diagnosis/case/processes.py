"""The evidence, sorted by the process that it is about."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from heapq import nsmallest

from msgspec.structs import replace

from firstfault.diagnosis.case.activity import Activity, activity_of
from firstfault.diagnosis.case.identity import Directory
from firstfault.diagnosis.case.messages import Remark, adopt_group_ranks, interpret
from firstfault.diagnosis.case.moment import place_in_input
from firstfault.diagnosis.case.threads import leading_thread
from firstfault.evidence import (
    DEFAULT_GROUP,
    MOST_RANKS,
    Cite,
    Evidence,
    Exit,
    Milestone,
    ProcessState,
    Stack,
    Who,
    signal_in_code,
    unpack_ranks,
)

Process = int
"""A global rank or, when negative, a process whose rank the input does not give."""

SENT_TO_END = ("SIGTERM", "SIGKILL", "SIGINT", "SIGHUP")


def is_rank(process: Process | None) -> bool:
    return process is not None and process >= 0


def ranks_among(processes: Iterable[Process | None]) -> tuple[int, ...]:
    return tuple(sorted({p for p in processes if p is not None and p >= 0}))


def first_few(processes: Iterable[Process], count: int) -> list[Process]:
    """Those that stand for the rest: the lowest ranks, then the unnamed."""
    return nsmallest(count, processes, key=lambda process: (process < 0, abs(process)))


def first_of(processes: Iterable[Process]) -> Process:
    return first_few(processes, 1)[0]


def fatal_signal(exit_: Exit) -> str | None:
    return exit_.signal or signal_in_code(exit_.code or 0)


def is_clean(exit_: Exit | None) -> bool:
    return exit_ is not None and exit_.code == 0 and not exit_.signal


class Processes:
    def __init__(self, evidence: Evidence) -> None:
        events = sorted(evidence.events, key=lambda event: place_in_input(event.cite))
        remarks = adopt_group_ranks([interpret(event) for event in events])
        self.stated_world = _stated_world(evidence)
        self.directory = Directory(_people(evidence, remarks), self.stated_world)
        highest = max((r for r in self.directory.ranks if r < MOST_RANKS), default=-1)
        self.world = max(self.stated_world or 0, highest + 1)
        """The number of ranks; only a lower bound unless `stated_world` is set."""
        self._strangers: dict[Hashable, Process] = {}
        self.strangers: dict[Process, Who] = {}
        """What little is known of each process without a rank."""
        self.remarks = [r._replace(process=self.identify(r.who, r.event.cite)) for r in remarks]
        self.remarks_of: dict[Process, list[Remark]] = {}
        for remark in self.remarks:
            self.remarks_of.setdefault(remark.process, []).append(remark)
        self.exits: dict[Process, Exit] = {}
        self.launcher_exits: list[Exit] = []
        for exit_ in sorted(evidence.exits, key=lambda e: place_in_input(e.cite)):
            self._add_exit(exit_)
        self.milestones: defaultdict[Process, dict[str, Milestone]] = defaultdict(dict)
        for mark in sorted(evidence.milestones, key=lambda m: place_in_input(m.cite)):
            self.milestones[self.identify(mark.who, mark.cite)][mark.kind] = mark
        self.states: dict[Process, ProcessState] = {
            self.identify(state.who, state.cite): state for state in evidence.states
        }
        self.stacks: dict[Process, list[Stack]] = {}
        self.worker_stacks: dict[Process, list[Stack]] = {}
        for stack in sorted(evidence.stacks, key=lambda s: place_in_input(s.cite)):
            shelf = self.worker_stacks if stack.who.helper else self.stacks
            shelf.setdefault(self.identify(stack.who, stack.cite, stack.dump), []).append(stack)
        self._leading = {process: leading_thread(own) for process, own in self.stacks.items()}
        # torchrun lists every rank of its node but those that ran to their end.
        self.all_failures_listed = self.directory.one_node and any(
            exit_.blamed_by == "torchrun" for exit_ in self.exits.values()
        )

    def identify(self, who: Who, cite: Cite | None, dump: str = "") -> Process:
        rank = self.directory.rank_of(who)
        if rank is not None and 0 <= rank < MOST_RANKS:
            return rank
        key = (who.host, who.pid) if who.pid else (cite.source if cite else "", dump, who)
        process = self._strangers.setdefault(key, -1 - len(self._strangers))
        self.strangers.setdefault(process, who)
        return process

    def _add_exit(self, exit_: Exit) -> None:
        if exit_.who.launcher:
            self.launcher_exits.append(exit_)
        elif not exit_.who.helper:
            process = self.identify(exit_.who, exit_.cite)
            known = self.exits.get(process)
            self.exits[process] = _combine(known, exit_) if known else exit_

    def has_reached(self, process: Process, kind: str) -> bool:
        return kind in self.milestones.get(process, {})

    def ran_to_its_end(self, process: Process) -> bool:
        if process in self.exits:
            return is_clean(self.exits[process])
        return self.all_failures_listed and is_rank(process)

    def has_left(self, process: Process) -> bool:
        """Of its own accord. Once its peers fail, the launcher may end it on its way out."""
        was_ended = process in self.exits and self.exits[process].by_launcher
        was_leaving = any(self.has_reached(process, kind) for kind in ("destroyed", "exiting"))
        return self.ran_to_its_end(process) or (was_ended and was_leaving)

    def stack(self, process: Process) -> Stack | None:
        """The thread that tells most about a process."""
        return self._leading.get(process)

    def activity(self, process: Process) -> Activity:
        stack = self.stack(process)
        return activity_of(stack.frames) if stack else Activity()

    def host_of(self, process: Process) -> str | None:
        return self.directory.hosts.get(process) if process >= 0 else self.strangers[process].host

    def hosts_of(self, processes: Iterable[Process]) -> tuple[str, ...]:
        return tuple(sorted({host for process in processes if (host := self.host_of(process))}))


def _people(evidence: Evidence, remarks: list[Remark]) -> Iterator[Who]:
    yield from evidence.identities
    yield from (remark.who for remark in remarks)
    for facts in (
        evidence.exits,
        evidence.milestones,
        evidence.violations,
        evidence.timelines,
        evidence.timings,
        evidence.stacks,
        evidence.states,
        evidence.gpu_contexts,
        evidence.kernel_faults,
    ):
        yield from (fact.who for fact in facts)
    for node in evidence.silent_nodes:
        yield from (Who(rank, node.host) for rank in node.ranks)


def _stated_world(evidence: Evidence) -> int | None:
    sizes = [size for size in evidence.world_sizes if 0 < size <= MOST_RANKS]
    views = (view for timeline in evidence.timelines for view in timeline.groups)
    default_groups = {view.members for view in views if view.name == DEFAULT_GROUP and view.members}
    return max((*sizes, *(len(unpack_ranks(runs)) for runs in default_groups)), default=None)


def _combine(first: Exit, second: Exit) -> Exit:
    """Two accounts of one death, such as the rank's own and its launcher's."""
    signal = first.signal or second.signal
    code = first.code if first.code is not None else second.code
    # A launcher also signals ranks that are already dying of something else.
    own_death = signal not in (None, *SENT_TO_END)
    return replace(
        first,
        cite=first.cite if first.signal or first.code is not None else second.cite,
        code=None if signal else code,
        signal=signal,
        time=min((t for t in (first.time, second.time) if t is not None), default=None),
        by_launcher=(first.by_launcher or second.by_launcher) and not own_death,
        blamed_by=first.blamed_by or second.blamed_by,
        frames=first.frames or second.frames,
        out_of_memory=first.out_of_memory or second.out_of_memory,
    )
