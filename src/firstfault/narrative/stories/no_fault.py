"""What can be said of a job in which nothing was found."""

from firstfault import catalog
from firstfault.diagnosis.case import Case
from firstfault.diagnosis.faults import NoFault
from firstfault.narrative.names import who
from firstfault.narrative.story import Story

_SUMMARIES = {
    "running": "the job is running, and no rank is held up",
    "finished": "the input shows the work finishing, and no failure",
    "closed": "the output ends as a finished job's does, and shows no failure",
    "at-work": "the input shows the job at work and no failure, but not its end",
    "harmless": "the only messages that firstfault recognises here are harmless",
    "empty": "the input is empty",
    "nothing": "the input shows no failure that firstfault knows",
}
_IF_QUIET = (
    "If the job has gone quiet, run `firstfault attach` on its nodes. If it died, add its "
    "standard error and the scheduler's output."
)


def tell(fault: NoFault, case: Case) -> Story:
    world = case.processes.world
    if fault.shape == "exited":
        ranks = f" on {world:,} ranks" if world > 1 and case.processes.stated_world else ""
        if fault.gaps:
            unseen = "not every rank's collectives were recorded, so they were not compared"
            return Story("the job exited with code 0", [unseen])
        return Story(f"the job finished{ranks} with no fault in its exits or collectives")
    if fault.shape == "quiet-records":
        dumped = {p for p, each in case.collectives.timelines.items() if each.covers.all_unfinished}
        missing = set(range(world)) - dumped
        omitted = "roots, reduce ops, and Gloo's sends and receives"
        if all(case.collectives.covers(process).transfers for process in dumped):
            omitted = "roots and reduce ops"
        return Story(
            f"the records of {who(case, dumped)} agree, and no collective is unfinished",
            [f"there is no record from {who(case, missing)}"] if missing else [],
            [
                f"Add the job's log. The Flight Recorder omits {omitted}; "
                "`firstfault run` records those."
            ],
        )
    steps = {"at-work": (_IF_QUIET,), "harmless": catalog.causes()["unknown"].next_steps}
    return Story(_SUMMARIES[fault.shape], [], steps.get(fault.shape, ()), fault.cites)
