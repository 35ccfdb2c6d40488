"""A process, or the whole job, failed by itself."""

import re
from collections.abc import Iterator
from functools import cache

from firstfault import catalog
from firstfault.diagnosis.case import Case
from firstfault.diagnosis.case.activity import (
    LEAVING,
    activity_of,
    raised_by_user,
    runs_user_code,
    user_frame,
)
from firstfault.diagnosis.case.course import LONGEST_TIMEOUT_S
from firstfault.diagnosis.case.failures import Failure
from firstfault.diagnosis.case.messages import Remark
from firstfault.diagnosis.case.moment import Moment
from firstfault.diagnosis.case.problems import Problem, find_problems
from firstfault.diagnosis.case.processes import Process, fatal_signal, is_rank, ranks_among
from firstfault.diagnosis.faults import Crash, Gap, NamedBy, gaps_where
from firstfault.diagnosis.standing import Standing
from firstfault.evidence import Exit, Frame, Violation, Watch

SAME_INSTANT_S = 0.05
"""A rank that dies later than this after another, on one host's clock, may have been ended."""
_UNMISTAKABLE = ("cuda-oom", "device-assert", "cuda-illegal-access", "ddp-misuse")
"""Causes that a message proves, where other messages may be the echo of something else."""
_WATCHDOGS_RANK = re.compile(r"Rank (\d{1,6})\] [\w ]{0,20}watchdog thread terminated")
_STRIKE_IN_PLACE = ("cuda-illegal-access", "device-assert", "native-crash")
_BROAD_EXCEPTIONS = ("RuntimeError", "OSError", "ImportError", "MemoryError", "Exception")


def find(case: Case) -> Iterator[Crash]:
    problems = find_problems(case)
    for problem in problems:
        lead, told = problem.lead, _most_specific(problem)
        brought_about = catalog.causes()[lead.cause].explains
        others = (p for p in problems if p is not problem and p.outlived >= problem.outlived)
        effects = tuple(f for p in others if p.lead.cause in brought_about for f in p.failures)
        culprits, named_by = _culprits(case, problem, effects)
        theirs = (f for f in (*problem.failures, *effects) if f.process in culprits)
        stacks = map(_stack, (told, *theirs, *problem.failures))
        site = next(filter(user_frame, stacks), told.frames)
        message = told.match.message if told.match else None
        yield Crash(
            cause=told.cause,
            standing=_standing(case, problem),
            hours_apart=_hours_apart(case, told),
            gaps=_gaps(case, problem, told, culprits, named_by),
            culprits=culprits,
            victims=_victims(case, culprits),
            hosts=_faulty_hosts(problem, told),
            # A signal from outside finds a job on some innocent line.
            site=() if _is_kill(told) and not culprits else site,
            onset=lead.moment._replace(process=lead.process),
            restart=message.restart if message else None,
            ended_a_hang=_ended_a_hang(case, lead),
            decisive=_is_decisive(problem, effects),
            notable=lead.weight == Standing.ERROR
            and lead.cause not in ("scheduler-kill", "collective-mismatch")
            and not isinstance(told.sign, Violation),
            problem=problem,
            told=told,
            effects=effects,
            named_by=named_by,
        )


def _stack(failure: Failure) -> tuple[Frame, ...]:
    """An error that a library caught and wrapped has the user's calls only in its wrapper."""
    outer = failure.sign.outer.frames if isinstance(failure.sign, Remark) else ()
    return outer if runs_user_code(outer) and not runs_user_code(failure.frames) else failure.frames


def _faulty_hosts(problem: Problem, told: Failure) -> tuple[str, ...]:
    """The told failure's first. A broken GPU is no echo of another, but a link's error may be."""
    alike = problem.failures if told.cause == "gpu-hardware" else ()
    hosts = (
        failure.sign.who.host
        for failure in (told, *(f for f in alike if f.weight == Standing.ERROR))
        if isinstance(failure.sign, Remark) and failure.match and told.match
        if failure.match.message.about == told.match.message.about == "node"
        if failure.match.message.restart == told.match.message.restart
    )
    return tuple(dict.fromkeys(filter(None, hosts)))


def _hours_apart(case: Case, failure: Failure) -> int:
    is_the_kernels = isinstance(failure.sign, Remark) and failure.sign.is_the_kernels
    distance = case.course.distance_from_the_end(failure.moment) if is_the_kernels else 0
    return round(distance / 3600) if distance > LONGEST_TIMEOUT_S else 0


def _is_kill(failure: Failure) -> bool:
    return failure.cause in ("killed", "scheduler-kill")


