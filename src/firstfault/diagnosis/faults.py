"""What a rule can find. Plain data: narrative/ has the words for each type."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import ClassVar, Literal, NamedTuple

import msgspec

from firstfault.catalog import CauseId, Restart
from firstfault.diagnosis.case.collectives import Group
from firstfault.diagnosis.case.failures import Failure
from firstfault.diagnosis.case.meetings import Meeting
from firstfault.diagnosis.case.messages import Remark
from firstfault.diagnosis.case.moment import Moment
from firstfault.diagnosis.case.paths import Parting
from firstfault.diagnosis.case.problems import Problem
from firstfault.diagnosis.case.processes import Process
from firstfault.diagnosis.case.waits import Wait
from firstfault.diagnosis.standing import Standing
from firstfault.evidence import (
    BadSpell,
    Cite,
    Event,
    Frame,
    GpuContext,
    LoggedValue,
    NodeSilence,
    Operation,
    Pace,
    Replica,
    Sample,
    Stack,
    StartUp,
    Violation,
)

Status = Literal["crashed", "hung", "completed", "running", "unknown"]
MOST_FINDINGS = 8


class Gap(Enum):
    """What keeps a fault from being proven. grade.py says how much each one costs."""

    PARTIAL_INPUT = auto()
    UNSURE_RANK = auto()
    OTHER_READINGS = auto()
    """What was seen has other plausible causes."""
    WORK_FOLLOWS = auto()
    WEAK_SIGN = auto()
    """It rests on something that healthy jobs show too, or that says nearly nothing."""
    GUESSED_RANK = auto()


def gaps_where(conditions: Mapping[Gap, object]) -> frozenset[Gap]:
    return frozenset(gap for gap, holds in conditions.items() if holds)


class Fault(msgspec.Struct, frozen=True, kw_only=True, eq=False):
    kind: ClassVar[Literal["error", "wait", "record", "nothing"]] = "nothing"
    """A process failed, ranks are held up, the records show something amiss, or none of these."""

    cause: CauseId
    standing: Standing
    gaps: frozenset[Gap]
    status: Status = "unknown"
    """What it makes of a job that has nothing else to show how it stands."""
    culprits: frozenset[Process] = frozenset()
    victims: frozenset[Process] = frozenset()
    others: frozenset[Process] = frozenset()
    """Whose state it also accounts for, without making them victims."""
    hosts: tuple[str, ...] = ()
    """Only for a fault of nodes; otherwise they follow from the culprits."""
    site: tuple[Frame, ...] = ()
    """The stack that gives the location."""
    onset: Moment | None = None
    restart: Restart | None = None
    """Where the evidence knows better than the cause's entry."""
    decisive: bool = False
    """It explains its cause's effects even where they were reported more loudly."""
    ended_a_hang: bool = False
    """It struck a job that was already held up, so the wait comes first."""
    notable: bool = False
    """Worth a finding beside another verdict, since fixing that would leave it in place."""
    traps: tuple[frozenset[Process], ...] = ()
    """Sets of processes that can never go on, once all of a set are blocked in every thread."""
    overdue: bool = False
    """It has held ranks up for longer than the user allows."""
    parting: Parting | None = None
    """Where ranks went different ways through the program."""

    @property
    def involves(self) -> frozenset[Process]:
        return self.culprits | self.victims | self.others


class Holdup(Fault, frozen=True, kw_only=True):
    kind = "wait"
    status: Status = "hung"


NamedBy = Literal["error", "lost-peer", "launcher", "elimination", "watchdog", "odd-model"]
"""What ties an error to its ranks."""


class Crash(Fault, frozen=True, kw_only=True):
    kind = "error"
    status: Status = "crashed"
    problem: Problem
    told: Failure
    """Of its failures, the one that says most."""
    effects: tuple[Failure, ...]
    named_by: NamedBy
    hours_apart: int
    """Of a kernel's line: how far from the job's failure it was logged, if far at all."""


Aspect = Literal["operation", "size", "dtype", "root", "reduce op"]


