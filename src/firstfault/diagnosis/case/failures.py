"""Every sign that a process, or the whole job, failed."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from firstfault.catalog import CauseId, Match, messages, recognise
from firstfault.diagnosis.case import Case
from firstfault.diagnosis.case.activity import activity_of, user_frame
from firstfault.diagnosis.case.messages import Remark
from firstfault.diagnosis.case.moment import Moment
from firstfault.diagnosis.case.processes import Process, fatal_signal, is_clean, is_rank
from firstfault.diagnosis.standing import Standing
from firstfault.evidence import (
    CRASH_SIGNALS,
    Cite,
    Exit,
    Frame,
    GpuHealth,
    KernelFault,
    Violation,
    Watch,
    signal_in_code,
)

_TELLING_WORDS = 6

Sign = Remark | Exit | Violation | KernelFault | GpuHealth | Watch


class Failure(NamedTuple):
    cause: CauseId
    weight: Standing
    process: Process | None
    """None where it is about the whole job or a node."""
    moment: Moment
    sign: Sign
    frames: tuple[Frame, ...] = ()

    @property
    def likeness(self) -> Hashable:
        """Equal for failures that are one problem, met by several ranks or reported twice."""
        if self.cause == "python-exception" and isinstance(self.sign, Remark):
            # Numbers, paths and quoted values differ between ranks; the words around them do not.
            words = filter(str.isalpha, self.sign.event.text.partition("\n")[0].split())
            return self.sign.event.exception, *list(words)[:_TELLING_WORDS]
        return self.cause

    @property
    def match(self) -> Match | None:
        if isinstance(self.sign, GpuHealth):
            return hardware_xid(self.sign)
        return self.sign.match if isinstance(self.sign, Remark) else None

    @property
    def is_survivable(self) -> bool:
        return self.weight in (Standing.WARNING, Standing.ASIDE)

    @property
    def was_caught(self) -> bool:
        return isinstance(self.sign, Remark) and self.sign.was_caught

    @property
    def is_off_the_main_path(self) -> bool:
        """Raised in a thread or a finalizer, which by itself ends no process."""
        in_thread = isinstance(self.sign, Remark) and self.sign.outer.in_thread
        return in_thread or "finalizer" in activity_of(self.frames).within


def _look_up_xids(health: GpuHealth) -> list[Match]:
    """NVML gives only the numbers, so they are put as the kernel's log would have them."""
    return [match for xid in health.xids if (match := recognise(f"NVRM: Xid (GPU): {xid},"))]


def hardware_xid(health: GpuHealth) -> Match | None:
    """The gravest Xid that accuses the GPU, unless the GPU's loss says more."""
    faults = (m for m in _look_up_xids(health) if m.message.role == "cause" and not health.lost)
    return min(faults, key=lambda match: messages().index(match.message), default=None)


def is_hardware_fault(health: GpuHealth) -> bool:
    return bool(health.lost or health.uncorrected_ecc or hardware_xid(health))


def points_to_software(health: GpuHealth) -> bool:
    causes = {match.message.cause for match in _look_up_xids(health)}
    return "gpu-hardware" not in causes and not is_hardware_fault(health)


def find_failures(case: Case) -> list[Failure]:
    return [*_in_messages(case), *_in_exits(case), *_in_tools(case), *_in_watches(case)]


def _in_messages(case: Case) -> Iterator[Failure]:
    for remark in case.processes.remarks:
        if remark.who.launcher and remark.event.cut_short:
            continue
        if remark.kind in ("cause", "symptom", "exception") and remark.cause:
            about_rank = remark.match is None or remark.match.message.about == "rank"
            named, ours = remark.field("pid") or remark.field("rank"), is_rank(remark.process)
            blamed = (about_rank and not remark.who.launcher) or (named and ours)
            event = remark.event if user_frame(remark.event.frames) else remark.outer
            weight = _weigh(remark)
            if remark.cause == "host-oom" and named and not ours and case.processes.directory.pids:
                weight = max(weight, Standing.WARNING)  # It hit a worker, or a stranger's process.
            process = remark.process if blamed else None
            yield Failure(remark.cause, weight, process, remark.moment, remark, event.frames)