def _most_specific(problem: Problem) -> Failure:
    """A tool's finding over a message, and of messages the one that the catalog lists first."""
    order = _catalog_order()

    def vagueness(failure: Failure) -> int:
        if isinstance(failure.sign, Remark):
            return order[failure.sign.match.message.id] if failure.sign.match else len(order)
        return len(order) + 1 if isinstance(failure.sign, Exit) else -1

    return min((f for f in problem.failures if f.weight == problem.lead.weight), key=vagueness)


@cache
def _catalog_order() -> dict[str, int]:
    return {message.id: place for place, message in enumerate(catalog.messages())}


def _standing(case: Case, problem: Problem) -> Standing:
    if not _stopped_the_job(case, problem):
        return Standing.SURVIVED
    return Standing.OUTLIVED if problem.outlived else problem.lead.weight


def _ended_a_hang(case: Case, lead: Failure) -> bool:
    graph, processes = case.graph, case.processes
    if lead.process is not None:
        # It had left its peers waiting before it crashed on its way out.
        leaving = processes.has_reached(lead.process, "exiting")
        return leaving and lead.cause == "native-crash" and lead.process in graph.roots
    # Whoever took stacks or dumps, or saw a timeout, before ending the job saw it hang.
    if case.course.was_cut_short:
        return _is_kill(lead)
    stuck = graph.waits or any(processes.activity(p).means in LEAVING for p in processes.stacks)
    came_after = isinstance(lead.sign, Watch) or not graph.complaints
    return _is_kill(lead) and bool(stuck) and came_after and not case.waits_are_aftermath


def _stopped_the_job(case: Case, problem: Problem) -> bool:
    lead, course = problem.lead, case.course
    if case.progress.living and not (course.was_cut_short and _is_kill(lead)):
        died = lead.weight != Standing.ASIDE and lead.process in case.processes.exits
        fatal = lead.weight == Standing.ERROR and lead.cause != "invalid-tensor"
        held_up = any(map(case.progress.is_overdue, case.graph.waits))
        return died or fatal or (held_up and lead.weight <= Standing.SYMPTOM)
    if problem.outlived:
        # torch tags a traceback with its rank only when nothing caught the exception.
        raised = isinstance(lead.sign, Remark) and lead.sign.outer.exception
        uncaught = is_rank(lead.process) or (raised and not lead.was_caught)
        return bool(uncaught) and lead.weight == Standing.ERROR and not course.success
    if not lead.is_survivable or case.graph.waits:
        return True
    warned = (f for f in problem.failures if not (course.has_worked and f.is_off_the_main_path))
    last_word = any(course.is_last_word(failure.moment.cite) for failure in warned)
    return not course.success and (course.ended_badly or last_word)


def _is_decisive(problem: Problem, effects: tuple[Failure, ...]) -> bool:
    lead = problem.lead
    if problem.outlived or lead.weight > Standing.SYMPTOM:
        return False
    if lead.weight != Standing.SYMPTOM:
        # An OOM kill that is no more than a warning struck some other process.
        return lead.weight == Standing.ERROR or lead.cause != "host-oom"
    # A dead peer makes transports complain, but no complaint kills just one other rank.
    complaints = [failure for failure in effects if failure.cause == "network"]
    exits = ((f.process, f.sign) for f in problem.failures if isinstance(f.sign, Exit))
    deaths = {(process, fatal_signal(exit_)) for process, exit_ in exits if process is not None}
    if len(deaths) != 1 or not complaints:
        return False
    ((process, signal),) = deaths
    if any(failure.process == process for failure in complaints):
        return signal == "SIGSEGV" and complaints[0].weight == Standing.WARNING
    return signal in ("SIGSEGV", "SIGKILL") and is_rank(process)


def _culprits(
    case: Case, problem: Problem, effects: tuple[Failure, ...]
) -> tuple[frozenset[Process], NamedBy]:
    lead = problem.lead
    if lead.cause == "ddp-misuse" and lead.process is None:
        return _odd_models(case, problem), "odd-model"
    of_the_job = lead.cause in ("collective-mismatch", "scheduler-kill")
    if of_the_job or isinstance(lead.sign, Watch) or (_is_kill(lead) and lead.process is None):
        return frozenset(), "error"
    strongest = [f for f in problem.failures if f.weight == lead.weight]
    if isinstance(lead.sign, Exit) and case.course.was_watched:
        strongest = [f for f in strongest if not _is_well_after(f.moment, lead.moment)]
    # These effects strike the same rank as their cause.
    telling = ("killed", "dataloader-worker") if lead.cause == "host-oom" else ()
    struck = [f for f in effects if f.cause in (telling or _STRIKE_IN_PLACE)]
    for failures in (strongest, problem.failures, struck):
        if ranks := ranks_among(failure.process for failure in failures):
            return frozenset(ranks), "error"
    unnamed = {failure.process for failure in strongest if failure.process is not None}
    # Lines with no pid may come from any process, so they do not add to the count.
    distinct = [p for p in unnamed if case.processes.strangers[p].pid] or sorted(unnamed)[-1:]
    inferred = _behind_the_unnamed(case) if unnamed and not problem.outlived else None
    return inferred or _as_its_watchdog_says(problem) or (frozenset(distinct), "error")


