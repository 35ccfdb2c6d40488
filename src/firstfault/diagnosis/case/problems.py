"""The job's own failures, with alike ones joined, and whether it outlived each."""

from collections.abc import Hashable
from typing import NamedTuple

from firstfault.diagnosis.case import Case
from firstfault.diagnosis.case.course import LONGEST_TIMEOUT_S
from firstfault.diagnosis.case.failures import Failure, find_failures
from firstfault.diagnosis.case.fallout import Fallout
from firstfault.diagnosis.case.messages import Remark
from firstfault.diagnosis.case.processes import fatal_signal, is_rank
from firstfault.diagnosis.standing import Standing
from firstfault.evidence import Exit, KernelFault, Watch

MOST_PROBLEMS = 100
"""A log with hundreds of distinct errors is decided among its weightiest."""
_BEYOND_TIME_ZONES_S = 26 * 3600
_REPORTED_FROM_OUTSIDE = ("scheduler-kill", "killed", "host-oom", "gpu-hardware")


class Problem(NamedTuple):
    failures: tuple[Failure, ...]
    """Alike ones, the most telling first."""
    outlived: bool

    @property
    def lead(self) -> Failure:
        return self.failures[0]


def find_problems(case: Case) -> list[Problem]:
    fallout, ran_its_course = Fallout(case), _ran_its_course(case)
    own = [
        failure
        for failure in find_failures(case)
        # Python never learns of a fault in its last kernels, but the driver does.
        if case.course.exit_code != 0 or isinstance(failure.sign, KernelFault)
        if not fallout.includes(failure)
    ]
    alike: dict[Hashable, list[Failure]] = {}
    for failure in _without_watchdogs_aborts(case, own, ran_its_course):
        alike.setdefault(failure.likeness, []).append(failure)
    problems = [_join(case, failures, ran_its_course) for failures in alike.values()]
    return sorted(problems, key=lambda p: (p.outlived, p.lead.weight))[:MOST_PROBLEMS]


def _without_watchdogs_aborts(
    case: Case, failures: list[Failure], ran_its_course: bool
) -> list[Failure]:
    """A crash explains its peers' network errors, but a rank's own error explains its abort."""
    erred = {
        failure.process
        for failure in failures
        if failure.cause == "network" and not failure.is_survivable and is_rank(failure.process)
        if not _is_outlived(case, failure, ran_its_course)
    }
    return [
        f
        for f in failures
        if not (
            f.process in erred and isinstance(f.sign, Exit) and fatal_signal(f.sign) == "SIGABRT"
        )
    ]


def _join(case: Case, failures: list[Failure], ran_its_course: bool) -> Problem:
    fresh = [failure for failure in failures if not _is_outlived(case, failure, ran_its_course)]
    chosen = sorted(fresh or failures, key=lambda failure: failure.weight)
    lead = chosen[0]
    for failure in chosen:
        # A signal to the supervisor is why the ranks under it died.
        earlier = isinstance(failure.sign, Watch) or failure.moment.is_before(lead.moment)
        if failure.weight == lead.weight and earlier and not isinstance(lead.sign, Watch):
            lead = failure
    return Problem((lead, *(f for f in chosen if f is not lead)), outlived=not fresh)


def _ran_its_course(case: Case) -> bool:
    """No process died or complained before the job finished, or the scheduler ended it."""
    processes, course = case.processes, case.course
    died = any(exit_.code != 0 and not exit_.by_launcher for exit_ in processes.exits.values())
    ended = any(r.cause == "scheduler-kill" and r.kind == "cause" for r in processes.remarks)
    return bool(course.success or ended) and not (died or course.complaints)


def _is_outlived(case: Case, failure: Failure, ran_its_course: bool) -> bool:
    course, sign, process = case.course, failure.sign, failure.process
    if failure.cause == "killed" and not is_rank(process) and not course.complaints:
        # A job's script also ends processes of its own, such as a monitor or a server.
        is_tidying = isinstance(sign, Exit) and process is not None and sign.signal != "SIGKILL"
        if is_tidying and course.success and course.success.moment.is_before(failure.moment):
            return True
        of_one = isinstance(sign, Exit) and process is not None
        return of_one and not course.is_last_work(failure.moment.cite)
    if not isinstance(sign, Remark) or _was_missed(case, failure):
        return False
    if _is_history(case, failure, sign):
        return True
    unnamed = process is not None and not is_rank(process)
    if unnamed and (sign.was_caught or not sign.outer.exception):
        # It ended no process in sight, and the work may be in another file.
        came_last = course.success and course.success.moment.is_before(failure.moment)
        if sign.was_caught and sign.outer.frames and ran_its_course and not came_last:
            return True
        if not course.ended_badly and not course.is_last_work(failure.moment.cite):
            return True
    # A mere line in the log is outlived like any other, unless it reports the job's end.
    is_final = sign.outer.exception or failure.cause in _REPORTED_FROM_OUTSIDE
    if process is None and is_final and not failure.is_survivable:
        return False
    caught = unnamed and sign.was_caught and case.course.tags_tracebacks
    return course.carried_on_after(failure.moment, fatal=not (failure.is_survivable or caught))


def _is_history(case: Case, failure: Failure, remark: Remark) -> bool:
    distance = case.course.distance_from_the_end(failure.moment)
    if distance <= LONGEST_TIMEOUT_S:
        return False
    if not remark.is_the_kernels:
        return remark.is_survivable and not case.course.is_last_work(failure.moment.cite)
    of_a_stranger = failure.process is not None and not is_rank(failure.process)
    return of_a_stranger or distance > _BEYOND_TIME_ZONES_S


def _was_missed(case: Case, failure: Failure) -> bool:
    """Whether its process then died, or left its peers waiting, whatever output follows."""
    if failure.weight != Standing.ERROR or failure.process is None:
        return False
    exit_ = case.processes.exits.get(failure.process)
    died = exit_ is not None and exit_.code not in (None, 0) and not exit_.by_launcher
    return died or (is_rank(failure.process) and failure.process in case.graph.roots)