def _weigh(remark: Remark) -> Standing:
    event = remark.outer
    aside = event.handled or event.in_thread or "finalizer" in activity_of(event.frames).within
    if remark.cause == "python-exception" and (aside or remark.who.launcher or event.cut_short):
        return Standing.ASIDE
    if remark.kind == "symptom":
        return Standing.ASIDE if aside else Standing.SYMPTOM
    survivable = aside or (remark.is_survivable and not event.exception)
    return Standing.WARNING if survivable else Standing.ERROR


def _in_exits(case: Case) -> Iterator[Failure]:
    processes = case.processes
    struck = {p: s for p, stacks in processes.stacks.items() for s in reversed(stacks) if s.signal}
    endings: list[tuple[Process | None, Exit]] = [*processes.exits.items()]
    endings += [(None, exit_) for exit_ in processes.launcher_exits]
    endings += [
        (process, Exit(stack.who, stack.cite, signal=stack.signal))
        for process, stack in struck.items()
        if stack.signal in CRASH_SIGNALS and process not in processes.exits
    ]
    for process, exit_ in endings:
        if exit_.by_launcher or is_clean(exit_):
            continue
        signal, moment = fatal_signal(exit_), Moment(exit_.cite, exit_.time, exit_.who.host)
        frames = exit_.frames or (struck[process].frames if process in struck else ())
        if exit_.out_of_memory:
            yield Failure("host-oom", Standing.ERROR, process, moment, exit_, frames)
        elif signal or exit_.code is None:
            yield Failure(_cause_of(signal), Standing.SYMPTOM, process, moment, exit_, frames)
        else:
            weight = Standing.SYMPTOM if exit_.frames else Standing.EXIT_CODE
            yield Failure("python-exception", weight, process, moment, exit_, frames)


def _cause_of(signal: str | None) -> CauseId:
    return "native-crash" if signal in CRASH_SIGNALS else "killed"


def _in_tools(case: Case) -> Iterator[Failure]:
    def failure(cause: CauseId, fact: Violation | KernelFault | GpuHealth) -> Failure:
        process = case.processes.identify(fact.who, fact.cite)
        return Failure(cause, Standing.ERROR, process, Moment(fact.cite), fact)

    for fault in case.evidence.kernel_faults:
        yield failure("device-assert" if fault.is_assert else "cuda-illegal-access", fault)
    for health in filter(is_hardware_fault, case.evidence.gpu_health):
        found = failure("gpu-hardware", health)
        yield found if health.lost else found._replace(weight=Standing.WARNING)
    for violation in case.evidence.violations:
        if violation.cause == "invalid-tensor" and not _was_handled(case, violation):
            yield failure(violation.cause, violation)._replace(frames=violation.frames)


def _was_handled(case: Case, violation: Violation) -> bool:
    """Whether the rank got past it, to an error on another line or, alive, to another call."""
    process = case.processes.identify(violation.who, violation.cite)
    later = [
        remark.event.frames
        for remark in case.processes.remarks_of.get(process, [])
        if remark.kind == "exception" and not remark.outer.in_thread
    ]
    exit_, timeline = case.processes.exits.get(process), case.collectives.timelines.get(process)
    if timeline and (exit_ is None or exit_.by_launcher):
        later += [operation.frames for operation in timeline.operations[-1:]]
    here = user_frame(violation.frames)
    return any(there and here and there.line != here.line for there in map(user_frame, later))


def _in_watches(case: Case) -> Iterator[Failure]:
    moment = Moment(Cite("", None, ""))
    for watch in case.evidence.watches:
        if watch.signal and watch.exit_code != 0:
            yield Failure("killed", Standing.SYMPTOM, None, moment, watch)
        elif watch.exit_code and not watch.ended_hang:
            signal = signal_in_code(watch.exit_code)
            cause = _cause_of(signal) if signal else "unknown"
            from_outside = cause == "killed" and not case.course.complaints
            weight = Standing.SYMPTOM if from_outside else Standing.ENDING
            yield Failure(cause, weight, None, moment, watch)
