"""GPUs that do not reach a collective which their hosts have issued."""

from firstfault.diagnosis.case import Case
from firstfault.diagnosis.faults import StuckGpu
from firstfault.narrative.names import agree, at, introduce, name_meeting, who
from firstfault.narrative.story import Line, Story
from firstfault.narrative.waiters import places_of_waiting


def tell(fault: StuckGpu, case: Case) -> Story:
    behind, meeting, waits = fault.culprits, fault.meeting, case.graph.waits
    lead = min(behind.intersection(meeting.waiters))
    ahead = [process for process in meeting.waiters if process not in behind]
    gpus = f"the {agree(behind, 'GPU', 'GPUs')} of {who(case, behind)}"
    issued = (
        f"{introduce(case, lead)} issued it{at(fault.site)}, behind GPU work that has not ended"
    )
    details: list[str | Line] = [Line(issued, fault.site, [case.processes.host_of(lead)])]
    if ahead and all(waits[process].operations[0].started for process in ahead):
        they = f"the {agree(ahead, 'GPU', 'GPUs')} of {who(case, ahead)}"
        details.append(f"{they} reached it, and {agree(ahead, 'waits', 'wait')} there")
    host = case.processes.host_of(lead)
    where = "" if host in (None, "localhost") else f" on {host}"
    may_yet = case.progress.any_busy(behind) and not case.is_over
    never = agree(behind, "has not yet", "have not yet") if may_yet else "never"
    return Story(
        f"{gpus} {never} reached {name_meeting(case, meeting)}",
        details,
        [
            f"Look at the kernels that {who(case, [lead])} launched just before that: one loops, "
            "or waits for something. With `CUDA_LAUNCH_BLOCKING=1` its stack stays on that launch.",
            "If other ranks get through the same kernels, check that GPU: "
            f"`dmesg -T | grep Xid`{where}.",
        ],
        [waits[process].cite for process in (lead, *ahead[:1])],
        list(places_of_waiting(case)),
        "Each GPU marks the collectives that it reaches, and every host has issued this one.",
        named=ahead,
    )
