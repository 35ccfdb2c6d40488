"""Where calls come fast, a repeated one is only counted, and the rest of its work is put off.

It is tallied before its group's next full record, and gets a record if the group falls quiet.
`tick`, `recorded`, `settle` and `write` need the lock.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..box.layout import DONE, TOKEN, VOID
from .stopwatch import BURST, BURST_EVERY

if TYPE_CHECKING:
    from ..box.tables import GroupRow, Plan, Slot, Tables
    from ..box.writer import BlackBox
    from ..gpu.side import GpuSide
    from .completion import Completion

_HURRIED, _RUSHED = 100, 600
"""Operations in one tick."""


class Backlog:
    def __init__(self, box: BlackBox, tables: Tables, completion: Completion, gpu: GpuSide) -> None:
        self.hurried = False
        """Operations come so fast that only some are timed, and most are only counted."""
        self.is_unhooked = False
        """Calls from C++ may pass unseen, and only torch's own count of them tells."""
        self.awaited: dict[int, GroupRow] = {}
        """The groups of counted calls on the host, by the id of the Work that is waited for."""
        self._rushed = False
        """They come so fast that an NCCL call gets nothing but its position."""
        self._ticked_at = 0
        self._tables, self._words, self._completion = tables, box.words, completion
        self._gpu = gpu

    def tick(self) -> bool:
        """Whether anything was issued since the last one."""
        issued, self._ticked_at = self._tables.serial - self._ticked_at, self._tables.serial
        if issued:
            self.hurried, self._rushed = issued > _HURRIED, issued > _RUSHED
        return bool(issued)

    def recorded(self, entry: Slot) -> None:
        """A hurry starts at once, and ends only at a tick."""
        self.hurried |= entry.serial - self._ticked_at > _HURRIED
        if self.hurried and entry.plan.can_be_late:
            self._tables.reserve_latest(entry.plan.group)

    def count(self, plan: Plan) -> int:
        """The call's serial, or 0 if it needs a full record. The hot path: each step is felt."""
        group, tables, words = plan.group, self._tables, self._words
        if not (self.hurried and plan.can_be_late and group.batch is None):
            return 0
        has_time = plan.on_host or not self._rushed
        if has_time and not (group.latest_at and self._has_seen_all(group)):
            return 0
        seq = group.issued + 1
        if seq % BURST_EVERY < BURST:
            return 0
        group.issued = words[group.word] = seq
        serial = tables.serial = tables.serial + 1
        group.untallied.append((plan, seq, serial))
        if has_time:
            tables.show_latest(plan, seq, serial)
        words[TOKEN] += 1
        if has_time and plan.on_our_gpu and self._gpu.marks is not None:
            self._gpu.marks.before(serial)
        return serial

    def hand_over(self, group: GroupRow, serial: int, work: Any) -> None:
        group.last_work = serial, work
        self.awaited[id(work)] = group

    def waited(self, group: GroupRow, work: Any) -> None:
        if group.last_work[1] is work:
            group.last_work = 0, None  # It holds the call's tensors.
            self._tables.set_latest(group, DONE)

    def settle(self, group: GroupRow, is_between_calls: bool) -> bool:
        """Tallies what was counted. Returns whether other calls have passed unseen."""
        total = group.counter() if is_between_calls else 0
        # torch's count is read first: another thread may be counting a call meanwhile.
        calls = [group.untallied.popleft() for _ in range(len(group.untallied))]
        group.counted += len(calls)
        unseen = max(0, total - group.counted)
        for plan, seq, serial in calls:
            self._tables.tally(plan, seq)
            group.nccl_counted += plan.on_nccl
            if not unseen:  # Or else its position is in doubt.
                group.backlog.append((plan, seq, serial, group.nccl_counted))
        if unseen:
            group.recount()
        if unseen and self.is_unhooked:
            self._tables.skip(group, unseen)  # Or this rank would seem to be behind its peers.
        return bool(unseen) and self.is_unhooked

    def write(self, group: GroupRow) -> None:
        """Gives the settled calls their records."""
        waited_serial, work = group.last_work
        group.last_work = 0, None
        self._tables.set_latest(group, VOID)
        while group.backlog:
            plan, seq, serial, nccl_seq = group.backlog.popleft()
            entry = self._tables.record(plan, seq, serial)
            self._completion.track_late(entry, nccl_seq, work if serial == waited_serial else None)
        self._completion.put_in_order(group)

    def _has_seen_all(self, group: GroupRow) -> bool:
        return not self.is_unhooked or group.counter() == group.counted + len(group.untallied)
