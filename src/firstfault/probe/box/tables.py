"""The box's tables: groups, operations, tallies and transfers. The caller holds the lock."""

from __future__ import annotations

import struct
from collections import deque
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any, Callable, Sequence

from . import layout
from .layout import DONE, OPERATION, STATE_BYTE, SUM_MASK, TOKEN

if TYPE_CHECKING:
    from ..collectives.sites import Site
    from .writer import BlackBox

MOST_UNCONFIRMED = 1536  # A GPU queues about 1,024 launches, and then the host has to wait.
_FINISHED_KEPT = 8
_OPERATION_SIZE = OPERATION.size
_pack = struct.Struct(f"<qq{_OPERATION_SIZE - 24}sQ").pack_into


class GroupRow:
    def __init__(self, number: int, offset: int, members: Sequence[int], rank: int) -> None:
        self.number, self.offset, self.word = number, offset, offset // 8
        self.members, self.rank = members, rank
        self.issued = 0
        self.finished: list[tuple[int, int]] = []
        """A heap of its latest finished operations: their serials and offsets."""
        self.backends: dict[str, str] = {}
        """By device type."""
        self.is_destroyed = False
        self.counter: Callable[[], int] = int
        """torch's own count of the group's calls, on all of its backends."""
        self.nccl_counter: Callable[[], int] = int
        self.counted = self.nccl_counted = 0
        """What those two were before the untallied calls."""
        self.nccl_id: int | None = None
        self.unconfirmed: deque[Slot] = deque()
        """Its NCCL operations that the GPU is not known to have finished."""
        self.in_call = 0
        """Its recorded calls that have not returned, which torch may have counted or not."""
        self.untallied: deque[tuple[Plan, int, int]] = deque()
        """Calls that were only counted: each one's plan, position and serial."""
        self.backlog: deque[tuple[Plan, int, int, int]] = deque(maxlen=MOST_UNCONFIRMED)
        """The same once they are tallied, with NCCL's number."""
        self.latest_at = 0
        """The slot that shows the last of them, in case the rank dies or freezes in that call."""
        self.last_work: tuple[int, Any] = 0, None
        """The serial and the Work of the last one on the host, until its wait() has returned."""
        self.batch: list[Slot] | None = None
        """Its operations since coalescing began."""

    def recount(self) -> None:
        self.counted, self.nccl_counted = self.counter(), self.nccl_counter()

    def member(self, group_rank: int) -> int:
        return self.members[group_rank] if 0 <= group_rank < len(self.members) else layout.UNKNOWN


class Plan:
    """An operation, but for its position."""

    def __init__(
        self,
        *,
        group: GroupRow,
        site: Site,
        backend: str,
        device_type: str,
        on_our_gpu: bool,
        name: int,
        size_in: int,
        size_out: int,
        dtype: int,
        reduce_op: int,
        partner: int,
        tag: int,
        flags: int,
        waiting: int,
    ) -> None:
        self.group, self.site, self.backend = group, site, backend
        self.flags, self.waiting, self.reduce_op = flags, waiting, reduce_op
        self.on_nccl, self.is_transfer = "nccl" in backend, name <= layout.RECV
        self.on_host = backend == "gloo" or device_type == "cpu"
        """Once its wait() has returned, it is over."""
        self.on_our_gpu = on_our_gpu
        """It can be marked and timed on the GPU."""
        self.is_counted = self.on_nccl and group.nccl_id is not None and not self.is_transfer
        """NCCL's watchdog counts it when it finishes."""
        is_ordinary = not (self.is_transfer or flags & ~layout.IN_BACKWARD)
        blocks = backend == "gloo" and waiting == layout.AWAITED and site.from_python
        self.can_be_late = is_ordinary and (self.on_nccl or blocks)
        """Its record can be written later, from its group's backlog."""
        self.has_work = waiting != layout.AWAITED or not self.on_nccl
        self.is_bucket = bool(flags & layout.IN_BACKWARD) and site.issuer == "DDP"
        self.timed_as = tag, group.number, partner, site.number, name, not self.on_host
        self.fields = OPERATION.pack(
            0, 0, size_in, size_out, tag, group.number, partner, site.number, name, dtype,
            reduce_op, flags, waiting, layout.PENDING, 0,
        )[16:-8]  # fmt: skip
        self.latest_fields = self.fields[:-1] + bytes(
            (layout.PENDING if self.on_host else layout.UNKNOWN_END,)
        )
        self.seal = layout.seal(0, 0, size_in, size_out)
        self.counted_as: tuple[int, ...] = (
            (tag, partner, group.number, name)
            if self.is_transfer
            else (group.number, site.number, name, dtype, reduce_op, partner, size_in == 0)
        )
        self.counter = 0
        """The word that counts it, in its tally or its transfer total, if there is one yet."""

    def in_replay(self, on_our_gpu: bool) -> Plan:
        """This captured operation, as a replay of its graph runs it."""
        replayed = Plan.__new__(Plan)
        vars(replayed).update(vars(self))
        replayed.flags = self.flags & ~layout.CAPTURED | layout.IN_REPLAY
        replayed.waiting, replayed.is_counted, replayed.on_our_gpu = 0, False, on_our_gpu
        replayed.fields = self.fields[:-3] + bytes((replayed.flags, 0, layout.PENDING))
        return replayed


