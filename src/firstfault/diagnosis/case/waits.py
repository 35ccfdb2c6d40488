"""What each process is blocked in, from whichever source shows it best."""

from itertools import takewhile
from typing import NamedTuple

from firstfault.diagnosis.case.activity import (
    LEAVING,
    WAITS_FOR_PEERS,
    Activity,
    activity_of,
    user_line,
)
from firstfault.diagnosis.case.collectives import Collectives
from firstfault.diagnosis.case.course import Course
from firstfault.diagnosis.case.messages import VICTIM_KINDS, Remark
from firstfault.diagnosis.case.processes import Process, Processes, is_clean
from firstfault.diagnosis.case.progress import Progress
from firstfault.diagnosis.case.threads import waits_for_peers, will_time_out
from firstfault.evidence import POINT_TO_POINT, Cite, Evidence, Frame, Operation, Stack

PERSISTENT = 30
"""torch repeats some warnings every second; a rank that is leaving prints only a few."""


class Wait(NamedTuple):
    operations: tuple[Operation, ...] = ()
    """Empty where only a stack or an error message shows the wait."""
    activity: Activity = Activity()
    frames: tuple[Frame, ...] = ()
    """Where the host waits, which on a GPU is often not where the collective was issued."""
    cite: Cite | None = None
    remark: Remark | None = None
    """The timeout or lost connection that ended the wait."""
    held: bool = False
    """It is alive and inside the wait, which has no timeout of its own."""
    in_main_thread: bool = False
    has_free_thread: bool = False
    listens: bool = False
    """Another of its threads waits for peers too, and any of them may set that one going."""
    lock: str = ""
    """The path of the file lock that it waits for, in place of any collective."""
    holder: Process | None = None

    @property
    def helpless(self) -> bool:
        return self.held and not self.has_free_thread

    @property
    def is_rendezvous(self) -> bool:
        said = self.remark is not None and self.remark.cause == "rendezvous"
        means = self.activity.means
        return not self.operations and (means == "rendezvous" or (said and means is None))

    @property
    def site(self) -> tuple[Frame, ...]:
        """Where the operation was issued or, failing that, where the host waits."""
        return next((op.frames for op in self.operations if op.frames), self.frames)

    @property
    def call(self) -> str:
        """The function that the stack shows it in; empty where no frame names one."""
        if self.is_rendezvous:
            return "init_process_group"
        if self.is_unnumbered and not self.activity.operation:
            return self.operations[0].name
        return "backward" if self.activity.means == "backward" else self.activity.operation

    @property
    def is_unnumbered(self) -> bool:
        """Old torch's watchdog names the collective, but not its position."""
        return any(op.seq is None and op.name not in POINT_TO_POINT for op in self.operations[:1])

    @property
    def was_given_up(self) -> bool:
        return self.remark is not None or any(op.state != "pending" for op in self.operations)


def find_waits(
    processes: Processes, course: Course, progress: Progress, collectives: Collectives
) -> dict[Process, Wait]:
    if course.exit_code == 0 and not progress.living:
        return {}
    complaints = _best_complaints(processes, course)
    past = set(complaints)
    if not progress.living:
        past |= collectives.timelines.keys() | processes.stacks.keys()
    counted = _counted_but_unlisted(collectives)
    found = {
        process: _past_wait(processes, collectives, process, complaints.get(process), counted)
        for process in sorted(past - progress.living.keys())
    }
    for process in progress.living:
        able = not (progress.is_debugged(process) or progress.is_frozen(process))
        if able and progress.has_settled(process):
            found[process] = _present_wait(processes, progress, collectives, process)
    return {process: wait for process, wait in found.items() if wait}


def with_lock_waits(
    waits: dict[Process, Wait], evidence: Evidence, processes: Processes, progress: Progress
) -> dict[Process, Wait]:
    """A sample of the locks says nothing of a job that has since ended by itself."""
    locked = {}
    for each in evidence.lock_waits if waits or progress.living else ():
        process, holder = (processes.identify(who, each.cite) for who in (each.who, each.holder))
        stack = processes.stack(process)
        frames = stack.frames if stack else ()
        locked[process] = Wait(frames=frames, cite=each.cite, lock=each.path, holder=holder)
    return waits | {process: wait for process, wait in locked.items() if process not in waits}


