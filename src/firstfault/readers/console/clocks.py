"""Timestamps as seconds on the writer's wall clock.

torch logs neither year nor time zone. So that its lines compare with those that have both, every
time here counts from the start of an unnamed leap year, and is no Unix time.
"""

import re
from itertools import accumulate

MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_DAYS_BEFORE = (0, *accumulate((31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30)))
_STAMP = re.compile(r"(?:\d{4}[-/])?(\d\d)[-/](\d\d)(?:/\d{2,4})?[ T_](\d\d:\d\d:\d\d)([.,]\d+)?")
_WORDED_STAMP = re.compile(rf"({'|'.join(MONTHS)}) ([ \d]\d) (\d\d:\d\d:\d\d)")


def seconds(month: int, day: int, clock: str, fraction: str | None = None) -> float | None:
    """`clock` is `HH:MM:SS`, and `fraction` starts with its point or comma."""
    if not 1 <= month <= 12:
        return None
    hours = (_DAYS_BEFORE[month - 1] + day - 1) * 24 + int(clock[:2])
    whole = hours * 3600.0 + int(clock[3:5]) * 60 + int(clock[6:])
    return whole + float(f"0.{fraction[1:]}") if fraction else whole


def read_time(text: str) -> float | None:
    """The first date with a time of day in `text`."""
    found = _STAMP.search(text)
    return seconds(int(found[1]), int(found[2]), found[3], found[4]) if found else None


def read_kernel_time(text: str) -> float | None:
    """Of a line of syslog, journalctl or `dmesg -T`."""
    if found := _WORDED_STAMP.search(text, 0, 24):
        return seconds(MONTHS.index(found[1]) + 1, int(found[2]), found[3])
    return read_time(text[:32])
