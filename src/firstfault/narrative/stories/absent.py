"""What an absent rank is doing instead, and what to do about it."""

from collections.abc import Iterator

from firstfault.diagnosis.case import Case
from firstfault.diagnosis.case.activity import LEAVING, WAITS_FOR_PEERS, user_frame
from firstfault.diagnosis.case.processes import Process, first_few, is_rank
from firstfault.diagnosis.faults import Absent
from firstfault.diagnosis.standing import Standing
from firstfault.evidence import Cite
from firstfault.narrative.names import (
    agree,
    at,
    at_in,
    introduce,
    name_meeting,
    name_operation,
    who,
)
from firstfault.narrative.phrases import EVERY_RANK_MAKES_EVERY_GROUP, NO_LONGER_TIMEOUT, duration
from firstfault.narrative.story import Line, Story
from firstfault.narrative.waiters import with_waiters

_FROZEN = {"stopped": "stopped by a signal", "disk-wait": "in uninterruptible disk wait"}
_STATE_ADVICE = {
    "stopped": "`kill -CONT {pid}`{where} resumes {who}, and lets the job go on.",
    "disk-wait": "Check the file systems{where}: {who} is stuck in the kernel, which `cat "
    "/proc/{pid}/stack` shows.",
    "unresponsive": "Check whether {who} is alive{where}, and read that node's log and `dmesg -T`.",
}


def tell(fault: Absent, case: Case) -> Story:
    name, lead = who(case, fault.culprits), fault.lead
    told = [*_whereabouts(fault, case), *_last_call(fault, case)]
    state, stack = case.processes.states.get(lead), case.processes.stack(lead)
    unread = (
        [f"its stack could not be read: {state.unreadable}"] if state and state.unreadable else []
    )
    is_shown = fault.standing == Standing.SHOWN_WAIT
    story = Story(
        f"{name} {_failure_to_arrive(fault, case)}",
        [*(line for line, _ in told), *([] if stack else unread)],
        [*_steps(fault, case), *_lone_call(fault, case)],
        [cite for _, cites in told for cite in cites],
        reasoning=f"The waits lead to {name}, and end there."
        if is_shown
        else f"Every other rank in sight waits, and {name} said nothing about it.",
        odd_stacks=[case.processes.stack(process) for process in first_few(fault.culprits, 3)],
        names_activity=not state or not state.busy_with or not case.progress.is_busy(lead),
    )
    story = with_waiters(story, fault, case, fault.meetings)
    timelines = case.collectives.timelines.values()
    blind = any(t.covers.all_unfinished and not t.covers.transfers for t in timelines)
    if is_shown and blind and fault.meetings[0].operation:
        caveat = "the dumps hold no send or receive, so it may be waiting in one"
        return story._replace(details=[*story.details, caveat])
    return story


def _failure_to_arrive(fault: Absent, case: Case) -> str:
    meeting, roots = fault.meetings[0], fault.culprits
    operation, name = meeting.operation, name_meeting(case, meeting)
    wait = case.graph.telling_wait(meeting)
    if fault.cause == "peer-lost":
        return "went away, and the input does not show why"
    if wait.lock:
        return f"{agree(roots, 'holds', 'hold')} the lock that others wait for"
    went = "exited" if case.processes.ran_to_its_end(fault.lead) else "left"
    left = f"{went} early, and " if case.processes.has_left(fault.lead) else ""
    is_coming = fault.lead in case.progress.living and case.progress.any_busy(case.graph.roots)
    is_coming |= case.progress.a_thread_may_yet_act and bool(case.progress.free_threads(fault.lead))
    is_coming &= not case.is_over
    never = agree(roots, "has not yet", "have not yet") if is_coming else f"{left}never"
    if meeting.queued and roots.issuperset(meeting.queued):
        return f"{left}stopped in the middle of {name}"
    if operation and meeting.is_transfer:
        waiter = f"rank {meeting.waiters[0]}" if is_rank(meeting.waiters[0]) else "its peer"
        if operation.name == "recv":
            return f"{never} sent what {waiter} waits to receive"
        return f"{never} received what {waiter} sends"
    if operation or wait.is_rendezvous:
        return f"{never} {'entered' if operation else 'reached'} {name}"
    which = name if wait.call else "collective"
    return f"{never} reached the {which} that {agree(roots, 'its', 'their')} peers wait in"


