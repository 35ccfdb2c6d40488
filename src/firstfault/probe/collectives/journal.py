"""Follows one call from before torch starts it until it has returned, on either route."""

from __future__ import annotations

import _thread
from typing import TYPE_CHECKING, Any, Callable, Sequence

from ..box import layout
from ..box.layout import ASYNC, AWAITED
from ..box.tables import Tables
from ..checks.violations import Violations
from ..gpu.side import GpuSide
from ..hooks.safety import warn
from ..torch_api import internals
from .backlog import Backlog
from .completion import Completion, state_after
from .groups import Groups
from .plans import Plans
from .stopwatch import BURST, BURST_EVERY, Stopwatch

if TYPE_CHECKING:
    from types import FrameType

    from ..box.tables import GroupRow, Plan, Slot
    from ..box.writer import BlackBox
    from ..checks.contexts import Contexts
    from ..checks.races import Races
    from .calls import Operator

_SAMPLE_CONTEXTS_EVERY = 1024


class Journal:
    def __init__(self, box: BlackBox, contexts: Contexts | None) -> None:
        self.active = False
        self._words = box.words
        # Reentrant, because a signal handler may issue a collective while we record another.
        self.lock = _thread.RLock()
        self.gpu = GpuSide(box)
        self.tables = Tables(box)
        self.groups = Groups(self.tables)
        self.plans = Plans(box, self.gpu)
        self.completion = Completion(self.tables, self.gpu)
        self.backlog = Backlog(box, self.tables, self.completion, self.gpu)
        self.stopwatch = Stopwatch(box, self.gpu, self.lock)
        self.violations = Violations(box)
        self.races: Races | None = None
        self.on_call: Callable[[Operator, Sequence[Any], Plan], None] | None = None
        """Looks at a call's tensors before torch does."""
        self.in_call = 0
        self.captured: list[Plan] | None = None
        """The collectives of the CUDA graph that is being captured."""
        self._contexts = contexts
        self._next_sample = 1

    def guarded(self, action: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(*args: Any, **kwargs: Any) -> Any:
            if self.active:
                try:
                    with self.lock:
                        return action(*args, **kwargs)
                except Exception as error:
                    self.give_up(error)
            return None

        return guarded

    def give_up(self, error: Exception) -> None:
        """A record with a gap would make this rank look absent, so it is disowned."""
        self.active = False
        self._words[layout.RECORDING] = 0
        self.let_go()
        warn("record collectives", error)

    def let_go(self) -> None:
        """Drop every torch object, so that the process is torn down as it would be without us."""
        self.backlog.is_unhooked = False
        self.completion.let_go()
        self.groups.let_go()

    def begin(
        self,
        call: Operator,
        args: Sequence[Any],
        process_group: Any,
        device_type: str,
        caller: FrameType | None,
        key: tuple[Any, ...] | None,
    ) -> Slot | None:
        """Writes a call into the box. None for one that we do not record."""
        with self.lock:
            if self.completion.polled:
                self.completion.poll_gloo()
            plan = self.plans.known.get(key)  # type: ignore[arg-type]
            if plan is None:
                entry = self._begin_anew(call, args, process_group, device_type, caller, key)
                if entry is None:
                    return None
                plan = entry.plan
            else:
                self.settle(plan.group)
                entry = self.tables.issue(plan)
            self.in_call += 1
            plan.group.in_call += 1
            self.backlog.recorded(entry)
        # Without the lock: a stuck GPU can block any call that queues work on it.
        if self.on_call is not None:
            self.on_call(call, args, plan)
        self.mark_start(entry)
        if not self.backlog.hurried or entry.seq % BURST_EVERY < BURST:
            entry.is_timed = True
            if plan.waiting == AWAITED and plan.group.batch is None:
                self.stopwatch.start(entry)
            elif plan.is_bucket:
                self.stopwatch.start_bucket(entry)
        return entry

    def returned(self, call: Operator, args: Sequence[Any], entry: Slot, work: Any) -> None:
        plan = entry.plan
        group = plan.group
        with self.lock:
            self.in_call -= 1
            group.in_call -= 1
            expected = group.counted + 1
            group.recount()
            plan.can_be_late &= group.counted in (0, expected)
            if entry.suspicion is not None:
                self.violations.withdraw(entry.suspicion)
            if entry.serial >= self._next_sample:
                self.sample_contexts()
            if self.races is not None and not plan.flags & (layout.CAPTURED | layout.IN_BACKWARD):
                self.races.issued(call, args, entry, work)
            if not plan.on_nccl:
                self.completion.track(entry, work)
            elif plan.flags & layout.CAPTURED:
                self.tables.finish(entry)
            elif group.batch is not None:
                self.tables.set_waiting(entry, ASYNC)
                group.batch.append(entry)
            elif plan.waiting != AWAITED:
                self.completion.track_nccl((entry,), work)
            else:
                self.completion.track_by_counter(entry)
        if plan.waiting == AWAITED and (plan.on_nccl or not entry.open):
            if entry.since:
                self.stopwatch.stop((entry,))
            if entry.open and not plan.is_counted and group.batch is None:
                self.mark_end(entry)

    def mark_start(self, entry: Slot) -> None:
        if entry.plan.on_our_gpu and self.gpu.marks is not None:
            self.gpu.marks.before(entry.serial)

    def mark_end(self, entry: Slot) -> None:
        """For an operation on the current stream, whose end nothing else tells."""
        marks = self.gpu.marks
        if not (entry.plan.on_our_gpu and marks is not None and marks.after(entry.serial)):
            with self.lock:
                self.tables.finish(entry, layout.UNKNOWN_END)

    def refused(
        self,
        call: Operator,
        args: Sequence[Any],
        entry: Slot | None,
        counted: Plan | None,
        error: BaseException,
    ) -> None:
        """torch raised. The call has an `entry`, or was only `counted`, or was not recorded."""
        if entry is not None:
            self.in_call -= 1
            entry.plan.group.in_call -= 1
        if counted is not None:
            group = counted.group
            self.settle(group)
            if group.backlog and group.backlog[-1][1] == group.issued:
                plan, seq, serial, _ = group.backlog.pop()
                self.backlog.write(group)
                entry = self.tables.record(plan, seq, serial)
        if entry is None:
            return
        self.stopwatch.cancel(entry)
        entry.plan.group.recount()
        self.violations.explain_refusal(call, entry, args, error)
        took_part = call.operator == "monitored_barrier_" or "/gloo/" in str(error)
        if took_part or internals.is_transport_error(error):
            self.tables.finish(entry, state_after(error))
        else:
            self.tables.withdraw(entry)

    def settle(self, group: GroupRow) -> None:
        """Call it before anything else takes a position in the group."""
        if group.untallied or self.backlog.is_unhooked:
            is_between_calls = not (group.in_call or self.plans.captures) and group.batch is None
            self.plans.from_native_code |= self.backlog.settle(group, is_between_calls)

    def settle_all(self) -> None:
        for group in self.groups.recorded():
            self.settle(group)

    def find_group(self, process_group: Any) -> GroupRow | None:
        try:
            name = process_group.group_name
        except RuntimeError:
            return None  # It was made by hand, and torch.distributed does not know it.
        if name not in self.groups.by_name:  # It was made in a way that we do not follow.
            self.refresh_groups()
        return self.groups.by_name.get(name)

    def refresh_groups(self) -> None:
        for group in self.groups.refresh():
            self.plans.known.clear()
            self.settle(group)
            self.backlog.write(group)
            self.completion.group_destroyed(group)
            self.completion.release_transit()

    def sample_contexts(self) -> None:
        serial = self.tables.serial
        self._next_sample = serial + min(serial, _SAMPLE_CONTEXTS_EVERY)
        if self._contexts is not None:
            self._contexts.sample()

    def _begin_anew(
        self,
        call: Operator,
        args: Sequence[Any],
        process_group: Any,
        device_type: str,
        caller: FrameType | None,
        key: tuple[Any, ...] | None,
    ) -> Slot | None:
        group = None if device_type == "meta" else self.find_group(process_group)
        if group is None:
            return None
        self.settle(group)
        plan = self.plans.make(call, args, group, device_type, caller)
        if plan.flags & layout.CAPTURED:
            self.tables.note_gaps(group)
            if self.captured is not None:
                self.captured.append(plan)  # It takes its position at each replay.
                return None
        elif key is not None:
            self.plans.remember(key, plan)
        entry = self.tables.issue(plan)
        plan.can_be_late &= bool(plan.counter) and self.races is None
        inputs, outputs = call.tensors(args)
        entry.suspicion = self.violations.inspect(call, entry, inputs, outputs)
        if device_type == "cuda" and self._contexts is not None and (inputs or outputs):
            self._contexts.note_collective_on((inputs or outputs)[0].get_device())
        return entry
