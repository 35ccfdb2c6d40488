"""A process that failed by itself."""

from collections.abc import Iterator

from firstfault.catalog.frames import messengers_in
from firstfault.diagnosis.case import Case
from firstfault.diagnosis.case.activity import activity_of, user_frame
from firstfault.diagnosis.case.failures import hardware_xid, points_to_software
from firstfault.diagnosis.case.messages import VICTIM_KINDS, Remark
from firstfault.diagnosis.case.processes import SENT_TO_END, fatal_signal, first_few, ranks_among
from firstfault.diagnosis.faults import Crash
from firstfault.diagnosis.standing import Standing
from firstfault.evidence import Exit, GpuHealth, KernelFault, Violation, Watch, signal_in_code
from firstfault.narrative.answer import RedHerring
from firstfault.narrative.errors import (
    known_remedy,
    steps_for_exception,
    struck_everyone,
    where_it_was_raised,
)
from firstfault.narrative.memory import LOWER_THE_PEAK, account_for
from firstfault.narrative.names import agree, are_many, at, file_and_line, who
from firstfault.narrative.phrases import first_line
from firstfault.narrative.quotes import gist
from firstfault.narrative.story import Line, Story

_NAMED_BY = {
    "lost-peer": "the others lost {}",
    "launcher": "the launcher reports {} as failed",
    "watchdog": "NCCL's watchdog calls it {}, a number that counts within its group",
    "elimination": "every rank but {} waited for a peer",
}
_REPORTS_READ = 16
_WARNING_SIGNALS = ("SIGUSR1", "SIGUSR2", "SIGXCPU")


def tell(fault: Crash, case: Case) -> Story:
    told, processes = fault.told, case.processes
    shown = (told, fault.problem.lead, *fault.problem.failures[:2], *fault.effects[:1])
    exits = (processes.exits.get(process) for process in first_few(fault.culprits, 1))
    stacks = (
        s for p in sorted(fault.culprits or processes.stacks) for s in processes.stacks.get(p, [])
    )
    struck = next((stack for stack in stacks if stack.signal and stack.frames), None)
    remark = told.sign if isinstance(told.sign, Remark) else None
    memory = _memory(fault)
    return Story(
        Line(
            _summary(fault, case) + _where_else(fault, case),
            hosts=[remark.field("host") if remark else None],
        ),
        [
            *([memory.summary] if memory else []),
            *_how_it_was_found(fault, case),
            *_particulars(fault, case),
            *_late_report(fault),
        ],
        _steps(fault, case, memory),
        [
            *(failure.moment.cite for failure in shown if failure.moment.cite.source),
            *(fact.cite for fact in (*exits, *_gpu_health(fault, case)) if fact),
        ],
        [*(memory.herrings if memory else ()), *_herrings(fault)],
        odd_stacks=[struck] if fault.cause == "native-crash" else [],
    )


def _memory(fault: Crash) -> Story | None:
    sign = fault.told.sign
    return (
        account_for(sign.event.text)
        if fault.cause == "cuda-oom" and isinstance(sign, Remark)
        else None
    )


def _summary(fault: Crash, case: Case) -> str:
    sign, culprits, name = fault.told.sign, fault.culprits, who(case, fault.culprits)
    match sign:
        case Remark():
            return _said(fault, case, sign)
        case Violation():
            return f"{name} {sign.text}"
        case KernelFault():
            failed = "failed an assert" if sign.is_assert else f"faulted ({sign.error})"
            return f"the kernel `{sign.kernel}` {failed}" + f" on {name}" * bool(
                ranks_among(culprits)
            )
        case GpuHealth():
            return f"the GPU of {name} {_health(sign)}"
        case Watch():
            if signal := sign.signal or signal_in_code(sign.exit_code or 0):
                return f"the job was ended by {signal}" + (" from outside" if sign.signal else "")
            return f"the command exited with code {sign.exit_code}, and no rank recorded a failure"
        case Exit():
            return (
                f"{name if culprits else 'the job'} {_ending(sign, agree(culprits, 'was', 'were'))}"
            )


def _said(fault: Crash, case: Case, remark: Remark) -> str:
    process, culprits = fault.told.process, fault.culprits
    name = "the launcher" if process is None else who(case, culprits or [process])
    if (match := remark.match) and match.message.summary:
        call = activity_of(fault.site).operation
        clause = match.fill(match.message.summary, are_many(culprits), call)
        if match.message.about != "rank":
            return clause
        return f"{who(case, culprits) if culprits else name} {clause}"
    if remark.event.cut_short:
        return f"{name} raised an exception, and the input stops before its message"
    verb = "raised" if remark.event.exception else "reported"
    return f"{name} {verb} {gist(remark.event.text)}"