class Slot:
    """An operation that has a slot in the box."""

    plan: Plan
    offset: int
    serial: int
    seq: int
    waiting: int
    open = True
    is_timed = False
    since = 0
    """While it is being timed: the clock's reading, or a CUDA event."""
    work: Any = None
    future: Any = None
    nccl_seq = 0
    stage = layout.QUEUED
    suspicion: dict[str, Any] | None = None


class Tables:
    def __init__(self, box: BlackBox) -> None:
        self._box, self._memory, self._words = box, box.memory, box.words
        self.serial = 0
        self._open: dict[int, Slot] = {}
        self._free: list[int] = []
        self._counters: dict[tuple[Any, ...], int] = {}
        self._groups_made = 0
        self._retired: deque[GroupRow] = deque()

    def add_group(
        self, about: dict[str, Any], members: Sequence[int], rank: int
    ) -> GroupRow | None:
        """None if too many groups are alive."""
        used = self._words[layout.GROUPS_USED]
        if used < layout.MAX_GROUPS:
            offset = layout.GROUPS_AT + used * layout.GROUP_SIZE
        elif self._retired:
            oldest = self._retired.popleft()
            while oldest.finished:
                self._release(oldest.finished.pop()[1])
            if oldest.latest_at:
                self._release(oldest.latest_at)
            offset = oldest.offset
        else:
            return None
        self._groups_made += 1
        self._memory[offset : offset + layout.GROUP_SIZE] = bytes(layout.GROUP_SIZE)
        counters = layout.GROUP_COUNTERS.size
        slate = (offset + counters, layout.GROUP_SIZE - counters)
        about = {**about, "id": self._groups_made, "rank": rank}
        if not self._box.write(slate, {**about, "members": runs_of(members)}):
            self._box.write(slate, about)
        self._words[layout.GROUPS_USED] = min(used + 1, layout.MAX_GROUPS)
        return GroupRow(self._groups_made, offset, members, rank)

    def retire_group(self, group: GroupRow) -> None:
        """It stays in the box until its slot is needed."""
        self._retired.append(group)

    def reserve_latest(self, group: GroupRow) -> None:
        group.latest_at = group.latest_at or self._take_slot()

    def show_latest(self, plan: Plan, seq: int, serial: int) -> None:
        seal = serial * 31 + seq + plan.seal
        _pack(self._memory, plan.group.latest_at, serial, seq, plan.latest_fields, seal)

    def set_latest(self, group: GroupRow, state: int) -> None:
        if group.latest_at:
            self._memory[group.latest_at + STATE_BYTE] = state
            self._words[TOKEN] += 1

    def issue(self, plan: Plan) -> Slot:
        words, group, counter = self._words, plan.group, plan.counter
        serial = self.serial = self.serial + 1
        if plan.is_transfer:
            counter = counter or self._transfer_counter(plan)
            entry = self.record(plan, words[counter] + 1 if counter else layout.UNKNOWN, serial)
            if counter:
                words[counter] += 1
            return entry
        seq = group.issued = group.issued + 1
        entry = self.record(plan, seq, serial)
        if counter or self._tally_counter(plan, entry.offset):
            self.tally(plan, seq)
        words[group.word] = seq
        return entry

    def tally(self, plan: Plan, seq: int) -> None:
        words, counter = self._words, plan.counter
        words[counter + 1] = (words[counter + 1] + seq) & SUM_MASK
        words[counter] += 1

    def record(self, plan: Plan, seq: int, serial: int) -> Slot:
        offset = self._take_slot()
        _pack(self._memory, offset, serial, seq, plan.fields, serial * 31 + seq + plan.seal)
        self._words[TOKEN] += 1
        entry = self._open[offset] = Slot()
        entry.plan = plan
        entry.offset = offset
        entry.serial = serial
        entry.seq = seq
        entry.waiting = plan.waiting
        return entry

    def issue_run(self, plan: Plan, count: int) -> Slot:
        """The first of `count` collectives that are issued at once, and stands for them all."""
        entry = self.issue(plan)
        self.skip(plan.group, count - 1)
        entry.seq = plan.group.issued
        return entry

    def skip(self, group: GroupRow, count: int) -> None:
        """For collectives that get a position and no record."""
        group.issued = self._words[group.word] = group.issued + count
        self._words[TOKEN] += 1
        self.note_gaps(group)

    def note_gaps(self, group: GroupRow) -> None:
        self._words[group.word + 2] = 1

    def set_waiting(self, entry: Slot, waiting: int) -> None:
        if entry.open:
            entry.waiting = self._memory[entry.offset + layout.WAITING_BYTE] = waiting

    def set_stage(self, entry: Slot, stage: int) -> None:
        """A GPU that reaches an operation has made progress, and only now begins to wait."""
        self._words[TOKEN] += stage > entry.stage
        entry.stage = max(stage, entry.stage)

    def finish(self, entry: Slot, state: int = layout.DONE) -> None:
        if not entry.open:
            return
        entry.open = False
        entry.future = entry.work = None
        group, words = entry.plan.group, self._words
        del self._open[entry.offset]
        self._memory[entry.offset + STATE_BYTE] = state
        if state == DONE and not entry.plan.is_transfer and entry.seq > words[group.word + 1]:
            words[group.word + 1] = entry.seq
        words[TOKEN] += 1
        heappush(group.finished, (entry.serial, entry.offset))
        if len(group.finished) > _FINISHED_KEPT:
            self._release(heappop(group.finished)[1])

    def last_finished(self, group: GroupRow) -> int:
        return int(self._words[group.word + 1])

    def withdraw(self, entry: Slot) -> None:
        """torch refused the call, so it takes no position."""
        plan, words = entry.plan, self._words
        if not entry.open or not (plan.is_transfer or entry.seq == plan.group.issued):
            self.finish(entry, layout.FAILED)
            return
        entry.open = False
        del self._open[entry.offset]
        self._release(entry.offset)
        if plan.counter:
            words[plan.counter] -= 1
        if not plan.is_transfer:
            plan.group.issued = words[plan.group.word] = entry.seq - 1
            if plan.counter:
                words[plan.counter + 1] = (words[plan.counter + 1] - entry.seq) & SUM_MASK

    def _release(self, offset: int) -> None:
        self._memory[offset + STATE_BYTE] = layout.VOID
        self._free.append(offset)

    def _take_slot(self) -> int:
        if self._free:
            return self._free.pop()
        used = self._words[layout.OPERATIONS_USED]
        if used < layout.MAX_OPERATIONS:
            self._words[layout.OPERATIONS_USED] = used + 1
            return layout.OPERATIONS_AT + used * _OPERATION_SIZE
        # More are open than a GPU can queue, so the oldest has most likely finished unseen.
        oldest = self._open.pop(next(iter(self._open)))
        oldest.open = False
        oldest.future = oldest.work = None
        return oldest.offset

    def _tally_counter(self, plan: Plan, first: int) -> int:
        record = self._memory[first : first + _OPERATION_SIZE]
        plan.counter = self._counters.get(plan.counted_as, 0)
        used = self._words[layout.TALLIES_USED]
        if not plan.counter and used < layout.MAX_TALLIES:
            offset = layout.TALLIES_AT + used * layout.TALLY_SIZE
            plan.counter = self._counters[plan.counted_as] = (offset + _OPERATION_SIZE) // 8
            self._words[layout.TALLIES_USED] = used + 1
        if plan.counter and not self._words[plan.counter]:
            self._memory[8 * plan.counter - _OPERATION_SIZE : 8 * plan.counter] = record
        return plan.counter

    def _transfer_counter(self, plan: Plan) -> int:
        plan.counter = self._counters.get(plan.counted_as, 0)
        used = self._words[layout.TRANSFERS_USED]
        if not plan.counter and used < layout.MAX_TRANSFERS:
            offset = layout.TRANSFERS_AT + used * layout.TRANSFER.size
            layout.TRANSFER.pack_into(self._memory, offset, 0, *plan.counted_as)
            plan.counter = self._counters[plan.counted_as] = offset // 8
            self._words[layout.TRANSFERS_USED] = used + 1
        return plan.counter


def runs_of(ranks: Sequence[int]) -> list[list[int]]:
    """[first, count, stride] runs, as the evidence has them."""
    runs: list[list[int]] = []
    for rank in ranks:
        if runs and runs[-1][1] == 1:
            runs[-1][1:] = [2, rank - runs[-1][0]]
        elif runs and rank == runs[-1][0] + runs[-1][1] * runs[-1][2]:
            runs[-1][1] += 1
        else:
            runs.append([rank, 1, 1])
    return runs
