"""All ranks on this node, as facts."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from firstfault.evidence import SETTLED_S, Cite, Evidence, Exit, ProcessState, Stack, merge
from firstfault.live import stderr
from firstfault.live.clock import Clock
from firstfault.live.sample import exits
from firstfault.live.sample.conditions import conditions_in
from firstfault.live.sample.file_locks import lock_waits
from firstfault.live.sample.gpus import Gpus
from firstfault.live.sample.pacing import Patience, sample_interval
from firstfault.live.sample.recorded_rank import RecordedRank
from firstfault.live.sample.roster import Roster
from firstfault.live.sample.sockets import tcp_traffic
from firstfault.live.sample.strides import Strides

_QUIET_S = 1.0
_NATIVE_EVERY_S = 600.0
_EARLIER_ATTEMPTS_KEPT = 20
_STRAGGLERS_S = 1.0


class LocalRanks:
    def __init__(
        self, roster: Roster, clock: Clock, stall_after_s: float, max_pause_s: float | None = None
    ) -> None:
        self.roster = roster
        self.is_resumed = False
        """Set from outside when the job has been suspended and goes on."""
        self._clock, self._stall_after_s = clock, stall_after_s
        self._max_pause_s = max_pause_s or math.inf
        self._strides: defaultdict[int, Strides] = defaultdict(Strides)
        """By pid."""
        self._patience = Patience(stall_after_s)
        self._gpus = Gpus()
        self._oom_kills = exits.oom_kills()
        self._stopped: set[int] = set()
        self._waiting: dict[RecordedRank, float] = {}
        self._earlier: tuple[Cite, ...] = ()
        self._native_at = -_NATIVE_EVERY_S
        self._company: tuple[float, bool] | None = None

    @property
    def numbers(self) -> tuple[int, ...]:
        return tuple(sorted(r.who.rank for r in self.roster.ranks if r.who.rank is not None))

    @property
    def are_whole_job(self) -> bool:
        return {r.pulse.world_size for r in self.roster.ranks} - {None} == {len(self.numbers)}

    @property
    def joined_for_s(self) -> float:
        times = [rank.joined_at for rank in self.roster.ranks if rank.joined_at is not None]
        return self._clock.now() - min(times) if times else 0.0

    def poll(self, urgent: bool) -> bool:
        """True if the ranks have been started anew; call `begin_next_attempt` then."""
        if self.roster.refresh():
            return True
        for rank, since in self._waiting.items():
            self._patience.note_harmless(rank.moved_at - since, rank.moved_at)
        if self.roster.is_ambiguous:
            stderr.warn_once("jobs", "this command runs several jobs at once; watching the first")
        quiet = self._quiet(_QUIET_S)
        self._notice_resumption()
        for rank in self.roster.ranks:
            self._strides[rank.pid].note(rank.pulse.steps, self._clock.now())
        self._waiting = {rank: rank.moved_at for rank in quiet if rank.is_pending}
        urgent = urgent or bool(self._waiting)
        self._sample([rank for rank in quiet if self._is_due(rank, urgent)])
        return False

    def begin_next_attempt(self, outcome: Cite) -> None:
        self._earlier = (*self._earlier, outcome)[-_EARLIER_ATTEMPTS_KEPT:]
        self._oom_kills = exits.oom_kills()
        self._strides.clear()
        self.roster.retire()

    def concerns(self, has_company: Callable[[], bool]) -> frozenset[Hashable]:
        """What is worth a ruling. A change in it is worth another."""
        found: set[Hashable] = set()
        for rank in self._quiet(min(self._patience.seconds(self._clock.now()), self._stall_s)):
            is_idle = rank.idle_s >= self._stall_s
            is_overdue = rank.quiet_s >= self._stall_s
            may_be_awaited = is_overdue and rank.pulse.stage != "started"
            if rank.is_pending or is_idle or (may_be_awaited and self._is_unheard(has_company)):
                found.add((rank.pid, rank.moved_at, is_overdue, is_idle))
        for pid, strides in self._strides.items():
            if strides.stepless_s(self._clock.now()) >= self._max_pause_s:
                found.add((pid, strides.steps))
        if found:
            found |= {rank.pid for rank in self.roster.ranks if not rank.is_alive}
        return frozenset(found)

    def introductions(self) -> Evidence:
        sizes = {rank.pulse.world_size for rank in self.roster.ranks}
        return Evidence(
            world_sizes=tuple(size for size in sizes if size),
            identities=tuple(rank.who for rank in self.roster.ranks),
            earlier_attempts=self._earlier,
        )

    def evidence(self, source: str, with_stacks: bool) -> Evidence:
        for rank in self.roster.ranks:
            rank.source = source
        stacks: tuple[Stack, ...] = ()
        if with_stacks:
            quiet, now = self._quiet(_QUIET_S), self._clock.now()
            self._sample([r for r in quiet if now - (r.spell.sampled_at or 0) >= _QUIET_S])
            stacks = self._stacks(quiet)
        # Reading stacks takes a while. The boxes come last, and any movement voids a stack.
        recorded = [rank.recorded(afresh=True) for rank in self.roster.ranks]
        self.roster.update_pulses()
        living = [rank for rank in self.roster.ranks if rank.is_alive]
        states = tuple(map(self._state_of, living))
        if self._notice_resumption():  # Or some would seem awake, and stalled all that while.
            states = tuple(map(self._state_of, living))
        moved = {rank.who.rank for rank in self.roster.ranks if rank.read_at < rank.moved_at}
        observed = Evidence(
            stacks=tuple(stack for stack in stacks if stack.who.rank not in moved),
            states=states,
        )
        observed = replace(observed, lock_waits=lock_waits(observed.stacks, source))
        evidence = merge([self.introductions(), *recorded, observed])
        evidence = replace(
            evidence, exits=self._with_oom_kill((*evidence.exits, *self._unsaid_exits()))
        )
        if with_stacks and self.roster.ranks:
            began = self.roster.ranks[0].pulse.started
            evidence = replace(evidence, conditions=conditions_in(evidence, began))
        if with_stacks or evidence.gpu_contexts:
            evidence = self._gpus.complete(evidence, [r.who for r in self.roster.ranks], source)
        return replace(
            evidence,
            versions=tuple(dict.fromkeys(evidence.versions)),
            world_sizes=tuple(dict.fromkeys(evidence.world_sizes)),
            identities=tuple(dict.fromkeys(evidence.identities)),
        )

    def last_evidence(self, source: str) -> Evidence:
        """After the launcher has gone. A rank that was ended while quiet keeps its last stack."""
        deadline = time.monotonic() + _STRAGGLERS_S
        while any(rank.is_alive for rank in self.roster.ranks) and time.monotonic() < deadline:
            time.sleep(0.02)
        evidence = self.evidence(source, with_stacks=True)
        ended_from_outside = {
            ended.who.pid
            for ended in evidence.exits
            if ended.by_launcher or ended.signal in ("SIGTERM", "SIGKILL")
        }
        kept = (
            stack
            for rank in self.roster.ranks
            if rank.pid in ended_from_outside
            for stack in rank.last_stacks
        )
        return merge([evidence, Evidence(stacks=tuple(kept))])

    @property
    def _stall_s(self) -> float:
        return max(self._stall_after_s, SETTLED_S)

    def _state_of(self, rank: RecordedRank) -> ProcessState:
        strides, now = self._strides[rank.pid], self._clock.now()
        strides.note(rank.pulse.steps, now)
        return strides.added_to(rank.process_state(rank.quiet_s, rank.pulse.in_debugger), now)

    def _quiet(self, at_least_s: float) -> list[RecordedRank]:
        return [rank for rank in self.roster.ranks if rank.quiet_s >= at_least_s and rank.is_alive]

    def _is_unheard(self, has_company: Callable[[], bool]) -> bool:
        """Ranks elsewhere may be waiting for ours, and cannot ask us."""
        now = self._clock.now()
        if not self._company or now - self._company[0] > self._stall_s:
            self._company = now, self.are_whole_job or has_company()
        return not self._company[1]

    def _notice_resumption(self) -> bool:
        """Restarts every clock if the job, or a rank that was stopped, has gone on."""
        stopped = {rank.pid for rank in self._quiet(_QUIET_S) if rank.state == "stopped"}
        gone_on = (rank for rank in self.roster.ranks if rank.pid in self._stopped - stopped)
        resumed = self.is_resumed or any(r.is_alive and r.state != "stopped" for r in gone_on)
        if resumed:
            for rank in self.roster.ranks:
                rank.note_movement()
                self._strides[rank.pid].restart_clock(self._clock.now())
        self._stopped, self.is_resumed = stopped, False
        return resumed

    def _is_due(self, rank: RecordedRank, urgent: bool) -> bool:
        last = rank.spell.sampled_at
        made_progress = last == rank.spell.progress_at
        interval = sample_interval(rank.idle_s, made_progress, urgent, self._stall_s)
        if rank.is_pending and rank.quiet_s < self._patience.seconds(self._clock.now()) - _QUIET_S:
            return False
        return last is None or self._clock.now() - last >= interval

    def _sample(self, ranks: Sequence[RecordedRank]) -> None:
        traffic = tcp_traffic() if ranks else {}
        for rank in ranks:
            rank.sample(traffic, rank.may_be_waiting, rank.is_on_gpu, self._gpus)

    def _stacks(self, ranks: Sequence[RecordedRank]) -> tuple[Stack, ...]:
        """Native frames pause a rank: before a stall, only a waiting one, and only rarely."""
        now = self._clock.now()
        may_pause = now - self._native_at >= _NATIVE_EVERY_S or now - self._native_at < 10

        def wants_native(rank: RecordedRank) -> bool:
            if rank.idle_s >= self._stall_s:
                return rank.is_on_gpu or rank.spell.spins
            return may_pause and rank.is_on_gpu and rank.is_pending and rank.idle_s >= SETTLED_S

        native = [wants_native(rank) for rank in ranks]
        if any(native) and now - self._native_at >= _NATIVE_EVERY_S:
            self._native_at = now
        with ThreadPoolExecutor(8) as pool:
            found = pool.map(RecordedRank.all_stacks, ranks, native)
            return tuple(stack for each in found for stack in each)

    def _unsaid_exits(self) -> list[Exit]:
        """Of the dead whose boxes do not say how they ended."""
        dead = [rank for rank in self.roster.ranks if not rank.is_alive]
        own = {rank: next(iter(rank.recorded().exits), None) for rank in dead}
        seen = [own[rank] or rank.seen_exit(None) for rank in dead]
        failures = [e.time for e in seen if e and e.code != 0 and e.time is not None]
        ended = (rank.seen_exit(min(failures, default=None)) for rank in dead if not own[rank])
        return [each for each in ended if each]

    def _with_oom_kill(self, ended: tuple[Exit, ...]) -> tuple[Exit, ...]:
        killed = [each for each in ended if _may_be_oom_kill(each)]
        if not killed or exits.oom_kills() <= self._oom_kills:
            return ended
        first = min(killed, key=lambda each: each.time or 0)
        text = f"{first.cite.text}; the kernel counted an OOM kill in the job's cgroup"
        marked = replace(first, out_of_memory=True, cite=replace(first.cite, text=text))
        return tuple(marked if each is first else each for each in ended)


def _may_be_oom_kill(ended: Exit) -> bool:
    return ended.code is None and ended.signal in (None, "SIGKILL") and not ended.by_launcher
