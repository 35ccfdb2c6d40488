"""A job that stops taking steps, and what --max-pause and a time limit make of a wait."""

import pytest
from facts import alive, conclude, inside, line, op, records, watched, world

from firstfault.evidence import Cite, Evidence, Frame, LockWait, Who

PAIR = {"0": [0, 1]}
STARVED = (*line(23), Frame("get", "/usr/lib/python3.11/queue.py", 171))
SERVING = (*line(23), Frame("select", "/usr/lib/python3.11/selectors.py", 468))
EVALUATING = {"idle": 0, "busy_with": "computing"}


def judge(*parts, **watch):
    conclusion = conclude(watched(**watch), world(2), *parts)
    return conclusion.answer.verdict.cause, conclusion.answer.status, conclusion.workings.hang


def both(frames, last=None, **state):
    done = last or op("all_reduce", 4, "done", at=31)
    state = {"quiet": 100, "stepless_s": 100} | state
    return [p for r in (0, 1) for p in (records(r, done, groups=PAIR), alive(r, frames, **state))]


def waiting_for_a_busy_rank(seconds):
    return [
        records(0, op("barrier", 5, is_async=False), groups=PAIR),
        alive(0, inside("barrier"), quiet=seconds),
        records(1, op("all_reduce", 4, "done"), groups=PAIR),
        alive(1, line(17), quiet=seconds, **EVALUATING),
    ]


def test_without_a_limit_idle_ranks_are_only_suspected():
    assert judge(*both(STARVED)) == ("no-progress", "running", "suspected")
    found = conclude(watched(), *both(STARVED)).answer.verdict
    assert (found.ranks, found.location.line) == ((), 23)
    assert "nothing reaches the queue" in found.next_steps[0]


@pytest.mark.parametrize(
    "ranks",
    [
        both(line(40), **EVALUATING),
        both((), quiet=0),
        both(STARVED, stepless_s=None),
        both(SERVING),
        both(STARVED, longest_pause_s=90),
    ],
    ids=["a checkpoint", "an evaluation", "never a step", "an event loop", "as long as before"],
)
def test_without_a_limit_other_pauses_are_no_fault(ranks):
    assert judge(*ranks) == ("none", "running", None)


@pytest.mark.parametrize("ranks", [both(STARVED), both(line(40), **EVALUATING), both((), quiet=0)])
def test_past_the_limit_a_job_is_hung_whatever_it_does(ranks):
    assert judge(*ranks, max_pause_s=99) == ("no-progress", "hung", "overrun")
    assert judge(*ranks, max_pause_s=101)[2] != "overrun"


@pytest.mark.parametrize(
    "ranks",
    [
        both(STARVED, stepless_s=None),
        both(STARVED, in_debugger=True),
        both((), op("all_reduce", 4, "done", in_replay=True), quiet=0),
        [*both(STARVED)[:2], *both((), quiet=0, stepless_s=1)[2:]],
        both(STARVED)[:2],
    ],
    ids=["a server", "a debugger", "steps in a graph", "one rank steps", "one rank unseen"],
)
def test_the_limit_ends_no_job_that_may_be_at_work(ranks):
    assert judge(*ranks, max_pause_s=50)[2] in (None, "suspected")


def test_the_limit_holds_for_a_wait_for_a_busy_rank():
    assert judge(*waiting_for_a_busy_rank(59), max_pause_s=60)[1:] == ("running", "suspected")
    assert judge(*waiting_for_a_busy_rank(61), max_pause_s=60) == ("rank-absent", "hung", "overrun")


@pytest.mark.parametrize(
    ("ranks", "cause"),
    [(waiting_for_a_busy_rank(40), "rank-absent"), (both(STARVED), "no-progress")],
)
def test_what_held_a_job_up_outranks_the_signal_that_ended_it(ranks, cause):
    ending = {"exit_code": -15, "signal": "SIGTERM", "cut_short": True}
    assert judge(*ranks, **ending)[:2] == (cause, "hung")
    assert "SIGTERM" in conclude(watched(**ending), *ranks).answer.verdict.details[-1]


def test_a_loop_that_sleeps_is_said_to_poll_whatever_it_writes():
    ranks = both(line(13, "time.sleep(1)"), idle=0, busy_with="writing files")
    found = conclude(watched(max_pause_s=50), *ranks).answer.verdict
    assert "polls" in found.details[0]
    assert "waits for" in found.next_steps[0]


def test_a_locks_holder_is_named_with_no_collective_pending_but_only_the_limit_ends_the_job():
    wait = LockWait(Who(0), Who(1), "cache.lock", Cite("node.json", None, "locks"))
    ranks = *both(STARVED, stepless_s=None), Evidence(lock_waits=(wait,))
    assert conclude(watched(), *ranks).answer.verdict.ranks == (1,)
    assert judge(*ranks) == ("rank-absent", "running", "suspected")
    assert judge(*ranks, max_pause_s=99) == ("rank-absent", "hung", "overrun")


def one_in_a_barrier(state):
    return [
        records(0, op("barrier", 5, is_async=False), groups=PAIR),
        alive(0, inside("barrier"), quiet=100, state=state),
        records(1, op("all_reduce", 4, "done"), groups=PAIR),
        alive(1, line(17), quiet=100, state="stopped"),
    ]


@pytest.mark.parametrize("ranks", [both(STARVED, state="stopped"), one_in_a_barrier("stopped")])
def test_a_job_that_is_suspended_as_a_whole_has_no_fault(ranks):
    assert judge(*ranks, max_pause_s=50) == ("none", "running", None)


def test_a_rank_that_alone_is_stopped_is_absent():
    assert judge(*one_in_a_barrier("asleep")) == ("rank-absent", "hung", "stalled")