def _ending(exit_: Exit, were: str) -> str:
    if exit_.out_of_memory:
        return f"{were} killed when the job went over its RAM limit"
    if signal := fatal_signal(exit_):
        return f"{were} killed by {signal}" if signal in SENT_TO_END else f"died of {signal}"
    if exit_.code is None:
        return "vanished without a word, as after SIGKILL"
    return f"exited with code {exit_.code}"


def _where_else(fault: Crash, case: Case) -> str:
    """What stands in for a rank that the message does not name."""
    if fault.named_by == "odd-model" and fault.culprits:
        return f"; the odd one is on {who(case, fault.culprits)}"
    if _reported_late(fault) and not ranks_among(fault.culprits):
        own = (remark for remark in case.processes.remarks if remark.kind not in VICTIM_KINDS)
        if len(devices := {remark.who.device for remark in own} - {None}) == 1:
            return f" on GPU {devices.pop()}"
    return ""


def _health(health: GpuHealth) -> str:
    if health.lost:
        return "no longer answers the driver"
    faults = [f"Xid {xid}" for xid in health.xids]
    if health.uncorrected_ecc:
        faults.append(f"{health.uncorrected_ecc} uncorrected ECC errors")
    return f"reports {', '.join(faults)}" if faults else "reports no ECC error and no Xid"


def _gpu_health(fault: Crash, case: Case) -> list[GpuHealth]:
    first = first_few(fault.culprits, 1)
    in_a_kernel = fault.cause in ("cuda-illegal-access", "device-assert")
    readings = case.evidence.gpu_health if in_a_kernel else ()
    return [each for each in readings if case.processes.identify(each.who, each.cite) in first]


def _how_it_was_found(fault: Crash, case: Case) -> Iterator[str | Line]:
    sign, site, call = fault.told.sign, fault.site, activity_of(fault.site).operation
    if reason := _NAMED_BY.get(fault.named_by):
        yield f"the error names no rank; {reason.format(who(case, fault.culprits))}"
        if isinstance(sign, Remark) and sign.outer.count > 2 * len(fault.culprits):
            yield "it was printed several times, so other ranks met it too"
    if isinstance(sign, Remark):
        if call and fault.cause == "invalid-tensor" and at(site):
            yield Line(f"{call} was called from {file_and_line(site)}", site)
        if sign.match is None:
            yield from where_it_was_raised(fault, sign)
        for original in sign.outer.chained[:1]:
            if original.text != sign.event.text:
                began = f"it began as {gist(original.text)}{at(original.frames)}"
                yield Line(began, original.frames)
        if sign.match is None and gist(sign.outer.text) not in (gist(sign.event.text), ""):
            yield f"it ended as {gist(sign.outer.text)}"
        if sign.outer.in_flight:
            yield "it was still cleaning up after that error; nothing else explains the failure"
        elif (sign.outer.handled and sign.outer.exception) or sign.outer.in_thread:
            how = "in a background thread" if sign.outer.in_thread else "caught and logged"
            yield f"the error was {how}; nothing else explains the failure"
    elif isinstance(sign, Exit) and fault.cause == "python-exception" and not sign.frames:
        yield "the input has no traceback for it; `sys.exit(text)` prints none"


def _particulars(fault: Crash, case: Case) -> Iterator[str | Line]:
    if fault.cause == "dataloader-worker" and at(fault.site):
        yield Line(f"{file_and_line(fault.site)} is only where the rank noticed it", fault.site)
    for health in _gpu_health(fault, case):
        verdict = ", which points to software" * points_to_software(health)
        yield f"NVML {_health(health)} on that GPU{verdict}"
    if struck_everyone(fault, case):
        yield "every rank in the input failed alike, so no one rank is to blame"
    own = (f for f in fault.effects if f.weight == Standing.WARNING and f.process in fault.culprits)
    warning = next((failure.sign for failure in own if isinstance(failure.sign, Remark)), None)
    if warning and fault.cause == "native-crash":
        yield f"just before, it reported {first_line(warning.event.text)}"
    if fault.hours_apart:
        yield (
            f"the kernel logged it {fault.hours_apart} h away from the job's failure: it is "
            "unrelated, unless the two logs are in different time zones"
        )
    elif fault.problem.outlived:
        yield "routine output follows it: buffered, or the job carried on"


