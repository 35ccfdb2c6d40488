"""The two ways in which a call reaches the journal.

A hook in torch's dispatcher sees every caller, C++ too, but the way into Python and back is slow.
So where a job calls one operator in quick succession, and has called none from C++, that hook is
taken out and the group's Python method is wrapped instead. At the first sign of a caller that the
method does not see, all hooks are put back for good. Functional collectives are that sign
themselves, just before they call; any other caller shows afterwards, in torch's count of calls.
"""

from __future__ import annotations

import sys
from time import monotonic
from typing import TYPE_CHECKING, Any, Callable

from ..hooks.wrapping import hide_frame, replace
from ..torch_api import dynamo, internals
from ..torch_api.internals import as_dispatched
from .calls import FUNCTIONAL, METHODS, OPERATORS, Operator

if TYPE_CHECKING:
    from types import FrameType

    from ..box.tables import Slot
    from .journal import Journal

_QUICK_CALLS, _QUICK_S = 128, 0.5


class Routes:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._hooks: dict[Operator, Callable[..., Any]] = {}
        self._registered: dict[Operator, Any] = {}
        self._wrapped: dict[str, tuple[Any, Any]] = {}
        """By name, each original method and its wrapper."""
        self._heralds: list[Any] = []
        self._entering: list[None] = []
        """One for each call that has passed a wrapper on its way to a hook."""
        self._unbox_work = internals.Work.unbox
        self._refused = journal.guarded(journal.refused)
        for name, arguments, forward in list(internals.operators("c10d", OPERATORS)):
            call = Operator(name, arguments)
            self._hooks[call] = self._hook_for(call, forward)
        self.hook_all()

    def hook_all(self) -> None:
        """Call it from one of the job's threads, while that holds the lock."""
        journal = self._journal
        journal.settle_all()
        journal.backlog.is_unhooked = False
        while self._wrapped:
            name, (original, wrapper) = self._wrapped.popitem()
            if vars(internals.ProcessGroup).get(name) is wrapper:
                setattr(internals.ProcessGroup, name, original)
        for call in self._hooks.keys() - self._registered.keys():
            self._registered[call] = internals.intercept("c10d", call.operator, self._hooks[call])

    def _hook_for(self, call: Operator, forward: Callable[..., Any]) -> Callable[..., Any]:
        below, keyset_id = internals.keys_below_hook(), internals.keyset_id()
        unbox_group = internals.ProcessGroup.unbox
        journal, plans, group_at = self._journal, self._journal.plans, call.group_at
        count = journal.backlog.count
        kinds: dict[object, tuple[Any, str, bool]] = {}

        def hook(keyset: Any, *args: Any, **kwargs: Any) -> Any:
            entry = kind = plan = late = None
            if journal.active:
                try:
                    kind = kinds.get(keyset_id(keyset))
                    if kind is None:
                        kind = (keyset & below, *internals.tensor_kind(keyset))
                        kinds[keyset_id(keyset)] = kind
                    group, caller = unbox_group(args[group_at]), sys._getframe().f_back
                    key = plans.key(call, args, group, caller) if kind[2] else None
                    plan = plans.known.get(key)  # type: ignore[arg-type]
                    late = plan and count(plan)
                    entry = None if late else journal.begin(call, args, group, kind[1], caller, key)
                except Exception as problem:
                    journal.give_up(problem)
            try:
                result = forward(kind[0] if kind else keyset & below, *args, **kwargs)
            except BaseException as error:
                hide_frame(error)
                self._refused(call, args, entry, plan if late else None, error)
                raise
            if entry or late:
                try:
                    self._hook_returned(call, args, result, entry, plan, late)
                except Exception as problem:
                    journal.give_up(problem)
            return result

        return hook

    def _hook_returned(
        self, call: Operator, args: Any, result: Any, entry: Slot | None, plan: Any, late: Any
    ) -> None:
        journal, work = self._journal, None
        if entry.plan.has_work if entry else plan.on_host:
            boxed = result[-1] if type(result) is tuple else result
            work = None if boxed is None else self._unbox_work(boxed)
        if entry:
            journal.returned(call, args, entry, work)
        elif plan.on_host:
            journal.backlog.hand_over(plan.group, late, work)
        call.streak += 1
        if call.streak == _QUICK_CALLS or (
            journal.backlog.is_unhooked and journal.plans.from_native_code
        ):
            self._choose_route(call, is_quick=monotonic() - call.streak_since < _QUICK_S)
            call.streak, call.streak_since = 0, monotonic()

    def _herald_for(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        below, backlog = internals.keys_below_hook(), self._journal.backlog
        hook_for_good = self._journal.guarded(self._hook_for_good)

        def herald(keyset: Any, *args: Any, **kwargs: Any) -> Any:
            if backlog.is_unhooked:
                hook_for_good()
            try:
                return forward(keyset & below, *args, **kwargs)
            except BaseException as error:
                hide_frame(error)
                raise

        return herald

    def _hook_for_good(self) -> None:
        self._journal.plans.from_native_code = True
        self.hook_all()

    def _choose_route(self, call: Operator, is_quick: bool) -> None:
        with self._journal.lock:
            if not self._may_unhook():
                self.hook_all()
            elif is_quick:
                for name in METHODS.get(call.operator, ()):
                    if internals.is_torchs_own(name):
                        self._wrap(call, name)

    def _may_unhook(self) -> bool:
        journal = self._journal
        return not (journal.plans.from_native_code or journal.races or journal.groups.uncounted)

    def _unhook(self, call: Operator) -> None:
        """Not from the hook itself, nor while any other call may be running it."""
        journal = self._journal
        with journal.lock:
            if (
                call in self._registered
                and self._wrapped
                and not (journal.in_call or self._entering)
            ):
                for group in journal.groups.recorded():
                    journal.settle(group)
                    group.recount()
                journal.backlog.is_unhooked = True
                self._heralds = self._heralds or [
                    internals.intercept("_c10d_functional", name, self._herald_for(forward))
                    for name, _, forward in internals.operators("_c10d_functional", FUNCTIONAL)
                ]
                internals.release(self._registered.pop(call))

    def _begin(
        self, call: Operator, args: Any, group: Any, caller: FrameType, key: tuple[Any, ...] | None
    ) -> Slot | None:
        """For a call of a wrapped method. None if a hook will record it."""
        journal = self._journal
        if args is None or not self._may_unhook():
            with journal.lock:
                self._hook_for_good()
            return None
        self._unhook(call)
        if call in self._registered:
            return None
        device_type = call.tensors(args)[0][0].device.type
        return journal.begin(call, args, group, device_type, caller, key)

    def _in_full(self, call: Operator, original: Any) -> Callable[..., Any]:
        journal, entering = self._journal, self._entering

        def in_full(group: Any, given: Any, named: Any, key: tuple[Any, ...] | None) -> Any:
            entry = args = None
            if journal.active:
                try:
                    args = None if named else as_dispatched(call, group, given)
                    entry = self._begin(call, args, group, sys._getframe(2), key)
                except Exception as problem:
                    journal.give_up(problem)
            entering.append(None)
            try:
                work = original(group, *given, **named)
            except BaseException as error:
                hide_frame(error)
                self._refused(call, args, entry, None, error)
                raise
            finally:
                entering.pop()
            if entry is not None:
                try:
                    journal.returned(call, (), entry, work)
                except Exception as problem:
                    journal.give_up(problem)
            return work

        return in_full

    def _wrap(self, call: Operator, name: str) -> None:
        """The hot path. Every attribute and call here is paid for by each collective."""
        original = getattr(internals.ProcessGroup, name)
        journal, hooked, refused = self._journal, self._registered, self._refused
        known, key_of = journal.plans.known, journal.plans.method_key(call)
        count, in_full = journal.backlog.count, self._in_full(call, original)

        # pybind11 knows by the names of the method and of `self` that it is no subclass's override.
        def method(self: Any, *given: Any, **named: Any) -> Any:
            key = plan = late = None
            if journal.active and not named and call not in hooked:
                try:
                    key = key_of(self, given)
                    plan = known.get(key)  # type: ignore[arg-type]
                    late = plan and count(plan)
                except Exception as problem:
                    journal.give_up(problem)
            try:
                if not (late and plan):
                    return in_full(self, given, named, key)
                work = original(self, *given)
            except BaseException as error:
                hide_frame(error)
                if late:
                    refused(call, as_dispatched(call, self, given), None, plan, error)
                raise
            if plan.on_host:
                journal.backlog.hand_over(plan.group, late, work)
            return work

        method.__code__ = dynamo.hidden(method.__code__.replace(co_name=name))
        self._wrapped[name] = vars(internals.ProcessGroup)[name], method
        replace(internals.ProcessGroup, name, method)
        dynamo.forbid_inlining(method)