def _best_complaints(processes: Processes, course: Course) -> dict[Process, Remark]:
    def worth(remark: Remark) -> tuple[bool, bool, bool]:
        return remark.kind == "timeout", bool(remark.peers), bool(remark.event.frames)

    best: dict[Process, Remark] = {}
    for remark in course.complaints or _last_warnings(processes, course):
        best[remark.process] = max(best.get(remark.process, remark), remark, key=worth)
    return best


def _last_warnings(processes: Processes, course: Course) -> list[Remark]:
    """A log of a job that still hangs may end in mere warnings that a peer is missing."""
    # Ranks that have done their work leave one by one, and the last ones notice.
    leaving = course.has_worked and not course.ended_badly
    return [
        remark
        for remark in processes.remarks
        if remark.kind in VICTIM_KINDS
        and not remark.outer.in_thread
        and not is_clean(processes.exits.get(remark.process))
        and course.is_last_word(remark.event.cite)
        and not (leaving and remark.kind == "peer-lost" and remark.outer.count < PERSISTENT)
    ]


def _counted_but_unlisted(collectives: Collectives) -> dict[Process, tuple[Operation, ...]]:
    """Waits that only a log's last enqueued and last completed work show."""
    found: dict[Process, tuple[Operation, ...]] = {}
    for group in collectives.groups.values():
        for process, finished in group.finished.items():
            listed = collectives.covers(process).all_unfinished
            if not listed and group.issued.get(process, 0) > finished:
                peers = group.positions.get(finished + 1, {})
                name = next((op.name for op in peers.values()), "collective")
                cite = collectives.cite(process, group)
                found[process] = (Operation(group.name, name, finished + 1, "pending", cite=cite),)
    return found


def _past_wait(
    processes: Processes,
    collectives: Collectives,
    process: Process,
    remark: Remark | None,
    counted: dict[Process, tuple[Operation, ...]],
) -> Wait | None:
    stack = processes.stack(process)
    frames = stack.frames if stack else _traceback(processes, remark)
    activity = activity_of(frames)
    operations = tuple(collectives.unfinished.get(process, ()))
    if collectives.covers(process).all_unfinished:
        operations = _front(collectives, operations, activity)
    operations = operations or counted.get(process, ())
    ended_there = stack is not None and stack.signal in (None, "SIGTERM", "SIGABRT")
    if not (operations or remark or (ended_there and activity.means in WAITS_FOR_PEERS)):
        return None
    cite = operations[0].cite if operations else None
    cite = cite or (remark.event.cite if remark else stack.cite if stack else None)
    return Wait(operations, activity, frames, cite, remark)


def _traceback(processes: Processes, remark: Remark | None) -> tuple[Frame, ...]:
    """The Python frames of the victim's error, which the watchdog's own line lacks."""
    own = [remark, *processes.remarks_of.get(remark.process, [])] if remark else []
    stacks = (r.event.frames for r in own if r.kind not in ("noise", "cause", "exception"))
    python = (tuple(frame for frame in frames if not frame.native) for frames in stacks)
    return next((frames for frames in python if frames), ())


def _front(
    collectives: Collectives, unfinished: tuple[Operation, ...], activity: Activity
) -> tuple[Operation, ...]:
    """The unfinished operations that hold a process up; later ones merely queue behind them."""
    holding = (n for n, op in enumerate(unfinished) if _holds_up(op, collectives, activity))
    if (start := next(holding, None)) is None:
        return ()
    first = unfinished[start]
    if first.name not in POINT_TO_POINT:
        queue = (op for op in unfinished if op.name not in POINT_TO_POINT)
        return (next(op for op in queue if op.group == first.group),)
    batch = takewhile(lambda op: op.name in POINT_TO_POINT and op.coalesced, unfinished[start:])
    return tuple(batch) or (first,)


