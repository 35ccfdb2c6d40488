"""What a log's own lines say about its job: the scheduler's id, the wandb run, hosts and times."""

import re
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from firstfault.evidence import short_host
from firstfault.readers.console import job_ids
from firstfault.readers.console.attempts import REQUEUED
from firstfault.readers.console.clocks import MONTHS, seconds
from firstfault.readers.console.search import LineSearch
from firstfault.readers.excerpt import Line
from firstfault.readers.jobs.nodes import read_hosts

WANDB_RUN = re.compile(r"\brun-\d{8}_\d{6}-[\w-]+")

_MONTH = rf"(?P<month>{'|'.join(MONTHS)})"
_CLOCK = r"(?P<clock>\d\d:\d\d:\d\d)(?: (?P<half>[AP]M))?"
_YEAR = r"(?P<year>20\d\d)"
_DATES = tuple(
    re.compile(pattern)
    for pattern in (
        rf"{_YEAR}[-/](?P<month>[01]\d)[-/](?P<day>[0-3]\d)[ T]{_CLOCK}",
        rf"{_MONTH} +(?P<day>\d\d?) {_CLOCK}(?: [A-Z+\d]{{3,5}})? {_YEAR}",
        rf"(?P<day>\d\d?) {_MONTH} {_YEAR},? {_CLOCK}",
        rf"(?P<month>0\d|1[0-2])/(?P<day>[0-3]\d)/{_YEAR} {_CLOCK}",
    )
)
_HAS_CLOCK = re.compile(r":\d\d:\d\d")
# A date further into a line is that of a build or a file.
_DATE_ENDS_BY = 64
_LINES_AT_AN_END = 80


class Stamp(NamedTuple):
    seconds: float
    """Since the start of its year, as `console.clocks` counts."""
    year: int | None = None
    line: int = 0


class Marks(NamedTuple):
    job: str = ""
    requeued: bool = False
    wandb_runs: frozenset[str] = frozenset()
    stamps: tuple[Stamp, ...] = ()
    """Those near the start and the end, in the order of their lines."""
    first_line: int = 1
    hosts: frozenset[str] = frozenset()


def read_marks(lines: Sequence[Line]) -> Marks:
    log = LineSearch([line.text for line in lines])
    return Marks(
        job=next((mark.job for mark in reversed(job_ids.read(log))), ""),
        requeued=any(log.matching("DUE TO ", REQUEUED)),
        wandb_runs=frozenset(found[0] for _, found in log.matching("run-20", WANDB_RUN)),
        stamps=tuple(sorted(_stamps(lines), key=lambda stamp: stamp.line)),
        first_line=lines[0].number if lines else 1,
        hosts=read_hosts(log) | {short_host(line.who.host) for line in lines if line.who.host},
    )


def stamp_of(year: int, month: int, day: int, hour: int, minute: int, second: int) -> Stamp | None:
    since = seconds(month, day, f"{hour:02}:{minute:02}:{second:02}")
    return None if since is None else Stamp(since, year)


def stamp_at(unix_time: float) -> Stamp:
    """On this machine's wall clock, which is most often the one that logs show."""
    return stamp_of(*time.localtime(min(max(0, unix_time), 2**32))[:6]) or Stamp(0)


def _stamps(lines: Sequence[Line]) -> Iterator[Stamp]:
    timed = [line for line in lines if line.time is not None]
    for end in (lines[:_LINES_AT_AN_END], lines[-_LINES_AT_AN_END:], timed[:1], timed[-1:]):
        clocked = [
            line for line in end if line.time or _HAS_CLOCK.search(line.text, 0, _DATE_ENDS_BY)
        ]
        for line in clocked[:3] + clocked[3:][-3:]:
            if stamp := _stamp(line):
                yield stamp


def _stamp(line: Line) -> Stamp | None:
    for pattern in _DATES:
        if found := pattern.search(line.text, 0, _DATE_ENDS_BY):
            month, (hour, minute, second) = found["month"], map(int, found["clock"].split(":"))
            if found["half"]:
                hour = hour % 12 + 12 * (found["half"] == "PM")
            number = int(month) if month.isdecimal() else MONTHS.index(month) + 1
            stamp = stamp_of(int(found["year"]), number, int(found["day"]), hour, minute, second)
            return stamp and stamp._replace(line=line.number)
    return None if line.time is None else Stamp(line.time, None, line.number)
