"""One causal order over all faults: the first root is the verdict, and the others are findings."""

from collections.abc import Sequence
from typing import NamedTuple

from firstfault import catalog
from firstfault.diagnosis.case import Case
from firstfault.diagnosis.case.activity import activity_of
from firstfault.diagnosis.case.processes import is_rank
from firstfault.diagnosis.faults import MOST_FINDINGS, Crash, Fault, Gap, Mismatch
from firstfault.diagnosis.standing import Standing

_OF_GARBAGE = ("host-oom", "gpu-oom", "python-exception", "native-crash", "invalid-tensor")
"""What comes of taking another collective's bytes for sizes, indices or a pickle."""


class Choice(NamedTuple):
    verdict: Fault
    rivals: list[Fault]
    """The other faults that nothing explains."""
    ranked: list[Fault]
    """All faults, the most telling first."""

    @property
    def findings(self) -> list[Fault]:
        return [fault for fault in self.rivals if fault.notable][:MOST_FINDINGS]


def choose(faults: Sequence[Fault], case: Case) -> Choice:
    """Among equals, the first of `faults` wins."""

    def standing(fault: Fault) -> tuple[Standing, Standing]:
        own = fault.standing
        if fault.kind == "wait" and case.waits_are_aftermath:
            return max(own, Standing.AFTERMATH), own
        return max(own, Standing.ENDING) if fault.ended_a_hang else own, own

    def explains(cause: Fault, effect: Fault) -> bool:
        if effect.kind == "error":
            return _brings_about(cause, effect) and not _brings_about(effect, cause)
        return standing(cause) < standing(effect) and _accounts_for(cause, effect)

    ranked = sorted(faults, key=standing)
    roots = [f for f in ranked if not any(explains(other, f) for other in ranked)]
    best = [fault for fault in roots if standing(fault) == standing(roots[0])]
    earliest = [f for f in best if not any(_precedes(other, f) for other in best)] or best
    verdict = min(earliest, key=_vagueness)
    return Choice(verdict, [fault for fault in roots if fault is not verdict], ranked)


def _brings_about(cause: Fault, error: Fault) -> bool:
    """By the catalog. Only a decisive fault explains an error that tells more than itself."""
    if cause.cause == error.cause:
        return cause.kind == "record" and cause.standing != Standing.SURVIVED
    if isinstance(cause, Mismatch) and error.culprits and error.culprits <= cause.garbled:
        return error.cause in _OF_GARBAGE
    if cause.kind == "nothing" or not (cause.decisive or cause.standing <= error.standing):
        return False
    if isinstance(cause, Crash) and cause.hours_apart and error.cause == "python-exception":
        return Gap.OTHER_READINGS in error.gaps
    entry = catalog.causes()[cause.cause]
    if error.cause in entry.explains_later:
        return _is_before(cause, error)
    if error.cause in entry.explains_in_collective:
        return activity_of(error.site).means in ("collective", "backward")
    came_first = cause.cause in catalog.causes()[error.cause].explains_later
    return error.cause in entry.explains and not (came_first and _is_before(error, cause))


def _accounts_for(cause: Fault, effect: Fault) -> bool:
    if effect.kind != "wait":
        return effect.standing == Standing.SURVIVED and cause.cause == effect.cause
    # A process that fails ends the whole job, wherever its peers then stand.
    return cause.kind == "error" or cause.involves >= (effect.culprits or effect.victims)


def _is_before(one: Fault, other: Fault) -> bool:
    return one.onset is not None and other.onset is not None and one.onset.is_before(other.onset)


def _precedes(one: Fault, other: Fault) -> bool:
    if not (one.onset and other.onset and one.onset.is_before(other.onset)):
        return False
    # An ordinary exception just before a specific one, perhaps in the same process, is its wrapper.
    first, then = one.onset.process, other.onset.process
    may_wrap = one.cause == "python-exception" and other.cause != one.cause and then is not None
    return not may_wrap or (first != then and is_rank(then) and (first is None or is_rank(first)))


def _vagueness(fault: Fault) -> tuple[bool, bool]:
    of_no_process = fault.onset is not None and fault.onset.process is None
    return of_no_process, fault.cause == "python-exception"