def _reported_late(fault: Crash) -> list[Remark]:
    """CUDA errors are sticky: whichever call comes next reports them."""
    remarks = (f.sign for f in fault.problem.failures if isinstance(f.sign, Remark))
    return [remark for remark in remarks if remark.match and remark.match.message.reported_late]


def _late_report(fault: Crash) -> Iterator[Line]:
    where = file_and_line(fault.site)
    if where and _reported_late(fault):
        yield Line(f"it was reported late, at {where}; the faulty kernel ran earlier", fault.site)
    elif where and isinstance(fault.problem.lead.sign, KernelFault):
        yield Line(
            f"{where} is only where the rank was by then; the kernel ran earlier", fault.site
        )


def _herrings(fault: Crash) -> Iterator[RedHerring]:
    match = fault.told.sign.match if isinstance(fault.told.sign, Remark) else None
    if match and match.message.misleads and fault.cause != "scheduler-kill":
        yield RedHerring(match.fill(match.message.misleads), "")
    if late := [remark.event for remark in _reported_late(fault)[:_REPORTS_READ]]:
        activity = activity_of(fault.site)
        texts = [
            text for event in late for text in (event.text, *(f.function for f in event.frames))
        ]
        found = [activity.label] * (activity.means == "gpu-wait") + messengers_in(texts)
        *others, last = dict.fromkeys(found or ["the call that raised the error"])
        listed = f"{', '.join(others)} and {last}" if others else last
        verb = "are only messengers" if others else "is only the messenger"
        why = f"{verb}: after a fault on the GPU, every later CUDA call returns the same error."
        yield RedHerring(listed[0].upper() + listed[1:], why)


def _steps(fault: Crash, case: Case, memory: Story | None) -> list[str]:
    sign = fault.told.sign
    if isinstance(sign, Remark) and sign.match is None:
        return steps_for_exception(fault, case, sign)
    remedy = known_remedy(fault, sign if isinstance(sign, Remark) else None)
    if memory:
        # Only a rank that is short of memory by its own doing is helped by using less.
        return [
            step
            for each in memory.steps
            for step in (remedy if remedy and each == LOWER_THE_PEAK else [each])
        ]
    if remedy:
        return [*remedy]
    match sign:
        case Remark(match=match) if match and match.message.next_steps:
            return [match.fill(step) for step in match.message.next_steps]
        case GpuHealth() if xid := hardware_xid(sign):
            return [xid.fill(step) for step in xid.message.next_steps]
        case Violation() if sign.remedy:
            return [sign.remedy]
        case KernelFault(is_assert=True):
            return [
                f"Check the indices or labels that `{sign.kernel}` receives: one is out of range."
            ]
        case KernelFault():
            return [
                f"Check the indices, sizes and lifetimes of the tensors that `{sign.kernel}` gets. "
                "`CUDA_LAUNCH_BLOCKING=1` moves the error to the line that launches it."
            ]
        case Exit():
            return list(_steps_after_exit(fault, case, sign))
    return []


def _steps_after_exit(fault: Crash, case: Case, exit_: Exit) -> Iterator[str]:
    signal, place = fatal_signal(exit_), user_frame(exit_.frames)
    if fault.cause == "python-exception" and exit_.frames:
        yield f"Find out why it calls exit{at(exit_.frames)}; no exception was raised."
    elif fault.cause == "python-exception":
        yield "Look for that rank's own standard error: another file, or torchrun's `--log-dir`."
        if not case.course.was_watched:
            yield "Rerun under `firstfault run`, which keeps every rank's exception."
    elif fault.cause == "killed" and place and "kill" in place.code:
        yield f"The rank sent itself the signal{at(exit_.frames)}: find out why."
    elif signal in _WARNING_SIGNALS:
        yield (
            f"Schedulers send {signal} to warn of a time limit or preemption, and it ends a "
            "process that has no handler. Check with `sacct -j JOBID`; if so, ask for more time, "
            "or handle the signal by saving a checkpoint."
        )
    elif fault.cause == "killed" and signal not in (None, "SIGKILL"):
        yield (
            f"Find out who sent {signal}: the scheduler (`sacct -j JOBID`), a closed terminal, or "
            "a person. The kernel's OOM killer sends only SIGKILL."
        )
    elif signal == "SIGABRT":
        yield (
            "Read what that rank printed last: an abort nearly always has a message. NCCL's "
            "watchdog ends a rank this way after a CUDA error, or a wait that timed out."
        )
    elif fault.cause == "native-crash" and at(fault.site):
        yield (
            f"The crash is in native code called{at(fault.site)}, or in another thread. For its "
            "native frames, rerun with `ulimit -c unlimited` and read the core with "
            "`pystack core --native`."
        )