def _holds_up(operation: Operation, collectives: Collectives, activity: Activity) -> bool:
    """Unfinished is not waiting: a receive may be posted early, a collective left to overlap."""
    if operation.awaited or not operation.is_async or operation.state != "pending":
        return True
    on_gpu = collectives.groups[operation.group].on_gpu
    if on_gpu and activity.means in ("gpu-wait", "launch", "backward", "collective"):
        return True
    if operation.name in POINT_TO_POINT:
        return operation.awaited is None and activity.means == "work-wait"
    if operation.issuer:
        # These libraries wait in C++, where no record is made of it.
        return activity.means in (None, "backward", "collective", "work-wait")
    return operation.awaited is None and activity.means in ("work-wait", "collective", "backward")


def _present_wait(
    processes: Processes, progress: Progress, collectives: Collectives, process: Process
) -> Wait | None:
    stack, activity = processes.stack(process), processes.activity(process)
    frames = stack.frames if stack else ()
    others = [other for other in processes.stacks.get(process, []) if other is not stack]
    listeners = [other for other in others if waits_for_peers(other)]
    wait = Wait(
        activity=activity,
        frames=frames,
        cite=stack.cite if stack else None,
        held=stack is not None and not will_time_out(stack),
        in_main_thread=stack is not None and bool(stack.main),
        has_free_thread=bool(progress.free_threads(process)),
        listens=bool(listeners),
    )
    unfinished = tuple(
        operation
        for operation in collectives.unfinished.get(process, [])
        # On the host, an operation that failed has returned to its caller, who may handle that.
        if (operation.state == "pending" or collectives.groups[operation.group].on_gpu)
        and not _is_a_listeners(operation, wait, listeners)
    )
    if operations := _front(collectives, unfinished, activity):
        return _recorded_wait(progress, collectives, process, wait._replace(operations=operations))
    if processes.has_reached(process, "joining") and not processes.has_reached(process, "joined"):
        cite = processes.milestones[process]["joining"].cite
        return wait._replace(activity=Activity("rendezvous"), cite=cite)
    if wait.call in ("init_process_group", "new_group"):
        return wait
    unrecorded = _may_wait_unrecorded(progress, collectives, process, wait)
    return wait._replace(held=False) if unrecorded else None


def _may_wait_unrecorded(
    progress: Progress, collectives: Collectives, process: Process, wait: Wait
) -> bool:
    """No record holds every operator, backend and library, so the stack is believed too."""
    activity = wait.activity
    if not collectives.covers(process).all_unfinished:
        return activity.means in WAITS_FOR_PEERS | {"work-wait"}
    if progress.is_moving(process):
        return False
    if activity.means == "gpu-wait":
        return process in progress.wait_unrecorded
    last = collectives.timelines[process].operations[-1:]
    is_unfollowed = any(operation.state == "unknown" for operation in last)
    # A Work's wait() is native, unlike that of a future, a process or Ray.
    innermost = [frame for frame in wait.frames if not frame.native][-1:]
    if activity.means == "work-wait" and any(".wait(" in frame.code for frame in innermost):
        return True
    return activity.means in ("collective", "launch") or (
        is_unfollowed and activity.means in ("backward", "work-wait")
    )


def _is_a_listeners(operation: Operation, wait: Wait, listeners: list[Stack]) -> bool:
    """Whether another thread than the leading one is the one that waits for this."""
    site = user_line(operation.frames)
    if not listeners or site == user_line(wait.frames):
        return False
    in_a_call = wait.activity.means in ("collective", "launch", "work-wait")
    at_its_site = any(site == user_line(listener.frames) for listener in listeners)
    return at_its_site or (bool(operation.awaited) and not in_a_call)


def _recorded_wait(
    progress: Progress, collectives: Collectives, process: Process, wait: Wait
) -> Wait | None:
    state, first, means = progress.living[process], wait.operations[0], wait.activity.means
    group, moving = collectives.groups[first.group], progress.is_moving(process)
    inside = means in WAITS_FOR_PEERS | LEAVING | {"work-wait"}
    elsewhere = not inside and (means is not None or (moving and not wait.helpless))
    if elsewhere and (first.is_async or first.name == "recv"):
        return None
    # On the host, backward() computes on while its first buckets wait.
    computing = means == "backward" and moving and not group.on_gpu
    held = (inside and not computing) or (bool(first.awaited) and not elsewhere)
    return wait._replace(
        cite=first.cite or state.cite, held=wait.held and held and not group.replayed
    )
