"""When a file was written to, as far as it shows."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from firstfault.evidence import YEAR_S, nearest_difference
from firstfault.readers.jobs.marks import Stamp, stamp_at

START_UP_S = 600
"""The processes of one job start within this time of one another."""
_HOUR_S, _DAY_S = 3600, 86400
_ZONES_S, _SKEW_S = 14 * _HOUR_S, 120


class Span(NamedTuple):
    first: float
    last: float
    dated: bool
    """False where the year is a guess."""
    opens: bool = False
    """`first` is from before the work began. Otherwise the job may be much older."""
    closes: bool = False
    """`last` is from the end of the work. Otherwise the job may have gone on for long."""

    @property
    def end(self) -> datetime:
        year, seconds = divmod(self.last, YEAR_S)
        # Stamps count within a leap year, whose 29 February becomes 1 March in any other.
        at = datetime(2000, 1, 1) + timedelta(seconds=int(seconds))
        return at.replace(year=int(year), day=1) + timedelta(days=at.day - 1)

    def gap_to(self, other: "Span") -> float:
        """From the end of this one to the start of `other`."""
        gap = other.first - self.last
        return gap if self.dated and other.dated else nearest_difference(gap)

    def meets(self, other: "Span") -> bool:
        """Whether they overlap. Midnight is a date without a time, and shows nothing."""
        is_timed = bool(self.last % _DAY_S and other.last % _DAY_S)
        return is_timed and max(self.gap_to(other), other.gap_to(self)) <= START_UP_S

    def is_before(self, other: "Span") -> bool:
        """So long before that the two cannot be one job's."""
        gap, lag = self.gap_to(other), self.gap_to(other) + self.last - self.first
        if lag <= _ZONES_S and (lag + _SKEW_S) % _HOUR_S <= 2 * _SKEW_S:
            return False  # They started together, on clocks in different time zones.
        known = self.closes + other.opens
        return gap > START_UP_S if known == 2 else known == 1 and gap > _DAY_S

    def joined(self, other: "Span") -> "Span":
        if other.dated and not self.dated:
            return other.joined(self)
        if not other.dated:
            shift = self.last + self.gap_to(other) - other.first
            other = other._replace(first=other.first + shift, last=other.last + shift)
        early, late = min(self, other), max(self, other, key=lambda span: span.last)
        return Span(early.first, late.last, self.dated, self.opens or other.opens, late.closes)


def span_of(stamps: Sequence[Stamp], modified: float, near: Stamp | None = None) -> Span:
    """torch prints no year, so its stamps take that of `near`, or else of `modified`."""
    anchor = next((stamp for stamp in reversed(stamps) if stamp.year), near or stamps[-1])
    year = anchor.year
    if year is None:
        written = stamp_at(modified)
        year = (written.year or 0) - (anchor.seconds > written.seconds + _DAY_S)
    times = [
        year * YEAR_S + anchor.seconds + nearest_difference(stamp.seconds - anchor.seconds)
        for stamp in stamps
    ]
    return Span(min(times), max(times), anchor.year is not None)
