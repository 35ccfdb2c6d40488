"""How the ranks that were alive when sampled are getting on.

What a job left behind has no living rank, so there every wait is overdue and nobody is busy.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property

from firstfault.diagnosis.case.collectives import Collectives
from firstfault.diagnosis.case.processes import Process, Processes
from firstfault.diagnosis.case.threads import can_act, waits_for_autograd
from firstfault.evidence import SETTLED_S, Evidence, ProcessState, Stack

THREADS_TURN_S = 60.0
"""A thread that waits for a timer, a socket or a child shows no progress, and may yet send. A
heartbeat looks the same for ever, so such a thread gets this long, however short the patience."""
_PLACES_OF_A_POLL = 2
_PAUSES_VARY_BY = 1.5


class Progress:
    def __init__(self, evidence: Evidence, processes: Processes, collectives: Collectives) -> None:
        self._processes = processes
        self.living: dict[Process, ProcessState] = processes.states if evidence.watches else {}
        self.patience_s = max((watch.stall_after_s for watch in evidence.watches), default=0)
        self.out_of_touch = {rank for node in evidence.silent_nodes for rank in node.ranks}
        """Their node stopped reporting, so what we know of them is old."""
        seen = processes.states.keys() | processes.exits.keys()
        self.sees_whole_job = len(seen) >= processes.world and not self.out_of_touch
        glimpsed = {p: state for p, state in self.living.items() if state.places is not None}
        self._may_communicate = set() if _stand_still([*glimpsed.values()]) else set(glimpsed)
        on_gpu = {
            process
            for process in self.living
            if collectives.covers(process).all_unfinished and not collectives.unfinished[process]
            if processes.activity(process).means == "gpu-wait"
        }
        self.wait_unrecorded = set() if any(collectives.unfinished.values()) else on_gpu
        """They wait for their GPUs, and no record says for what: perhaps NCCL, called directly."""
        # A long kernel of their own looks the same, unless they all wait while a few do not.
        await_a_few = self.wait_unrecorded and 0 < len(self.living) - len(on_gpu) <= len(on_gpu)
        self._may_compute = set() if await_a_few else on_gpu
        # While no GPU has reached its next collective, nobody waits for anybody.
        queues = (collectives.unfinished.get(process) for process in self.living)
        if all(queue and queue[0].started is False for queue in queues):
            self._may_compute = set(self.living)

    def quiet_s(self, process: Process) -> float:
        """For how long it has neither issued nor finished an operation."""
        if process in self._may_communicate:
            return 0
        return self.living[process].quiet_s if process in self.living else float("inf")

    def has_settled(self, process: Process) -> bool:
        return self.quiet_s(process) >= SETTLED_S

    def is_overdue(self, process: Process) -> bool:
        return self.quiet_s(process) >= self.patience_s

    def is_debugged(self, process: Process) -> bool:
        state = self._processes.states.get(process)
        in_debugger = self._processes.activity(process).means == "debugger"
        return in_debugger or (state is not None and state.in_debugger)

    def is_frozen(self, process: Process) -> bool:
        """It cannot take part in anything, whatever it was doing."""
        state = self._processes.states.get(process)
        stuck = state is not None and state.state in ("stopped", "disk-wait", "unresponsive")
        return stuck or process in self.out_of_touch

    def is_busy(self, process: Process) -> bool:
        """It has lately shown progress of some kind, or a person is at work in it."""
        if process not in self.living or process in self.out_of_touch:
            return False
        is_at_work = self.living[process].idle_s < self.patience_s
        may_be = process in self._may_communicate or process in self._may_compute
        return is_at_work or may_be or self.is_debugged(process)

    def is_moving(self, process: Process) -> bool:
        """It has shown progress just now."""
        return process in self.living and self.living[process].idle_s < SETTLED_S

    def any_busy(self, processes: Iterable[Process] | None = None) -> bool:
        return any(map(self.is_busy, self.living if processes is None else processes))

    def free_threads(self, process: Process) -> list[Stack]:
        """Those of a living rank that can act, besides the leading one."""
        if process not in self.living or self.is_frozen(process):
            return []
        leading, moving = self._processes.stack(process), self.is_moving(process)
        others = (s for s in self._processes.stacks.get(process, []) if s is not leading)
        return [s for s in others if can_act(s, moving) and not waits_for_autograd(s)]

    @cached_property
    def a_thread_may_yet_act(self) -> bool:
        return any(self.quiet_s(p) < THREADS_TURN_S and self.free_threads(p) for p in self.living)


def is_usual_pause(states: Iterable[ProcessState], later_by_s: float = 0) -> bool:
    """Whether ranks have gone about this long without a step before, and then taken another."""
    pauses = [(s.stepless_s, s.longest_pause_s) for s in states if s.stepless_s is not None]
    return bool(pauses) and all(now + later_by_s <= _PAUSES_VARY_BY * most for now, most in pauses)


def _stand_still(states: Sequence[ProcessState]) -> bool:
    """Without records, that is the only sign that ranks have stopped communicating.

    On a GPU it takes half of them, since there a rank that works looks like one that waits.
    """
    still = sum(not s.busy_with and (s.places or 0) <= _PLACES_OF_A_POLL for s in states)
    return 2 * still >= len(states) or (still > 1 and not any(s.on_gpu for s in states))
