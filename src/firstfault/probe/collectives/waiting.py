"""Follows the job's own waits for its operations: Work.wait(), futures and coalesced batches."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, Sequence

from ..box.layout import ASYNC, AWAITED
from ..hooks.wrapping import hide_frame, replace, surround
from ..torch_api import dynamo, internals
from .completion import state_after

if TYPE_CHECKING:
    from types import FrameType

    from ..box.tables import Slot
    from .journal import Journal


class Waiting:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._completion = journal, journal.completion
        self._batch_group: Any = None
        guard = journal.guarded
        self._follow_wait()
        surround(internals.Work, "get_future", before=guard(self._future_taken))
        dynamo.forbid_inlining(internals.Work.get_future)
        internals.follow_coalescing(
            guard(self._batch_started), guard(self._batch_ending), guard(self._batch_ended)
        )

    def _follow_wait(self) -> None:
        original, journal = internals.Work.wait, self._journal
        blocking, followed = self._completion.blocking, self._completion.by_work
        awaited, waited = journal.backlog.awaited, journal.backlog.waited
        started, ended = self._wait_started, self._wait_ended

        # pybind11 knows by the names `wait` and `self` that this is no override in a subclass.
        def wait(self: Any, *args: Any, **kwargs: Any) -> Any:
            entry, group = blocking.pop(id(self), None), awaited.pop(id(self), None)
            entries: Sequence[Slot] = (entry,) if entry else ()
            # `followed` may still hold the id of a Work that is gone.
            if not entry and id(self) in followed and journal.active:
                entries = started(self, sys._getframe().f_back)
            try:
                result = original(self, *args, **kwargs)
            except BaseException as error:
                hide_frame(error)
                if entries and journal.active:
                    ended(self, entries, error)
                raise
            if group:
                waited(group, self)
            if entry and not entry.since:
                with journal.lock:
                    journal.tables.finish(entry)
            elif (entries or journal.races) and journal.active:
                ended(self, entries, None)
            return result

        replace(internals.Work, "wait", wait)
        dynamo.forbid_inlining(wait)

    def _wait_started(self, work: Any, caller: FrameType | None) -> Sequence[Slot]:
        journal = self._journal
        try:
            with journal.lock:
                entries = self._completion.entries_of(work)
                for entry in entries:
                    # send(), recv() and, in older torch, all blocking calls wait for an async one.
                    if entry.waiting != AWAITED:
                        file = caller.f_code.co_filename if caller else ""
                        same_call = file.endswith("/distributed_c10d.py")
                        journal.tables.set_waiting(entry, AWAITED if same_call else ASYNC | AWAITED)
            if entries and entries[0].is_timed and not (entries[0].since or journal.plans.captures):
                journal.stopwatch.start(entries[0])
        except Exception as problem:
            journal.give_up(problem)
            return ()
        return entries

    def _wait_ended(self, work: Any, entries: Sequence[Slot], error: BaseException | None) -> None:
        journal = self._journal
        try:
            with journal.lock:
                self._completion.wait_ended(work, entries, error)
                if journal.races is not None:
                    journal.races.waited(work)
            if entries and entries[0].since:
                if error is None and not journal.plans.captures:
                    journal.stopwatch.stop(entries)
                else:
                    journal.stopwatch.cancel(entries[0])
        except Exception as problem:
            journal.give_up(problem)

    def _future_taken(self, work: Any) -> None:
        self._completion.lose_sight_of(work)
        if self._journal.races is not None:
            self._journal.races.waited(work)

    def _batch_started(self, process_group: Any, *_args: Any, **_kwargs: Any) -> None:
        group = self._journal.find_group(process_group)
        if group is not None:
            self._journal.settle(group)
            group.batch = []

    def _batch_ending(self, process_group: Any, *_args: Any, **_kwargs: Any) -> None:
        self._batch_group = process_group

    def _batch_ended(self, work: Any, error: BaseException | None) -> None:
        journal = self._journal
        process_group, self._batch_group = self._batch_group, None
        group = None if process_group is None else journal.find_group(process_group)
        if group is None:
            return
        entries, group.batch = group.batch, None
        group.recount()
        if error is not None:
            for entry in entries or ():
                journal.tables.finish(entry, state_after(error))
        elif entries:
            self._completion.track_nccl(entries, work)
            if journal.races is not None:
                journal.races.batched(entries, work)
