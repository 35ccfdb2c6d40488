"""Each kind of fault, in a real job."""

import signal
import sys

import pytest
from live.harness import (
    FAULTS,
    KILL,
    eventually,
    explain,
    firstfault,
    gist,
    line_of,
    shell_loop,
    torchrun,
)

pytestmark = pytest.mark.job


@pytest.mark.parametrize(
    ("fault", "cause", "said"),
    [
        ("locked", "rank-absent", "rank 1 ran 3 backward passes, its peers 4"),
        ("spinning", "rank-absent", "spinning"),
        ("stopped", "rank-absent", "stopped"),
        ("disk_wait", "rank-absent", "disk wait"),
        ("loader", "rank-absent", f"faults.py:{line_of('worker')}"),
        ("late", "rendezvous", "init_process_group"),
    ],
)
def test_an_absent_rank_is_named_with_its_line_and_the_job_is_ended(run, fault, cause, said):
    job = run(torchrun(FAULTS, fault), *KILL)
    assert job.wait() == 124
    assert gist(job.diagnosis) == (cause, [1], line_of(fault))
    assert said in " ".join(job.log.split())
    assert job.processes() == []
    assert explain(job.folder)["verdict"] == job.diagnosis["verdict"]


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("other_operation", ("collective-mismatch", [1], line_of("other_operation"))),
        ("cycle", ("deadlock", [0, 1, 2], line_of("cycle"))),
    ],
)
def test_a_proven_hang_is_ended_without_waiting_for_a_stall(run, fault, expected):
    job = run(torchrun(FAULTS, fault), "--on-hang", "kill", env={"IDLE_HELPERS": "1"})
    assert job.wait() == 124
    assert gist(job.diagnosis) == expected
    assert job.diagnosis["verdict"]["confidence"] == "certain"


def test_a_wait_for_a_call_that_the_recorder_never_saw_is_read_from_the_stacks(run):
    job = run(torchrun(FAULTS, "unrecorded"), *KILL)
    assert job.wait() == 124
    assert gist(job.diagnosis) == ("rank-absent", [1], line_of("asleep"))


def test_a_wait_for_a_rank_that_left_is_proven_and_its_orphan_is_ended_too(run):
    job = run(torchrun(FAULTS, "leaves"), "--on-hang", "kill")
    assert job.wait() == 124
    assert gist(job.diagnosis)[:2] == ("rank-absent", [1])
    assert job.processes() == []


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("raises", ("python-exception", [1], line_of("raises"))),
        ("killed", ("killed", [1], line_of("killed"))),
        ("segfault", ("native-crash", [1], line_of("segfault"))),
    ],
)
def test_a_crash_keeps_its_exit_code_and_the_diagnosis_comes_last(run, fault, expected):
    job = run(torchrun(FAULTS, fault), *KILL)
    assert job.wait() == 1
    assert gist(job.diagnosis) == expected
    assert "end of firstfault's report" in job.log.splitlines()[-1]
    assert job.diagnosis["verdict"]["location"]["code"].endswith(f"# at {fault}")
    assert (job.folder / "report.html").exists()
    assert explain(job.folder)["verdict"] == job.diagnosis["verdict"]
    assert gist(explain(job.folder, job.log_path))[:2] == expected[:2]


def test_a_stall_is_reported_and_withdrawn_when_the_job_moves_on(run):
    job = run(torchrun(FAULTS, "held"), "--stall-after", "3")
    job.wait_for("end of firstfault's report")
    assert (job.diagnosis["status"], *gist(job.diagnosis)[:2]) == ("hung", "rank-absent", [1])
    (job.home / "release").touch()
    assert job.wait() == 0
    assert "withdrawn" in job.log
    assert (job.diagnosis["status"], gist(job.diagnosis)[0]) == ("completed", "none")
    assert not (job.folder / "report.html").exists()


def test_a_reported_hang_stays_the_verdict_when_the_scheduler_ends_the_job(run):
    job = run(torchrun(FAULTS, "asleep"), "--stall-after", "3")
    job.wait_for("end of firstfault's report")
    job.process.send_signal(signal.SIGTERM)
    assert job.wait() not in (0, 124)
    assert gist(job.diagnosis) == ("rank-absent", [1], line_of("asleep"))


def test_a_mismatch_that_blocks_nobody_is_reported_while_the_job_runs_on(run):
    job = run(shell_loop(FAULTS, "other_dtype"), *KILL)
    job.wait_for("end of firstfault's report")
    assert gist(job.diagnosis) == ("collective-mismatch", [1], line_of("other_dtype"))
    assert job.diagnosis["status"] == "running"
    assert job.is_running


def test_a_restart_by_torchrun_is_a_new_attempt(run):
    job = run(torchrun(FAULTS, "raises_once", ranks=2, options=["--max-restarts", 1]), *KILL)
    assert job.wait() == 0
    assert gist(job.diagnosis)[0] == gist(explain(job.folder))[0] == "none"
    assert job.diagnosis["attempts"] == explain(job.folder)["attempts"] == 2
    assert gist(explain(job.folder / "attempt-0001"))[:2] == ("python-exception", [1])


def test_a_child_of_mp_spawn_that_never_joins_is_named(run):
    job = run([sys.executable, FAULTS, "late"], *KILL)
    assert job.wait() == 124
    assert gist(job.diagnosis) == ("rendezvous", [1], line_of("late"))
    assert job.processes() == []


def test_a_rank_killed_under_a_shell_loop_is_named(run):
    job = run(shell_loop(FAULTS, "killed"), *KILL)
    assert job.wait() == 1
    assert gist(job.diagnosis)[:2] == ("killed", [1])


def test_with_the_recorder_off_stacks_alone_name_the_absent_rank(run):
    job = run(torchrun(FAULTS, "asleep"), "--stall-after", "3", env={"FIRSTFAULT_RECORD": "0"})
    eventually(lambda: job.diagnosis and gist(job.diagnosis)[2] == line_of("asleep"), "a verdict")
    assert gist(job.diagnosis) == ("rank-absent", [1], line_of("asleep"))
    assert "issued" not in firstfault("explain", "-v", job.folder).stdout.partition("Evidence")[2]