def _whereabouts(fault: Absent, case: Case) -> Iterator[tuple[Line, list[Cite]]]:
    processes, lead = case.processes, fault.lead
    stack, state, exit_ = (
        processes.stack(lead),
        processes.states.get(lead),
        processes.exits.get(lead),
    )
    name, host, ended = (
        introduce(case, lead),
        [processes.host_of(lead)],
        [exit_.cite] if exit_ else [],
    )
    if node := next((node for node in case.evidence.silent_nodes if lead in node.ranks), None):
        silence = f"{node.host} has not reported for {duration(node.silent_s)}"
        yield Line(silence, hosts=[node.host]), [node.cite]
    elif processes.ran_to_its_end(lead):
        how = f"called exit{at(fault.exit_call)}" if fault.exit_call else "ran to its end"
        how = f"{how}, with exit code 0" if exit_ else "did not fail, so it exited with code 0"
        yield Line(f"{name} {how}", fault.exit_call, host), ended
    elif state or stack:
        frames, cites = stack.frames if stack else (), [f.cite for f in (state, stack) if f]
        yield Line(f"{name} {_doing(case, lead)}{at_in(frames)}", frames, host), cites
    elif processes.has_left(lead):
        stages = processes.milestones[lead]
        how = "run to its end" if "exiting" in stages else "called destroy_process_group()"
        last = stages.get("exiting") or stages["destroyed"]
        yield Line(f"{name} had {how} when the launcher ended it", hosts=host), [last.cite]
    elif lead not in processes.directory.ranks:
        yield Line(f"nothing from {who(case, fault.culprits)} is in the input"), []
    elif lead not in case.collectives.timelines:
        until = " until the launcher ended it" if exit_ else ""
        if exit_ and exit_.signal == "SIGKILL":
            until = (
                ", and even ignored SIGTERM: it was stopped, or stuck in the kernel or a handler"
            )
        yield Line(f"{name} reported no error{until}", hosts=host), ended


def _last_call(fault: Absent, case: Case) -> Iterator[tuple[Line, list[Cite]]]:
    lead, group, stack = fault.lead, fault.meetings[0].group, case.processes.stack(fault.lead)
    timeline = case.collectives.timelines.get(lead)
    if fault.exit_call or (stack and user_frame(stack.frames)):
        return
    if timeline and timeline.operations and timeline.covers.all_unfinished:
        last = timeline.operations[-1]
        text = f"the last recorded call of {who(case, [lead])} was {name_operation(last)}"
        yield (
            Line(text + at(last.frames), last.frames),
            [*filter(None, [last.cite or timeline.cite])],
        )
    elif group and lead in group.issued:
        count, cite = group.issued[lead], case.collectives.cite(lead, group)
        alike = [process for process in fault.culprits if group.issued.get(process) == count]
        name = who(case, alike) if len(alike) > 1 else introduce(case, lead)
        hosts = [] if len(alike) > 1 else [case.processes.host_of(lead)]
        line = Line(f"{name} got no further than collective #{count}", hosts=hosts)
        yield line, [cite] if cite else []


def _doing(case: Case, process: Process) -> str:
    state, activity = case.processes.states.get(process), case.processes.activity(process)
    label = "" if activity.means in (None, "idle", "work-wait") else activity.label
    if activity.means in WAITS_FOR_PEERS or activity.means == "teardown":
        label = f"in {label or 'a collective'}"
    if state is None:
        return f"is {label}".rstrip()
    if state.state == "unresponsive":
        return "does not answer"
    if case.progress.is_debugged(process):
        return "is stopped in a debugger"
    if case.progress.is_busy(process):
        return f"is still {state.busy_with or label or 'working'} after {duration(state.quiet_s)}"
    doing = (
        _FROZEN.get(state.state) or label or ("spinning" if state.state == "running" else "blocked")
    )
    # Without records we know only how long we have watched.
    span = ("" if case.evidence.timelines else "at least ") + duration(state.idle_s)
    return f"has been {doing} for {span}" if state.idle_s else f"is {doing}"


def _lone_call(fault: Absent, case: Case) -> Iterator[str]:
    if fault.is_majority:
        yield (
            "Most ranks never got there, so check that it is not a call that only "
            f"{who(case, fault.victims)} {agree(fault.victims, 'makes', 'make')}, under `if "
            "rank == 0` for one."
        )


