"""Finds out when operations finish, without a CUDA call and without keeping GPU memory alive.

- A Gloo collective's Work says so itself.
- On any backend, an operation on the host is finished when its wait() returns.
- An NCCL Work has a result future, which the watchdog completes and which holds no tensor.
- Without a Work, the watchdog's counters tell or, where there are none, a mark that the GPU writes.

Where nothing tells, the end is unknown, and the stacks decide.
The caller holds the lock.
"""

from __future__ import annotations

import weakref
from collections import deque
from typing import TYPE_CHECKING, Any, Sequence

from ..box import layout
from ..box.layout import ASYNC, AWAITED, DONE, FAILED, NOT_AWAITED, PASSED, TIMED_OUT, UNKNOWN_END
from ..box.tables import MOST_UNCONFIRMED
from ..torch_api import internals

if TYPE_CHECKING:
    from ..box.tables import GroupRow, Slot, Tables
    from ..gpu.side import GpuSide

_NCCL_RESULTS = {0: DONE, 1: TIMED_OUT}


def state_after(error: BaseException) -> int:
    text = str(error).lower()
    return TIMED_OUT if "timed out" in text or "timeout" in text else FAILED


class Completion:
    def __init__(self, tables: Tables, gpu: GpuSide) -> None:
        self._tables, self._gpu = tables, gpu
        self.polled: deque[Slot] = deque()
        self.blocking: dict[int, Slot] = {}
        """Blocking Gloo calls, by the id of the Work that their caller is about to wait for."""
        self._nccl_groups: set[GroupRow] = set()
        self.by_work: dict[int, tuple[weakref.ref[Any], Sequence[Slot]]] = {}
        # The caller gets the same Python object only if ours is still alive by then.
        self._in_transit: Any = None

    def track(self, entry: Slot, work: Any) -> None:
        """Follow an operation whose call has returned."""
        plan = entry.plan
        if work is None:
            self._tables.finish(entry, DONE if plan.on_host else UNKNOWN_END)
        elif plan.backend == "gloo" and not plan.is_transfer:
            entry.work = work
            if entry.waiting == AWAITED and plan.site.from_python:
                self.blocking[id(work)] = entry
            else:
                self.polled.append(entry)
                self._hand_over(work, (entry,))
        elif plan.site.from_python and type(work).wait is internals.Work.wait:
            self._hand_over(work, (entry,))
        else:
            self._tables.finish(entry, UNKNOWN_END)

    def track_by_counter(self, entry: Slot) -> None:
        """Follow an NCCL operation without its Work."""
        group = entry.plan.group
        entry.nccl_seq = group.nccl_counter()
        self._tables.set_waiting(entry, entry.waiting & ASYNC)
        group.unconfirmed.append(entry)
        self._nccl_groups.add(group)
        if len(group.unconfirmed) > MOST_UNCONFIRMED:
            self._tables.finish(group.unconfirmed.popleft())

    def track_late(self, entry: Slot, nccl_seq: int, work: Any) -> None:
        """Follow a call of a backlog. Of blocking ones on the host, only the last has a `work`."""
        if entry.plan.is_counted and entry.seq < self._tables.last_finished(entry.plan.group):
            self._tables.finish(entry)  # A GPU finishes a group's collectives in order.
        elif entry.plan.is_counted:
            self.track_by_counter(entry)
            entry.nccl_seq = nccl_seq
        elif work is not None:
            entry.work = work
            self.polled.append(entry)
        else:
            self._tables.finish(entry, DONE if entry.plan.on_host else UNKNOWN_END)

    def put_in_order(self, group: GroupRow) -> None:
        group.unconfirmed = deque(sorted(group.unconfirmed, key=lambda entry: entry.serial))

    def track_nccl(self, entries: Sequence[Slot], work: Any) -> None:
        """Follow one NCCL operation, or a coalesced batch, which has been queued on the GPU."""
        future = work.get_future_result() if hasattr(work, "get_future_result") else None
        for entry in entries:
            entry.future = future
            if future is None and not entry.plan.is_counted:
                self._tables.finish(entry, UNKNOWN_END)
            else:
                self.track_by_counter(entry)
        if work is not None and entries[0].plan.site.from_python:
            self._hand_over(work, entries)

    def entries_of(self, work: Any) -> Sequence[Slot]:
        known = self.by_work.get(id(work))
        if known is None or known[0]() is not work:
            return ()
        if work is self._in_transit:
            self._in_transit = None
        return known[1]

    def wait_ended(self, work: Any, entries: Sequence[Slot], error: BaseException | None) -> None:
        self.by_work.pop(id(work), None)
        for entry in entries:
            plan = entry.plan
            # A Gloo collective outlives wait(timeout).
            has_failed = isinstance(error, RuntimeError) and entry.work is None
            if error is not None and (has_failed or plan.waiting == AWAITED):
                self._tables.finish(entry, state_after(error))
            elif error is None and not plan.on_nccl:
                self._tables.finish(entry, DONE if plan.on_host else UNKNOWN_END)
            else:
                self._tables.set_waiting(entry, entry.waiting & ASYNC)  # Only the stream waits.
        if self.polled:
            self.poll_gloo()

    def lose_sight_of(self, work: Any) -> None:
        """Whoever has its future can wait unseen."""
        for entry in self.entries_of(work):
            self._tables.set_waiting(entry, entry.waiting & ASYNC)
            self._finish_if_only_wait_tells(entry)

    def _finish_if_only_wait_tells(self, entry: Slot) -> None:
        if entry.work is None and not entry.plan.on_nccl:
            self._tables.finish(entry, UNKNOWN_END)

    def poll_gloo(self) -> None:
        """Cheap: it stops at the first that is unfinished."""
        polled = self.polled
        while polled and self._gloo_is_over(polled[0]):
            polled.popleft()

    def _gloo_is_over(self, entry: Slot) -> bool:
        if entry.work is not None and internals.is_completed(entry.work):
            self._tables.finish(entry, _outcome(entry.work))
        return entry.work is None

    def poll(self, read_counters: bool) -> None:
        self.polled = deque(entry for entry in self.polled if not self._gloo_is_over(entry))
        for key, entry in list(self.blocking.items()):
            if self._gloo_is_over(entry):
                del self.blocking[key]
        self._forget_dropped_work()
        progress = None
        for group in list(self._nccl_groups):
            self._confirm_by_futures_and_marks(group)
            if read_counters and any(map(_awaits_counter, group.unconfirmed)):
                progress = internals.nccl_progress() if progress is None else progress
                self._confirm_by_counter(group, progress.get(group.nccl_id))  # type: ignore[arg-type]
            if not group.unconfirmed:
                self._nccl_groups.discard(group)

    def awaits_nccl(self) -> bool:
        return bool(self._nccl_groups)

    def group_destroyed(self, group: GroupRow) -> None:
        """Destroying a group waits for its operations."""
        self.poll(read_counters=False)
        while group.unconfirmed:
            self._tables.finish(group.unconfirmed.popleft())

    def let_go(self) -> None:
        """Drop every torch object, so that the process is torn down as it would be without us."""
        self._in_transit = None
        for entry in (*self.polled, *self.blocking.values()):
            entry.work = None
        self.blocking.clear()
        for group in self._nccl_groups:
            for entry in group.unconfirmed:
                entry.future = None

    def _hand_over(self, work: Any, entries: Sequence[Slot]) -> None:
        self._in_transit = work
        self.by_work[id(work)] = (weakref.ref(work), entries)
        for entry in entries:
            if not entry.waiting & ASYNC:
                waiting = AWAITED
            else:
                # C++ callers, such as DDP's reducer, wait where we cannot see it.
                waiting = ASYNC | NOT_AWAITED if entry.plan.site.from_python else ASYNC
            self._tables.set_waiting(entry, waiting)

    def _forget_dropped_work(self) -> None:
        for key, (reference, entries) in list(self.by_work.items()):
            if reference() is None:
                del self.by_work[key]
                for entry in entries:
                    self._finish_if_only_wait_tells(entry)

    def release_transit(self) -> None:
        self._in_transit = None

    def _confirm_by_futures_and_marks(self, group: GroupRow) -> None:
        # What was queued behind a blocking call cannot have finished before it.
        blocking: list[Slot] = []
        marks = self._gpu.marks
        for entry in group.unconfirmed:
            if entry.future is None:
                blocking.append(entry)
                if not entry.plan.is_counted and marks and marks.stage(entry.serial) == PASSED:
                    self._tables.finish(entry)
            elif entry.future.done():
                state = _NCCL_RESULTS.get(int(entry.future.value()), FAILED)
                if state == DONE:
                    for earlier in blocking:
                        self._tables.finish(earlier)
                    blocking.clear()
                self._tables.finish(entry, state)
        self._drop_finished(group)
        if marks and group.unconfirmed:
            self._tables.set_stage(group.unconfirmed[0], marks.stage(group.unconfirmed[0].serial))

    def _confirm_by_counter(self, group: GroupRow, completed: int | None) -> None:
        # Sends and receives are numbered apart but reported in the same counter, so only a number
        # that one of our pending collectives has means anything.
        blocking = [entry for entry in group.unconfirmed if _awaits_counter(entry)]
        numbers = (*(entry.nccl_seq for entry in blocking), *(call[3] for call in [*group.backlog]))
        untallied = range(group.nccl_counted + 1, group.nccl_counted + len(group.untallied) + 1)
        if completed is None or completed in untallied or completed in numbers:
            for entry in blocking:
                if completed is None or entry.nccl_seq <= completed:
                    self._tables.finish(entry, UNKNOWN_END if completed is None else DONE)
            self._drop_finished(group)

    def _drop_finished(self, group: GroupRow) -> None:
        still_open = [entry for entry in group.unconfirmed if entry.open]
        group.unconfirmed.clear()
        group.unconfirmed.extend(still_open)


def _awaits_counter(entry: Slot) -> bool:
    return entry.future is None and entry.plan.is_counted


def _outcome(work: Any) -> int:
    """How a completed Gloo collective ended."""
    try:
        future = internals.future_of(work)
        if future.done():
            future.value()
    except RuntimeError as error:
        return layout.DONE if "not implemented" in str(error) else state_after(error)
    return layout.DONE
