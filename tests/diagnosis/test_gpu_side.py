"""What the GPU's marks add, and what stacks must say where the records cannot."""

import pytest
from facts import alive, conclude, inside, line, op, records, watched

EVERYONE = {"0": range(3)}
ITEM, QUEUE = line(24, "total = x.item()"), line(22, "request = inbox.get()")
DONE = op("all_reduce", 1, "done")


def job(*ranks):
    """Each rank is its operations, and its stack."""
    parts = [
        part
        for rank, (operations, frames) in enumerate(ranks)
        for part in (records(rank, *operations, groups=EVERYONE), alive(rank, frames, quiet=200))
    ]
    conclusion = conclude(watched(), *parts)
    return conclusion.answer.verdict, conclusion.workings.hang


def issued(started):
    return (DONE, op("all_reduce", 2, started=started)), ITEM


def test_the_gpu_that_has_not_reached_the_collective_is_the_culprit():
    verdict, hang = job(issued(True), issued(True), issued(False))
    assert (verdict.cause, verdict.ranks, hang) == ("collective-stall", (2,), "stalled")


def test_a_collective_that_no_gpu_has_reached_may_follow_a_long_kernel():
    verdict, hang = job(*[issued(False)] * 3)
    assert (verdict.confidence, hang) == ("possible", "suspected")


@pytest.mark.parametrize(("started", "words"), [(True, "every GPU"), (None, "every rank")])
def test_only_marks_show_that_every_gpu_has_reached_it(started, words):
    verdict, _ = job(*[issued(started)] * 3)
    assert (verdict.cause, verdict.ranks) == ("collective-stall", ())
    assert verdict.summary.startswith(words)


def test_an_unknown_end_is_pending_while_a_member_lacks_the_collective():
    ahead = [op("all_reduce", seq, "unknown") for seq in (1, 2, 3)]
    verdict, hang = job((ahead, ITEM), (ahead[:1], QUEUE), (ahead, ITEM))
    assert (verdict.ranks, hang) == ((1,), "stalled")
    assert "all_reduce #2" in verdict.summary


def test_unknown_ends_alone_are_no_wait():
    everyone = [op("all_reduce", 1, "unknown")], QUEUE
    verdict, hang = job(*[everyone] * 3)
    assert (verdict.cause, hang) == ("none", None)


@pytest.mark.parametrize("waiting", [ITEM, inside("all_reduce")])
def test_a_wait_that_left_no_record_is_taken_from_the_stack(waiting):
    verdict, hang = job(([DONE], waiting), ([DONE], waiting), ([DONE], QUEUE))
    assert (verdict.cause, verdict.ranks, hang) == ("rank-absent", (2,), "stalled")


@pytest.mark.parametrize(
    "others", [([DONE], ITEM), ([DONE], QUEUE), ([DONE, op("barrier", 2)], inside("barrier"))]
)
def test_what_may_be_a_long_kernel_never_ends_a_job(others):
    verdict, hang = job(([DONE], ITEM), others, others)
    assert (verdict.confidence, hang) == ("possible", "suspected")
