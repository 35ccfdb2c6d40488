"""Records each replay of a CUDA graph as the collectives that were captured in it."""

from __future__ import annotations

import weakref
from collections import Counter
from typing import TYPE_CHECKING, Any

from ..hooks.wrapping import hide_frame, replace
from ..torch_api import dynamo, internals

if TYPE_CHECKING:
    from ..box.tables import GroupRow, Plan, Slot
    from .journal import Journal


class Graphs:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._capturing: Any = None
        self._contents: dict[int, tuple[weakref.ref[Any], list[tuple[Plan, int]]]] = {}
        """By the graph's id: each group's first collective in it, and how many there are."""
        self._follows_replays = False
        guard = journal.guarded
        internals.follow_graph_capture(guard(self._capture_started), guard(self._capture_ended))

    def _capture_started(self, graph: Any, *_args: Any, **_kwargs: Any) -> None:
        journal = self._journal
        journal.settle_all()
        journal.plans.captures += 1
        journal.in_call += 1
        self._contents.pop(id(graph), None)
        self._capturing, journal.captured = weakref.ref(graph), []

    def _capture_ended(self, _result: Any, error: BaseException | None) -> None:
        journal = self._journal
        if not journal.plans.captures:
            return
        journal.plans.captures -= 1
        journal.in_call -= 1
        for group in journal.groups.recorded():
            group.recount()  # torch counts what is captured, though it does not run.
        plans = [plan for plan in journal.captured or () if not plan.is_transfer]
        journal.captured, graph = None, self._capturing()
        if plans and error is None and graph is not None:
            self._remember(graph, plans)

    def _remember(self, graph: Any, plans: list[Plan]) -> None:
        counts = Counter(plan.group for plan in plans)
        firsts: dict[GroupRow, Plan] = {plan.group: plan for plan in reversed(plans)}
        covered = self._journal.gpu.covers(internals.current_device())
        replayed = [(firsts[group].in_replay(covered), count) for group, count in counts.items()]
        key, contents = id(graph), self._contents
        contents[key] = weakref.ref(graph, lambda _: contents.pop(key, None)), replayed
        if not self._follows_replays:
            self._follows_replays = True
            self._follow_replay()

    def _follow_replay(self) -> None:
        original, journal, contents = internals.Graph.replay, self._journal, self._contents
        begin, mark, end = journal.guarded(self._begin), self._mark_start, self._end

        def replay(self: Any) -> Any:
            known = None if journal.plans.captures else contents.get(id(self))
            entries = begin(known[1]) if known else None
            if entries:
                mark(entries)
            try:
                return original(self)
            except BaseException as error:
                hide_frame(error)
                raise
            finally:
                if entries:
                    end(entries)

        replace(internals.Graph, "replay", replay)
        dynamo.forbid_inlining(replay)

    def _begin(self, replayed: list[tuple[Plan, int]]) -> list[Slot]:
        journal, entries = self._journal, []
        for plan, count in replayed:
            if not plan.group.is_destroyed:
                journal.settle(plan.group)
                entries.append(journal.tables.issue_run(plan, count))
        return entries

    def _mark_start(self, entries: list[Slot]) -> None:
        try:
            for entry in entries:
                self._journal.mark_start(entry)
        except Exception as problem:
            self._journal.give_up(problem)

    def _end(self, entries: list[Slot]) -> None:
        journal = self._journal
        try:
            for entry in entries:
                with journal.lock:
                    journal.completion.track_by_counter(entry)
                journal.mark_end(entry)
        except Exception as problem:
            journal.give_up(problem)
