"""The collectives and transfers that processes wait in, and whom each of them lacks."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from firstfault.diagnosis.case.collectives import Collectives, Group
from firstfault.diagnosis.case.course import Course
from firstfault.diagnosis.case.processes import Process, Processes, is_rank
from firstfault.diagnosis.case.progress import Progress
from firstfault.diagnosis.case.waits import Wait
from firstfault.evidence import POINT_TO_POINT, Operation

IN_FULL = 16
"""So many meetings of one kind list every rank that they lack. More would grow quadratically."""


@dataclass(eq=False)
class Meeting:
    """One collective, one transfer, or all the waits whose group is unknown."""

    operation: Operation | None = None
    group: Group | None = None
    waiters: list[Process] = field(default_factory=list)
    absent: list[Process] = field(default_factory=list)
    """Shown not to have issued it."""
    queued: list[Process] = field(default_factory=list)
    """They issued it, but behind something else that is stuck."""
    unknown: list[Process] = field(default_factory=list)
    """The input does not say whether they issued it."""
    passed: list[Process] = field(default_factory=list)
    """They have finished it."""

    @cached_property
    def lacks(self) -> list[Process]:
        # Once a member has finished a collective, a silent member is not what holds it up.
        return [*self.absent, *self.queued, *([] if self.passed else self.unknown)]

    @property
    def is_transfer(self) -> bool:
        return self.operation is not None and self.operation.name in POINT_TO_POINT


@dataclass
class MeetingFinder:
    processes: Processes
    course: Course
    progress: Progress
    collectives: Collectives
    waits: dict[Process, Wait]

    def find(self) -> list[Meeting]:
        meetings: dict[Hashable, Meeting] = {}
        positions: defaultdict[Group, dict[int, Meeting]] = defaultdict(dict)
        for process, wait in self.waits.items():
            for key, operation in self._keys(process, wait):
                if key not in meetings:
                    meetings[key] = self._open(process, operation, wait)
                meetings[key].waiters.append(process)
        for meeting in meetings.values():
            if meeting.group and meeting.operation and not meeting.is_transfer:
                positions[meeting.group][meeting.operation.seq or 0] = meeting
            elif meeting.group and meeting.operation and meeting.operation.peer is None:
                alone = meeting.waiters if len(meeting.waiters) == 1 else []
                meeting.unknown = [p for p in meeting.group.members if p not in alone]
        open_ended = [m for group, own in positions.items() for m in self._call_roll(group, own)]
        for meeting in open_ended[:IN_FULL]:
            meeting.unknown = self._not_waiting
        return list(meetings.values())

    def _keys(self, process: Process, wait: Wait) -> Iterator[tuple[Hashable, Operation | None]]:
        for operation in wait.operations:
            is_transfer = operation.name in POINT_TO_POINT
            if is_transfer and operation.peer is not None:
                yield (process, id(operation)), operation
            elif is_transfer and self.collectives.groups[operation.group].members_known:
                yield (operation.group, operation.name), operation
            elif not is_transfer and operation.seq is not None:
                yield (operation.group, operation.seq), operation
            else:
                yield frozenset(), None
        if not wait.operations:
            yield frozenset(self._named_peers(wait)), None

    def _named_peers(self, wait: Wait) -> list[Process]:
        if wait.holder is not None:
            return [wait.holder]
        peers = wait.remark.peers if wait.remark and not wait.operations else ()
        return [peer for peer in peers if peer not in self.waits]

    def _open(self, process: Process, operation: Operation | None, wait: Wait) -> Meeting:
        if operation is None:
            return self._somewhere(self._named_peers(wait))
        meeting = Meeting(operation, self.collectives.groups[operation.group])
        if meeting.is_transfer and operation.peer is not None:
            self._place_peer(meeting, process, operation, operation.peer)
        return meeting

    def _somewhere(self, peers: list[Process]) -> Meeting:
        """A wait of unknown position: for the named peers, or else for whoever is not waiting."""
        meeting = Meeting(absent=list(peers))
        for process in [] if peers else self._not_waiting:
            seen = process in self.processes.stacks or process in self.processes.states
            (meeting.absent if seen else meeting.unknown).append(process)
        return meeting

    def _call_roll(self, group: Group, meetings: dict[int, Meeting]) -> Iterator[Meeting]:
        """Places the members, and yields the meetings that can only lack unlisted ones."""
        issued = {member: self.collectives.issued(member, group) for member in group.members}
        in_order = sorted(meetings)
        for seq in in_order[:IN_FULL]:
            meeting = meetings[seq]
            for member, count in issued.items():
                self._place_member(meeting, group, seq, member, count)
            found_none = not (meeting.absent or meeting.queued or meeting.unknown or meeting.passed)
            if found_none and not group.members_known and not group.is_default:
                yield meeting
        # A later position lacks those who stopped just before it, and through them all the rest.
        for member, count in issued.items() if len(in_order) > IN_FULL else ():
            following = bisect_left(in_order, (count or 0) + 1)
            if count is not None and IN_FULL <= following < len(in_order):
                meetings[in_order[following]].absent.append(member)

    def _place_member(
        self, meeting: Meeting, group: Group, seq: int, member: Process, issued: int | None
    ) -> None:
        own = group.positions.get(seq, {}).get(member)
        if issued is None:
            # One that is known to wait, we know not where, may well be waiting here.
            if member not in self.waits or self.waits[member].operations:
                meeting.unknown.append(member)
        elif issued < seq:
            meeting.absent.append(member)
        elif own.state == "done" if own else group.finished.get(member, 0) >= seq:
            meeting.passed.append(member)
        elif self._is_held_back(member, own) if own else self.progress.is_frozen(member):
            meeting.queued.append(member)

    def _place_peer(self, meeting: Meeting, process: Process, half: Operation, peer: int) -> None:
        end = (peer, half.group, "recv" if half.name == "send" else "send", half.tag)
        posted = self._unfinished_halves
        other_half = posted.get((*end, process)) or posted.get((*end, None))
        # A send that nobody has waited for looks unfinished, long after it was received.
        counts = self._issued_halves
        is_stale = 0 < counts[(*end, process)] < (half.seq or 0) and not counts[(*end, -1)]
        if other_half and not is_stale:
            if self._is_held_back(peer, other_half):
                meeting.queued.append(peer)
        elif not self.collectives.covers(peer).all_unfinished:
            meeting.unknown.append(peer)
        elif half.seq is not None and counts[(*end, process)] >= half.seq:
            meeting.passed.append(peer)
        else:
            meeting.absent.append(peer)

    @cached_property
    def _unfinished_halves(self) -> dict[Hashable, Operation]:
        return {
            (process, op.group, op.name, op.tag, op.peer): op
            for process, unfinished in self.collectives.unfinished.items()
            for op in reversed(unfinished)
        }

    @cached_property
    def _issued_halves(self) -> Counter[Hashable]:
        counts: Counter[Hashable] = Counter()
        for group in self.collectives.groups.values():
            for process, view in group.views.items():
                for name, peer, tag, count in view.transfers:
                    counts[process, group.name, name, tag, peer] += count
        return counts

    def _is_held_back(self, process: Process, operation: Operation) -> bool:
        """Whether a process issued this but cannot take part in it yet."""
        if (wait := self.waits.get(process)) is None:
            return self.progress.is_frozen(process) or process in self.processes.exits
        if not wait.operations or operation in wait.operations or not operation.is_unfinished:
            return False
        if self.collectives.groups[operation.group].on_host:
            return False
        unfinished = self.collectives.unfinished[process]
        return (
            operation in unfinished
            and wait.operations[0] in unfinished[: unfinished.index(operation)]
        )

    @cached_property
    def _not_waiting(self) -> list[Process]:
        processes = self.processes
        seen = dict.fromkeys((*processes.stacks, *processes.states))
        dumped = [p for p in seen if not is_rank(p) and self._may_be_awaited(p)]
        ranks = list(range(processes.world))
        # With unnamed waiters about, an unmentioned rank may be one of them.
        if not all(map(is_rank, self.waits)):
            ended = {rank for rank, exit_ in processes.exits.items() if exit_.by_launcher}
            if self.course.unnamed_victims > processes.world - len(ended):
                ended = set()
            ranks = [rank for rank in ranks if rank in processes.stacks or rank in ended]
        in_a_call = {process for process, wait in self.waits.items() if not wait.lock}
        return [process for process in (*ranks, *dumped) if process not in in_a_call]

    def _may_be_awaited(self, unnamed: Process) -> bool:
        """faulthandler prints a stack, with no rank, for each victim that its watchdog aborts."""
        stacks = self.processes.stacks.get(unnamed, [])
        is_a_victim = any(not s.who.pid and s.cite.source in self._aborted_in for s in stacks)
        return self.processes.activity(unnamed).means != "supervise" and not is_a_victim

    @cached_property
    def _aborted_in(self) -> set[str]:
        exits = self.processes.exits.items() if self.course.complaints else ()
        return {end.cite.source for p, end in exits if end.signal == "SIGABRT" and not is_rank(p)}
