"""Faults in a job whose calls come so fast that the recorder only counts them."""

import pytest
from live.harness import JOBS, explain, gist, line_of, torchrun

pytestmark = pytest.mark.job
LOOP = JOBS / "quick_loop.py"


def test_a_rank_that_dies_in_a_call_still_shows_what_it_passed(run):
    job = run(torchrun(LOOP, "wider_dtype"))
    assert job.wait() == 1
    assert gist(job.diagnosis) == ("collective-mismatch", [1], line_of("all_reduce", LOOP))
    assert "ranks 0, 2 issued all_reduce #801 (64 x float32)" in job.log


def test_the_first_functional_collective_after_them_is_recorded(run):
    job = run(torchrun(LOOP, "wider_dtype", "functional"))
    assert job.wait() == 1
    assert gist(job.diagnosis) == ("collective-mismatch", [1], line_of("functional", LOOP))


def test_a_bad_tensor_that_all_ranks_got_past_is_only_a_finding(run):
    job = run(torchrun(LOOP, "raises"))
    assert job.wait() == 1
    assert gist(job.diagnosis) == ("python-exception", [1], line_of("raises", LOOP))
    assert [finding["cause"] for finding in job.diagnosis["findings"]] == ["invalid-tensor"]


@pytest.mark.parametrize(
    ("fault", "cause", "said"),
    [
        ("slow_to_exit", "rank-absent", "had run to its end when the launcher ended it"),
        ("slow_to_save", "rank-absent", "had called destroy_process_group() when the launcher"),
        ("slow_to_clean_up", "python-exception", "it was still cleaning up after that error"),
    ],
)
def test_a_rank_that_left_early_is_named_though_the_launcher_ended_it(run, fault, cause, said):
    job = run(torchrun(LOOP, fault))
    assert job.wait() == 1
    assert gist(job.diagnosis)[:2] == (cause, [1])
    assert said in " ".join(job.log.split())
    assert explain(job.folder)["verdict"] == job.diagnosis["verdict"]