class Mismatch(Fault, frozen=True, kw_only=True):
    kind = "record"
    group: Group
    seq: int
    aspect: Aspect
    sides: tuple[dict[Process, Operation], ...]
    """The largest first."""
    is_unfinished: bool
    parted_at: Operation | None = None
    """The odd side's call with which the ranks fell out of step, if that was before `seq`."""
    garbled: frozenset[Process] = frozenset()
    """Those that got other data than they asked for, and came no further."""


class LoneCall(Holdup, frozen=True, kw_only=True):
    meetings: tuple[Meeting, ...]
    """The culprits', and that of the others unless they have finished."""


class Link(NamedTuple):
    waiter: Process
    meeting: Meeting
    awaited: Process


class Skip(NamedTuple):
    """The awaited rank went on without its half of a transfer."""

    link: Link
    name: str
    usual: Operation | None
    """That half in an earlier round, where the records show that this round lacks it."""


class Deadlock(Holdup, frozen=True, kw_only=True):
    skip: Skip | None = None
    cycles: int
    links: tuple[Link, ...]
    """One way round the first cycle."""


class Absent(Holdup, frozen=True, kw_only=True):
    lead: Process
    """The culprit that stands for the rest."""
    meetings: tuple[Meeting, ...]
    """Those that it holds up, the nearest first."""
    exit_call: tuple[Frame, ...]
    is_majority: bool
    """More ranks are absent than wait, so the call itself may be the mistake."""


class Laggard(Holdup, frozen=True, kw_only=True):
    """Ranks that are still in an operation which their peers have finished."""

    meetings: tuple[Meeting, ...]
    has_root: bool
    """The first is one that some members can finish before others begin."""


class StuckGpu(Holdup, frozen=True, kw_only=True):
    """Every host has issued a collective, and some GPUs have not reached it."""

    meeting: Meeting
    calls: dict[Process, Operation]
    """The culprits'."""


class PartedGroups(Holdup, frozen=True, kw_only=True):
    namesakes: tuple[Group, Group] | None = None
    """The odd group and the usual one, which their members know by one name."""
    calls: tuple[int | None, int] | None = None
    """How often the culprit and the others have entered new_group."""


class Places(Holdup, frozen=True, kw_only=True):
    """Every rank waits, and only their stacks can be compared."""

    shape: Literal[
        "all-transfer", "unpaired", "skipped-transfer", "minority", "one-call", "ahead", "differ"
    ]
    sides: tuple[tuple[Process, ...], ...]
    """The ranks at each place; the largest first, except that a skipped transfer leads."""


class UnnamedPlaces(Holdup, frozen=True, kw_only=True):
    calls: dict[str, Remark]
    """One timeout for each call that ranks waited in."""


class Standstill(Holdup, frozen=True, kw_only=True):
    """Everyone in sight waits, and nothing shows for whom."""

    shape: Literal[
        "no-rendezvous",
        "lost-peer",
        "early-exit",
        "unlisted",
        "all-joined",
        "all-reached",
        "unknown",
    ]
    meetings: tuple[Meeting, ...]
    """The most telling first."""
    wait: Wait
    is_first_contact: bool
    """It is the job's first collective on GPUs, and rank 0, which is often late, waits too."""


class StuckExit(Holdup, frozen=True, kw_only=True):
    stuck: frozenset[Process]
    """Those that are leaving. The culprits are others where these wait for them."""
    finished: bool
    threads: tuple[Stack, ...]
    """The user's threads that keep the first of them alive."""


class NoProgress(Holdup, frozen=True, kw_only=True):
    """The job took steps and now takes none. Its ranks are the `others`."""

    places: tuple[tuple[tuple[Frame, ...], tuple[Process, ...]], ...]
    """Where they are, and who is there; the commonest first."""


class LostNode(Holdup, frozen=True, kw_only=True):
    nodes: tuple[NodeSilence, ...]
    """The longest silent first."""


class Unresponsive(Holdup, frozen=True, kw_only=True):
    """NCCL's own health check could not reach them."""


