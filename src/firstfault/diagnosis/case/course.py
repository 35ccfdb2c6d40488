"""The course of the job: whether it carried on after a line, and how it ended."""

from functools import cached_property

from firstfault.diagnosis.case.messages import VICTIM_KINDS, Remark
from firstfault.diagnosis.case.moment import Moment
from firstfault.diagnosis.case.processes import Process, Processes, is_clean, is_rank
from firstfault.evidence import Cite, Evidence, nearest_difference

TRAILING_LINES = 15
"""Ranks print side by side, so this much of their routine output may trail any line."""
FLUSHED_LINES = 200
"""A process that dies flushes its output after its error: 8 KiB, in lines of 40 bytes."""
FLUSHED_S = 90
"""Where the lines have times: how long the peers of a dead process may still report work."""
LAST_LINES = 150
"""What launchers and schedulers print after a job's own last word."""
CLOSING_LINES = 40
"""A table of metrics, and what libraries print as they exit. More may be the next phase."""
LONGEST_TIMEOUT_S = 2 * 3600
"""Few jobs wait longer for a failed peer."""


class Course:
    def __init__(self, evidence: Evidence, processes: Processes) -> None:
        self._processes = processes
        self._lengths = {source.name: source.lines or 0 for source in evidence.sources}
        self._marks = [mark for mark in evidence.milestones if mark.kind == "progress"]
        endings = [
            (r, r.match.message.sure) for r in processes.remarks if r.kind == "finished" and r.match
        ]
        finishes = [remark for remark, is_sure in endings if is_sure]
        self._closings = [remark.event.cite for remark, is_sure in endings if not is_sure]
        work = [Moment(m.cite, m.time) for m in self._marks]
        work += [remark.moment for remark in finishes]
        self._last_work = {w.cite.source: w for w in sorted(work, key=lambda w: w.cite.line or 0)}
        self.has_worked = bool(work)
        self.success = next(
            (done for done in reversed(finishes) if not self.carried_on_after(done.moment)), None
        )
        """A message that the work is done, unless more work followed it."""
        self.was_watched = bool(evidence.watches)
        self.was_cut_short = any(watch.cut_short for watch in evidence.watches)
        """It was ended from outside while held up, and the living ranks are as they were before."""
        self.max_pause_s = max((watch.max_pause_s or 0 for watch in evidence.watches), default=0)
        """0 if the user set none."""
        codes = [watch.exit_code for watch in evidence.watches if watch.exit_code is not None]
        others_run = len(codes) < len(evidence.watches) and bool(processes.states)
        worst = max(codes, key=abs, default=None)
        exits = [exit_ for process, exit_ in processes.exits.items() if is_rank(process)]
        is_a_commands = any(watch.wraps_command for watch in evidence.watches)
        if worst == 0 and is_a_commands and not any(map(is_clean, exits)):
            # A shell's `wait`, or a pipe to tee, exits 0 whatever became of the ranks.
            worst = max((exit_.code or 0 for exit_ in exits), default=0)
        self.exit_code = None if worst == 0 and others_run else worst
        """The worst that a supervisor saw; not 0 while other nodes' ranks still run."""

    def carried_on_after(self, moment: Moment, *, fatal: bool = False) -> bool:
        """Whether more routine work follows a line than interleaving and buffering explain.

        `fatal` says that the line ended a process.
        """
        lines = self._lines_of_work_after(moment.cite)
        if not fatal or lines <= 0:
            return lines > TRAILING_LINES
        last = self._last_work[moment.cite.source]
        if last.time is not None and moment.time is not None:
            return last.time - moment.time > FLUSHED_S
        return lines > FLUSHED_LINES

    def is_last_work(self, cite: Cite) -> bool:
        """Whether no routine work at all stands after a line."""
        return self._lines_of_work_after(cite) <= 0

    def is_last_word(self, cite: Cite) -> bool:
        """Whether a line stands where the output stops, with no work or success after it."""
        near_the_end = self._lengths.get(cite.source, 0) - (cite.line or 0) <= LAST_LINES
        return near_the_end and not self.success and self.is_last_work(cite)

    def distance_from_the_end(self, moment: Moment) -> float:
        """Seconds to the nearest logged sign of the job's failure. 0 where no clock tells."""
        if moment.time is None or not moment.cite.line:  # A record has Unix time, unlike a log.
            return 0
        gaps = (nearest_difference(time - moment.time) for time in self._times_of_the_end)
        return min(map(abs, gaps), default=0)

    @cached_property
    def _times_of_the_end(self) -> tuple[float, ...]:
        raised = (r for r in self._processes.remarks if r.outer.exception)
        moments = [remark.moment for remark in (*self.complaints, *self.clean_up, *raised)]
        moments += [Moment(exit_.cite, exit_.time) for exit_ in self._processes.exits.values()]
        times = sorted(m.time for m in moments if m.time is not None and m.cite.line)
        return (*times[:1], *times[-1:])

    def _lines_of_work_after(self, cite: Cite) -> int:
        last = self._last_work.get(cite.source)
        return (last.cite.line or 0) - cite.line if last and cite.line else 0

    @cached_property
    def complaints(self) -> list[Remark]:
        """The timeouts and lost connections that ended a process's work."""
        found: list[Remark] = []
        losses: dict[Process, Remark] = {}
        for remark in (r for r in self._processes.remarks if r.kind in VICTIM_KINDS):
            own = is_rank(remark.process) and not (remark.outer.in_thread or remark.outer.handled)
            if remark.kind == "peer-lost" and own and not self.carried_on_after(remark.moment):
                losses.setdefault(remark.process, remark)
            if self._ended_work(remark):
                # After a lost peer torch speaks of a timeout too, though there was none.
                is_echo = remark.kind == "timeout" and remark.process in losses
                found.append(losses[remark.process] if is_echo else remark)
        return found

    def _ended_work(self, remark: Remark) -> bool:
        event, exit_ = remark.outer, self._processes.exits.get(remark.process)
        if event.in_thread or is_clean(exit_):
            return False
        if (event.handled or remark.is_survivable) and not event.exception:
            return False
        if event.handled:
            return not self.success and not self.carried_on_after(remark.moment)
        return exit_ is not None or not self.carried_on_after(remark.moment, fatal=True)

    @cached_property
    def unnamed_victims(self) -> int:
        """How many processes raised such an error without saying who they are."""
        unnamed = (remark for remark in self.complaints if not is_rank(remark.process))
        return sum(remark.outer.count for remark in unnamed if remark.event.exception)

    @cached_property
    def tags_tracebacks(self) -> bool:
        """Whether this torch puts the rank before each traceback that nothing caught."""
        return any(r.outer.frames and r.outer.who.rank is not None for r in self.complaints)

    @cached_property
    def clean_up(self) -> list[Remark]:
        """What launchers and libraries print only after a failure, unless work went on."""
        return [
            remark
            for remark in self._processes.remarks
            if remark.kind == "aftermath"
            and remark.match
            and not remark.is_survivable
            and not self.carried_on_after(remark.moment)
            and (self.is_last_work(remark.event.cite) or not remark.was_caught)
        ]

    @cached_property
    def finish(self) -> Cite | None:
        """The message that the work is done, unless a later phase failed or broke off."""
        done = self.success.event.cite if self.success else None
        return done if done and not self._is_spoilt(done) else None

    @cached_property
    def closing(self) -> Cite | None:
        """A weaker sign of a good end: a script's exit code, a tracker's summary, a last step."""
        lines = [*self._closings, *(mark.cite for mark in self._marks if mark.at_end)]
        signs = [exit_.cite for exit_ in self._processes.launcher_exits if is_clean(exit_)]
        signs += [cite for cite in reversed(lines) if self._ends_the_output(cite)]
        return next(
            (cite for cite in signs if not (self.ended_badly or self._is_spoilt(cite))), None
        )

    def _ends_the_output(self, cite: Cite) -> bool:
        errors = (r.event.cite for r in self._processes.remarks if r.outer.exception)
        lines_left = self._lengths.get(cite.source, 0) - (cite.line or 0)
        is_last = lines_left <= CLOSING_LINES and not self.carried_on_after(Moment(cite))
        return is_last and not any(map(self.is_last_work, errors))

    def _is_spoilt(self, done: Cite) -> bool:
        ended = (exit_.cite for exit_ in self._processes.exits.values() if exit_.by_launcher)
        bars = (m.cite for m in self._marks if m.at_end is False and self.is_last_work(m.cite))
        later = (*ended, *bars, *(remark.event.cite for remark in self.clean_up))
        return any(Moment(done).is_before(Moment(cite)) for cite in later)

    @cached_property
    def ended_badly(self) -> bool:
        """Whether anything besides an error message shows that the job did not end well."""
        exits = (*self._processes.exits.values(), *self._processes.launcher_exits)
        return bool(
            self.exit_code or self.complaints or self.clean_up or any(e.code != 0 for e in exits)
        )