def _steps(fault: Absent, case: Case) -> list[str]:
    processes, lead = case.processes, fault.lead
    peers_make_one = case.graph.telling_wait(fault.meetings[0]).call == "new_group"
    if processes.activity(lead).operation == "new_group" or (
        peers_make_one and not processes.stack(lead)
    ):
        return [EVERY_RANK_MAKES_EVERY_GROUP]
    if fault.cause == "peer-lost":
        return []
    if step := _step_for_state(fault, case) or _step_for_stack(fault, case):
        return [step]
    if not is_rank(lead) or (fault.cause == "rendezvous" and lead not in processes.directory.ranks):
        return []
    hosts = processes.hosts_of(fault.culprits)
    where = f", all on {hosts[0]}" if len(hosts) == 1 and len(fault.culprits) > 1 else ""
    unwatched = not case.course.was_watched
    rerun = " or, next time, start the job with `firstfault run`, which names the line"
    return [
        f"Find out what held up {who(case, fault.culprits)}{where}: read "
        f"{agree(fault.culprits, 'its', 'their')} last output{rerun * unwatched}.",
        "A longer timeout helps only if that was slow but finite work, such as saving a "
        "checkpoint.",
    ]


def _step_for_state(fault: Absent, case: Case) -> str:
    """For a rank that is gone, frozen or merely busy."""
    processes, lead = case.processes, fault.lead
    name, state, means = (
        who(case, [lead]),
        processes.states.get(lead),
        processes.activity(lead).means,
    )
    host = processes.host_of(lead)
    if lead in case.progress.out_of_touch:
        return (
            f"Check that {host} is up, reachable and can write to the run folder. If it is not, "
            "restart without it."
        )
    if processes.ran_to_its_end(lead) and fault.exit_call:
        return "Let all ranks stop together: share the decision with an all_reduce or a broadcast."
    if processes.has_left(lead) or means in LEAVING:
        return (
            f"Find out why {name} finishes before its peers: fewer batches, or a `break` or "
            "`return` that only it takes. Every rank must take the same number of steps and make "
            "the same calls."
        )
    if state and state.state == "stopped" and any(w.ended_hang for w in case.evidence.watches):
        return f"Find out what sent {name} SIGSTOP: a debugger, a profiler, or the job itself."
    if state and state.state in _STATE_ADVICE:
        where = "" if host in (None, "localhost") else f" on {host}"
        pid = processes.directory.pids.get(lead) or state.who.pid or "PID"
        return _STATE_ADVICE[state.state].format(who=name, where=where, pid=pid)
    if case.progress.is_debugged(lead):
        return "Continue in the debugger before the others' timeout runs out."
    if case.progress.is_busy(lead) and case.is_over:
        return (
            f"Find out what takes {name} so long{at(fault.site)}: a loop that never ends, or work "
            "that needs more time than it was given."
        )
    if means == "slow-work" or case.progress.is_busy(lead):
        return (
            f"If this work on {name} is expected, the job will go on by itself, provided that it "
            "ends within the process group's timeout."
        )
    return ""


def _step_for_stack(fault: Absent, case: Case) -> str:
    name, means = who(case, [fault.lead]), case.processes.activity(fault.lead).means
    place = user_frame(fault.site)
    if means == "dataloader":
        return (
            f"Find out what blocks the data loading of {name}; `num_workers=0` brings it into "
            "the rank's own stack."
        )
    if not place or not case.processes.stack(fault.lead):
        return ""
    if means == "child-wait":
        return (
            f"Find out what the child process that {name} waits for{at(fault.site)} is doing. "
            "One whose output goes to a pipe blocks until that is read."
        )
    if means == "sleep" and case.course.was_watched:
        return f"Find out why {name} sleeps{at(fault.site)}, and what should end its wait."
    what = f"the line{at(fault.site)}" if place.function == "<module>" else f"`{place.function}`"
    step = f"Find out why {what} blocks on {name}."
    if means is None and case.course.was_watched and fault.lead not in case.processes.states:
        # Only its last stack is known, and that looks the same for a rank at work.
        return (
            f"Find out what keeps {name} in {what}. If that is slow but finite work, share it "
            "among the ranks, or raise the timeout."
        )
    if means in ("lock", "queue"):
        return f"{step} {NO_LONGER_TIMEOUT}"
    once = " One dump cannot tell stuck from slow: take another a minute later."
    return step if case.course.was_watched else step + once
