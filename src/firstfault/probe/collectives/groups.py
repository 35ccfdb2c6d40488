"""Keeps the box's groups in step with torch's."""

from __future__ import annotations

from collections import Counter
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from ..torch_api import internals

if TYPE_CHECKING:
    from ..box.tables import GroupRow, Tables


class Groups:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self.by_name: dict[str, GroupRow | None] = {}
        """By torch's name. None is a group that we do not record."""
        self.uncounted = False
        """Some group's backend has no count of its calls that we know how to read."""
        self._generation = 1
        self._hashed_names: Counter[str] = Counter()

    def refresh(self) -> list[GroupRow]:
        """Add the new groups, and return those that were destroyed."""
        live = internals.group_names()
        for process_group in self._newest(live):
            facts = internals.describe_group(process_group)
            self.by_name[facts.name] = self._add(facts)
        if len(live) == len(self.by_name):
            return []
        gone = [self.by_name.pop(name) for name in sorted(self.by_name.keys() - live.values())]
        destroyed = [group for group in gone if group is not None]
        for group in destroyed:
            group.is_destroyed, group.counter, group.nccl_counter = True, int, int
            self._tables.retire_group(group)
        if destroyed and not live:
            self._generation += 1
            self._hashed_names.clear()
        return destroyed

    def recorded(self) -> list[GroupRow]:
        return [group for group in self.by_name.values() if group is not None]

    def let_go(self) -> None:
        for group in self.recorded():
            group.counter, group.nccl_counter, group.last_work = int, int, (0, None)

    def _newest(self, live: dict[Any, str]) -> list[Any]:
        """Those that we do not know yet, found without a look at the thousands that we may."""
        try:
            new = list(takewhile(lambda group: live[group] not in self.by_name, reversed(live)))
        except (RuntimeError, KeyError):  # Another thread is making or destroying one.
            return []
        return [group for group in reversed(new) if internals.is_ready(group)]

    def _add(self, facts: internals.GroupFacts) -> GroupRow | None:
        about = {
            "name": self._unique(facts.name[:100]),
            "description": facts.description[:60],
            "backend": "+".join(dict.fromkeys(facts.backends.values()))[:40],
        }
        group = self._tables.add_group(about, facts.members, facts.rank)
        if group is not None:
            group.backends, group.nccl_id = facts.backends, facts.nccl_id
            group.counter, group.nccl_counter = facts.counter or int, facts.nccl_counter or int
            group.recount()
        self.uncounted |= facts.counter is None
        return group

    def _unique(self, name: str) -> str:
        """torch reuses names: numbers after the default group is destroyed, hashes at any time."""
        suffix = f"#{self._generation}" if self._generation > 1 else ""
        if not name.isdecimal():
            self._hashed_names[name] += 1
            if self._hashed_names[name] > 1:
                suffix += f".{self._hashed_names[name]}"
        return name + suffix