def _as_its_watchdog_says(problem: Problem) -> tuple[frozenset[Process], NamedBy] | None:
    texts = (f.sign.event.text for f in problem.failures if isinstance(f.sign, Remark))
    numbers = {int(found[1]) for text in texts if (found := _WATCHDOGS_RANK.search(text, 0, 300))}
    return (frozenset(numbers), "watchdog") if numbers else None


def _is_well_after(moment: Moment, first: Moment) -> bool:
    if first.time is None or moment.time is None or first.host != moment.host:
        return False
    return moment.time - first.time > SAME_INSTANT_S


def _odd_models(case: Case, problem: Problem) -> frozenset[Process]:
    """DDP compares each model with rank 0's: a few ranks object, or all but rank 0 do."""
    signs, world = (failure.sign for failure in problem.failures), case.processes.world
    said = frozenset(ranks_among(sign.process for sign in signs if isinstance(sign, Remark)))
    victims = {remark.process for remark in case.course.complaints} - said
    if world > 2 and said == set(range(1, world)):
        return frozenset({0})
    return said if 0 not in said and len(said) < len(victims) else frozenset()


def _behind_the_unnamed(case: Case) -> tuple[frozenset[Process], NamedBy] | None:
    """The ranks of an error that names none."""
    processes, waits = case.processes, case.graph.waits
    peers = {peer for wait in waits.values() if wait.remark for peer in wait.remark.peers}
    if named := peers - waits.keys():
        return frozenset(named), "lost-peer"
    failed = (p for p, end in processes.exits.items() if not end.by_launcher and end.code != 0)
    # With unnamed victims about, an exit code does not tell the culprit from them.
    if (own := set(ranks_among(failed)) - waits.keys()) and all(map(is_rank, waits)):
        return frozenset(own), "launcher"
    roots = ranks_among(case.graph.roots)
    whole_job = processes.stated_world or (processes.directory.one_node and processes.exits)
    if whole_job and len(roots) == 1 and len(ranks_among(waits)) == processes.world - 1:
        return frozenset(roots), "elimination"
    return None


def _victims(case: Case, culprits: frozenset[Process]) -> frozenset[Process]:
    waits = case.graph.waits
    if not ranks_among(culprits):
        return frozenset(process for process, wait in waits.items() if wait.remark) - culprits
    ended = (process for process, exit_ in case.processes.exits.items() if exit_.by_launcher)
    return frozenset((*waits, *ended)) - culprits


def _gaps(
    case: Case, problem: Problem, told: Failure, culprits: frozenset[Process], named_by: NamedBy
) -> frozenset[Gap]:
    lead, course, exits = problem.lead, case.course, case.processes.exits
    ends = [Moment(exits[process].cite) for process in culprits if process in exits]
    alone = len(culprits) in (1, case.processes.stated_world) and ranks_among(culprits)
    return gaps_where(
        {
            Gap.WEAK_SIGN: (problem.outlived and not course.complaints)
            or lead.weight >= Standing.ASIDE
            or _says_little(told, culprits)
            or _hours_apart(case, told),
            Gap.WORK_FOLLOWS: all(map(course.carried_on_after, (lead.moment, *ends))),
            Gap.UNSURE_RANK: named_by != "error" or not alone,
            Gap.PARTIAL_INPUT: len(ends) < len(culprits),
            Gap.OTHER_READINGS: not _proves_cause(case, lead),
        }
    )


def _says_little(failure: Failure, culprits: frozenset[Process]) -> bool:
    sign = failure.sign
    if isinstance(sign, Remark) and sign.match:
        return sign.kind == "symptom" and not sign.match.message.sure
    if not isinstance(sign, Exit):
        return False
    if (signal := fatal_signal(sign)) == "SIGABRT":
        return not failure.frames or activity_of(failure.frames).means is not None
    of_strangers = bool(culprits) and not ranks_among(culprits)
    return failure.cause == "killed" and signal not in (None, "SIGKILL") and of_strangers


def _proves_cause(case: Case, failure: Failure) -> bool:
    sign = failure.sign
    if isinstance(sign, Exit):
        seen = case.course.was_watched and not sign.out_of_memory
        return seen and sign.signal not in (None, "SIGABRT")
    if failure.weight != Standing.ERROR or not isinstance(sign, Remark):
        return failure.weight == Standing.ERROR
    if sign.match:
        return sign.match.message.sure and failure.cause in _UNMISTAKABLE
    # From inside a library, or of a broad type, it may be a kind that the catalog lacks.
    return raised_by_user(failure.frames) and sign.event.exception not in _BROAD_EXCEPTIONS
