"""Calls in quick succession leave the dispatcher's hook, and the record stays whole."""

import pytest
from probe.harness import JOBS, by_rank, python

from firstfault.readers.blackbox.image import Image
from firstfault.readers.blackbox.timeline import read_spans

pytestmark = pytest.mark.job


def run(boxes, ending):
    done = python(boxes, JOBS / "hurried.py", ending, RANK=0)
    assert (done.returncode, done.stderr.count("firstfault")) == (0, 0), done.stderr
    calls, is_wrapped, result = done.stdout.split(maxsplit=2)
    assert result == "[1.0, 1.0, 1.0, 1.0]\n"
    (timeline,) = by_rank(boxes)[0].timelines
    return int(calls), is_wrapped == "True", timeline


def test_every_call_keeps_its_position_and_its_tally_and_some_are_timed(tmp_path):
    calls, is_wrapped, timeline = run(tmp_path, "plain")
    (view,) = timeline.groups
    assert (view.issued, view.finished, view.replayed, is_wrapped) == (calls, calls, False, True)
    counts = {}
    for tally in view.tallies:
        kind = tally.first.name, tally.first.reduce_op
        counts[kind] = counts.get(kind, 0) + tally.count
    each = (calls - 3) // 4
    assert counts == {
        ("all_reduce", "sum"): each,
        ("all_reduce", "max"): each,
        ("broadcast", None): each,
        ("all_gather", None): each,
        ("all_reduce", "min"): 3,
    }
    assert [op.seq for op in timeline.operations[-3:]] == [calls - 2, calls - 1, calls]
    assert not any(operation.is_unfinished for operation in timeline.operations)
    spans = read_spans(Image(next(tmp_path.glob("*.box")).read_bytes(), "box"))
    assert 0 < len({span.seq for span in spans}) == len(spans) < calls
    assert all(0 < span.duration_s < 60 for span in spans)


def test_one_helper_keeps_its_callers_and_its_reduce_ops_apart(tmp_path):
    (view,) = run(tmp_path, "one_helper")[2].groups
    counts = {}
    for tally in view.tallies:
        outer, inner = tally.first.frames[:2]
        if inner.function == "reduce":
            counts["second caller" in outer.code, tally.first.reduce_op] = tally.count
    assert counts == {(False, "sum"): 2999, (False, "product"): 1, (True, "sum"): 1000}


def test_a_killed_rank_shows_its_last_call_and_its_tallies_up_to_a_recent_one(tmp_path):
    calls = int(python(tmp_path, JOBS / "hurried.py", "killed", RANK=0).stdout)
    (timeline,) = by_rank(tmp_path)[0].timelines
    (view,), last = timeline.groups, timeline.operations[-1]
    assert (view.issued, last.seq, last.name) == (calls, calls, "broadcast")
    assert calls - 1024 < sum(tally.count for tally in view.tallies) <= calls


@pytest.mark.parametrize(("ending", "has_gaps"), [("functional", False), ("unseen", True)])
def test_a_call_from_native_code_takes_its_position_and_brings_the_hook_back(
    tmp_path, ending, has_gaps
):
    calls, is_wrapped, timeline = run(tmp_path, ending)
    (view,) = timeline.groups
    assert (view.issued, view.replayed, is_wrapped) == (calls, has_gaps, False)


@pytest.mark.parametrize("ending", ["patched", "freed"])
def test_the_job_keeps_its_own_patch_and_gets_its_memory_back(tmp_path, ending):
    done = python(tmp_path, JOBS / "hurried.py", ending, RANK=0)
    assert done.returncode == 0, done.stderr


def test_on_another_backend_an_end_that_was_not_seen_is_unknown(tmp_path):
    assert python(tmp_path, JOBS / "other_backend.py", RANK=0).returncode == 0
    (timeline,) = by_rank(tmp_path)[0].timelines
    assert [operation.state for operation in timeline.operations] == ["done", "unknown"]
