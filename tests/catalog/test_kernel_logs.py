"""A kernel's log beside the job's: it also holds other days, other jobs and other time zones."""

import pytest

import firstfault

OFF_THE_BUS = "79, GPU has fallen off the bus."
NEEDS_RESET = "154, GPU recovery action changed from 0x0 (None) to 0x4 (Drain and Reset)"
ENDED = (
    "E0320 10:00:05.000000 27 torch/distributed/elastic/multiprocessing/api.py:1] failed "
    "(exitcode: 1) local_rank: 1 (pid: 2871) of binary: python"
)
TIMED_OUT = "\n".join(
    f"[rank{rank}]:[E0320 10:00:00.000000000 WorkNCCL.cpp:1] [TC][rank={rank}][name=0] "
    "Operation timed out after 600021 ms"
    for rank in (0, 2)
)


def raised(error):
    lines = ["Traceback (most recent call last):", '  File "train.py", line 9, in <module>']
    return "\n".join([*(f"[rank1]: {line}" for line in (*lines, "    step()", error)), ENDED])


def xid(text, when="Mar 20 09:59:58", host="node07"):
    return f"{when} {host} kernel: NVRM: Xid (PCI:0000:3b:00): {text}\n"


def explain(folder, job, *kernel):
    (folder / "job.log").write_text(f"world_size=3\n{job}\n")
    (folder / "kern.log").write_text("".join(kernel))
    return firstfault.explain(folder)


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        (raised("KeyError: 'label'"), "python-exception"),
        (
            raised("RuntimeError: CUDA error: an illegal memory access was encountered"),
            "cuda-illegal-access",
        ),
        (TIMED_OUT, "rank-absent"),
    ],
)
@pytest.mark.parametrize("when", ["Mar  2 09:59:58", "2026-03-18T09:59:58+00:00"])
def test_an_xid_of_another_day_is_not_the_cause(tmp_path, job, cause, when):
    verdict = explain(tmp_path, job, xid(OFF_THE_BUS, when)).verdict
    assert (verdict.cause, verdict.ranks) == (cause, (1,))
    assert "node07" not in verdict.hosts


@pytest.mark.parametrize(
    ("when", "confidence"), [("Mar 20 09:49:58", "likely"), ("Mar 20 01:49:58", "possible")]
)
def test_an_xid_some_hours_off_may_be_in_another_time_zone(tmp_path, when, confidence):
    verdict = explain(tmp_path, TIMED_OUT, xid(OFF_THE_BUS, when)).verdict
    assert (verdict.cause, verdict.confidence) == ("gpu-hardware", confidence)
    assert any("8 h away" in line for line in verdict.details) == (confidence == "possible")


def test_an_xid_some_hours_off_does_not_excuse_the_programs_own_error(tmp_path):
    answer = explain(tmp_path, raised("KeyError: 'label'"), xid(OFF_THE_BUS, "Mar 20 04:00:00"))
    assert answer.verdict.cause == "python-exception"
    assert [finding.cause for finding in answer.findings] == ["gpu-hardware"]


def test_another_programs_fault_hours_earlier_is_not_pinned_on_a_rank(tmp_path):
    stranger = xid("13, pid=999, name=other, Graphics SM Warp Exception", "Mar 20 04:00:00")
    assert explain(tmp_path, TIMED_OUT, stranger).verdict.cause == "rank-absent"


def test_every_host_with_a_broken_gpu_is_listed(tmp_path):
    lines = [xid(OFF_THE_BUS, host=host) for host in ("node03", "node04")]
    assert explain(tmp_path, TIMED_OUT, *lines).verdict.hosts == ("node03", "node04")


def test_a_demand_for_a_reset_outweighs_a_contained_error(tmp_path):
    contained = xid("94, pid=51, name=python, Contained: SM (0x1). RST: No, D-RST: No")
    assert (
        explain(tmp_path, TIMED_OUT, contained, xid(NEEDS_RESET)).verdict.restart == "avoid-hosts"
    )


def test_pdsh_names_the_host_of_a_line_from_dmesg(tmp_path):
    line = f"gpu17: [Fri Mar 20 09:59:58 2026] NVRM: Xid (PCI:0000:3b:00): {OFF_THE_BUS}\n"
    assert explain(tmp_path, TIMED_OUT, line).verdict.hosts == ("gpu17",)


def test_a_port_that_flapped_hours_before_the_last_step_is_not_the_cause(tmp_path):
    flap = "[2026-03-20 04:00:00] gpu17:51:52 [3] NCCL WARN NET/IB : Got async event : port error"
    steps = "".join(f"step {step} loss 2.9\n" for step in range(4))
    assert explain(tmp_path, f"{flap}\n{steps}{TIMED_OUT}").verdict.cause == "rank-absent"