class OddStack(Holdup, frozen=True, kw_only=True):
    """No stack shows a wait for peers, as with Python-only stacks of a GPU job."""

    stack: Stack
    most: frozenset[Process]
    """The processes at the commonest line."""


class Misuse(Fault, frozen=True, kw_only=True):
    kind = "record"
    violation: Violation


class StrayContext(Fault, frozen=True, kw_only=True):
    kind = "record"
    contexts: tuple[GpuContext, ...]


class Spell(NamedTuple):
    """The latest steps of `Case.critical_path`, in which something has been costing time."""

    first: int
    """An index of its steps; 0 where no beginning was seen."""
    steps: int
    late_steps: int
    lost: float
    """The share of the step time."""
    step_s: float
    cost_s: float
    """In an average step, or in as much of it as was timed."""
    has_worsened: bool
    """The steps before were already worth telling."""


class Lateness(Fault, frozen=True, kw_only=True):
    shape: Literal["ranks", "stage", "changing", "transfers"]
    spell: Spell
    stages: tuple[int, ...] = ()


class UnfinishedStart(Fault, frozen=True, kw_only=True):
    last: StartUp
    missing: tuple[int, ...] = ()
    repeated: tuple[int, ...] = ()
    """The ranks that more than one line announced."""


class GilDeadlock(Fault, frozen=True, kw_only=True):
    holder: Stack
    """The thread that keeps the GIL while it waits for a lock."""
    asker: Stack


class UnknownError(Fault, frozen=True, kw_only=True):
    errors: tuple[Event, ...]


Fate = Literal["reached", "skipping", "ended", "survived"]
"""A bad value reached the weights, has every step dropped, ended the job, or did none of these."""


class NonFinite(Fault, frozen=True, kw_only=True):
    kind = "record"
    fate: Fate
    first: BadSpell | LoggedValue
    cite: Cite
    climb: tuple[float, float] | None
    """From and to where the loss had been climbing."""
    ending: Failure | None
    together: frozenset[Process] = frozenset()
    """The ranks that had it first."""
    overflow: BadSpell | None = None
    """The finite values whose sum was not."""
    gradient: BadSpell | None = None
    skipping: BadSpell | None = None
    checked: bool = False
    saw_loss: bool = False
    """The loss of that rank was watched."""
    last_stage: frozenset[Process] = frozenset()
    """The only ranks that have a loss, where the stages before them may have passed it on."""
    out_of_step: bool = False
    """The ranks have taken different numbers of steps, so none is known to be first."""
    mended: BadSpell | None = None
    """Weights that were NaN, and finite again later."""


class Divergence(Fault, frozen=True, kw_only=True):
    kind = "record"
    replica: Replica
    parts: tuple[int, ...]
    """Those that parted first."""
    equal: dict[Process, Sample] | None
    apart: dict[Process, Sample]
    updates: dict[Process, int]
    """The optimizer steps in between. This and `rates` are empty where all ranks agree."""
    rates: dict[Process, tuple[str, ...]]
    cite: Cite


class OnlyTraces(Fault, frozen=True, kw_only=True):
    """The input shows how fast the job ran, and nothing of how it ended."""

    is_slow: bool


class BareCleanUp(Fault, frozen=True, kw_only=True):
    """The job did not end well, and all that the input has is the tidying after it."""

    cites: tuple[Cite, ...]


class NoFault(Fault, frozen=True, kw_only=True):
    shape: Literal[
        "exited",
        "running",
        "finished",
        "closed",
        "quiet-records",
        "at-work",
        "harmless",
        "empty",
        "nothing",
    ]
    cites: tuple[Cite, ...] = ()


class Running(Fault, frozen=True, kw_only=True):
    paces: tuple[Pace, ...]


class AfterTheWork(Fault, frozen=True, kw_only=True):
    """Another fault, which struck only once the job's work was done."""

    struck: Fault
    timed_out_leaving: bool
    race: tuple[Stack, Stack] | None
    """NCCL's watchdog thread as it aborted, and the thread that was exiting."""
    undestroyed: tuple[Process, ...]
    in_flight: dict[Process, Operation]
