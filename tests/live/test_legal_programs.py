"""Healthy jobs are left alone, even by `--on-hang kill` with a short `--stall-after`."""

import os
import signal
import time

import pytest
from live.harness import FAULTS, JOBS, KILL, gist, shell_loop, torchrun

pytestmark = pytest.mark.job
LEGAL = JOBS / "legal.py"


def assert_left_alone(job):
    assert job.wait() == 0, job.log
    assert "----- firstfault" not in job.log, job.log
    assert (job.diagnosis["status"], gist(job.diagnosis)[0]) == ("completed", "none")
    assert job.diagnosis["findings"] == []


def results(job):
    return sorted(line for line in job.log.splitlines() if line.startswith("result"))


def test_odd_but_legal_collectives_give_the_same_bits_and_one_line(run, launch):
    job = run(torchrun(LEGAL, "quick"), "--on-hang", "kill")
    assert_left_alone(job)
    assert [line for line in job.log.splitlines() if "firstfault" in line] == [
        "[firstfault] no fault in ranks 0-2"
    ]
    plain = launch(shell_loop(LEGAL, "quick"), name="plain")
    assert plain.wait() == 0
    assert len(results(job)) == 3
    assert results(job) == results(plain)


@pytest.mark.parametrize(
    "programs",
    [
        ("early_receives_and_a_long_phase", "slow_checkpoint", "slow_upload"),
        ("slow_compiler", "one_long_native_call", "a_thread_that_sends_after_a_child"),
    ],
    ids=" ".join,
)
def test_slow_work_is_no_hang(run, programs):
    assert_left_alone(run(torchrun(LEGAL, *programs), *KILL))


def test_a_rank_at_a_breakpoint_is_no_hang(run, tmp_path):
    os.mkfifo(tmp_path / "keyboard")
    job = run(torchrun(LEGAL, "debugger"), *KILL)
    job.wait_for("(Pdb)")
    time.sleep(7)
    with open(os.open(tmp_path / "keyboard", os.O_WRONLY | os.O_NONBLOCK), "w") as keyboard:
        keyboard.write("continue\n")
    assert_left_alone(job)


def test_a_job_that_is_suspended_and_resumed_is_no_hang(run):
    job = run(torchrun(FAULTS, "endless"), *KILL)
    job.wait_for("fault ", 3)
    everyone = job.processes()
    ranks = [process for process in everyone if "RANK" in process.environ()]
    for suspended in (everyone, ranks):
        for number, pause_s in ((signal.SIGSTOP, 7), (signal.SIGCONT, 2)):
            for process in suspended:
                process.send_signal(number)
            time.sleep(pause_s)
    assert job.is_running
    assert "----- firstfault" not in job.log
