"""Starts and stops the recording, and does what needs no call of the job's."""

from __future__ import annotations

import _thread
import sys
from time import sleep
from typing import TYPE_CHECKING, Any

from .. import stack_requests
from ..box import layout
from ..garbage import GarbageTimer
from ..hooks.safety import attempt
from ..torch_api import dynamo, internals
from ..values.watch import Values
from .graphs import Graphs
from .journal import Journal
from .routes import Routes
from .ticker import Ticker
from .waiting import Waiting

if TYPE_CHECKING:
    from ..box.tables import GroupRow
    from ..box.writer import BlackBox
    from ..checks.contexts import Contexts

_STUCK_TICKS = 5
_LAST_POLL_S, _LAST_POLLS = 0.02, 12


class Recorder:
    def __init__(self, box: BlackBox, contexts: Contexts | None, check: bool) -> None:
        self.journal = journal = Journal(box, contexts)
        self._words, self._guarded = box.words, journal.guarded
        self._last_polls = iter([True] * _LAST_POLLS)
        self._garbage = GarbageTimer(box.words)
        self._paused = 0
        self._exiting = False
        self._ticker: Ticker | None = None
        self._quiet_ticks = 0
        self._issued: dict[GroupRow, int] = {}
        if check:
            from ..checks.races import Races

            journal.races = Races(journal.violations, journal.guarded)
        self._values = Values(box, journal, check)
        dynamo.hide_from_dynamo()
        self._parts = Routes(journal), Waiting(journal), Graphs(journal)
        guard = journal.guarded
        internals.follow_group_creation(guard(self._creating_group), lambda *_: self.resume())
        internals.follow_backward(self._backward_started, self._backward_ended)
        journal.active = True
        self._words[layout.RECORDING] = 1

    def groups_changed(self) -> None:
        self._guarded(self.journal.refresh_groups)()
        # Our thread lives only beside a group's own: a fork warns of any thread that is left.
        if self.journal.groups.by_name and self._ticker is None:
            self._ticker = Ticker(
                self._guarded(self._tick), self._answer_supervisor, self._values.read
            )
        elif not self.journal.groups.by_name and self._ticker is not None:
            ticker, self._ticker = self._ticker, None
            ticker.stop()

    def catch_up(self, may_wait: bool) -> None:
        """The program has ended. NCCL's watchdog may need one more round to confirm the last."""
        journal = self.journal
        self._guarded(self._poll)(0, everything=True)
        self._values.catch_up(may_wait)
        if not may_wait:  # The driver may be stuck, and the job's other threads would run on.
            return
        self._guarded(journal.sample_contexts)()
        attempt("time collectives", journal.stopwatch.collect)
        while journal.active and journal.completion.awaits_nccl() and next(self._last_polls, False):
            sleep(_LAST_POLL_S)
            self._guarded(self._poll)(0)

    def pause(self) -> None:
        """Keep our thread away from torch while it makes or destroys a group."""
        if self.journal.active:
            with self.journal.lock:
                self._paused += 1

    def resume(self) -> None:
        if self.journal.active:
            with self.journal.lock:
                self._paused = max(0, self._paused - 1)
            self.groups_changed()

    def stop(self) -> None:
        """The interpreter is exiting. Once this returns, our thread never calls torch again."""
        with self.journal.lock:
            self._exiting = True
            self.journal.let_go()

    def _creating_group(self, *_args: Any, **kwargs: Any) -> None:
        self.pause()
        # Otherwise only its members have to call it.
        if not kwargs.get("use_local_synchronization"):
            self._words[layout.NEW_GROUP_CALLS] += 1
            self._words[layout.TOKEN] += 1

    def _backward_started(self, roots: Any = (), *_args: Any, **kwargs: Any) -> None:
        journal = self.journal
        if journal.active and internals.backward_id() == -1:
            journal.plans.backward_frame = sys._getframe(2)
            journal.plans.backward_thread = _thread.get_ident()
            if kwargs.get("accumulate_grad"):
                self._words[layout.BACKWARD_PASSES] += 1
                self._values.backward_started(roots)

    def _backward_ended(self, _result: Any, error: BaseException | None) -> None:
        journal = self.journal
        if journal.active and internals.backward_id() == -1:
            journal.plans.backward_frame = None
            if journal.completion.polled:
                self._guarded(journal.completion.poll_gloo)()
            journal.stopwatch.backward_ended()
            if self._values.backward_ended is not None:
                self._values.backward_ended(error)

    def _tick(self) -> None:
        """Notices completions while the job's own threads are stuck or busy elsewhere."""
        self._quiet_ticks = 0 if self.journal.backlog.tick() else self._quiet_ticks + 1
        self._poll(self._quiet_ticks)

    def _write_backlogs(self, everything: bool) -> None:
        """Of the groups that have had no call for a whole tick."""
        before, self._issued = self._issued, {}
        for group in self.journal.groups.recorded():
            if not (group.untallied or group.backlog):
                continue
            if everything or before.get(group) == group.issued:
                self.journal.settle(group)
                self.journal.backlog.write(group)
            else:
                self._issued[group] = group.issued

    def _answer_supervisor(self) -> None:
        attempt("time garbage collection", self._garbage.follow_wishes)
        attempt("give its stacks", stack_requests.answer_if_asked, self._words)

    def _poll(self, quiet_ticks: int, everything: bool = False) -> None:
        journal = self.journal
        if self._exiting or self._paused:
            return
        self._write_backlogs(everything)
        if quiet_ticks:
            journal.completion.release_transit()
            journal.settle_all()
        # An NCCL call may add to the table of counters, which torch reads without a lock.
        journal.completion.poll(not journal.in_call or quiet_ticks >= _STUCK_TICKS)
