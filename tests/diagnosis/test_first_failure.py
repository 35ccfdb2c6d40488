import pytest
from facts import GLOO_TIMEOUT, PEER_CLOSED, blame, conclude, ended, inside, line, said, verdict

import firstfault
from firstfault.evidence import Cite, Evidence, GpuContext, Milestone, Version, Who

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
KEY = "KeyError: 'cat'"
TIME_LIMIT = (
    "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***"
)
LAUNCHER = Who(launcher=True)


def work(at):
    return Evidence(milestones=(Milestone(Who(0), "progress", Cite("job.log", at, "step 9")),))


def test_the_culprit_may_print_after_its_victims():
    answer = conclude(
        said(0, PEER_CLOSED, 5, inside("backward")), said(1, KEY, 50, line(19)), ended(1, code=1)
    ).answer
    assert (answer.verdict.cause, answer.verdict.ranks) == ("python-exception", (1,))
    assert (answer.verdict.confidence, answer.verdict.location.line) == ("certain", 19)
    assert answer.victims == (0,)


def test_an_error_from_inside_a_library_is_never_certain():
    found = verdict(said(1, "ValueError: odd", 5, inside("broadcast")), ended(1, code=1))
    assert (found.cause, found.confidence) == ("python-exception", "likely")


def test_a_victims_later_exception_is_fallout():
    assert blame(
        said(0, GLOO_TIMEOUT, 5, inside("barrier")),
        said(0, "EOFError: Ran out of input", 20, line(3)),
        ended(1, signal="SIGTERM", by_launcher=True),
    ) == ("rank-absent", [1])


def test_an_error_in_a_victims_handler_does_not_make_it_the_culprit():
    original = said(0, PEER_CLOSED, 5, inside("barrier")).events[0]
    handler = said(0, "AttributeError: no logger", 20, line(3), chained=(original,))
    assert blame(handler, ended(1, signal="SIGKILL")) == ("killed", [1])


def test_clean_up_that_trips_over_a_peer_does_not_hide_the_error_before_it():
    original = said(0, KEY, 5, line(19)).events[0]
    found = verdict(said(0, PEER_CLOSED, 20, inside("barrier", 40), chained=(original,)))
    assert (found.cause, found.location.line) == ("python-exception", 19)


def test_the_time_limit_yields_to_an_earlier_crash_or_timeout():
    limit = said(None, TIME_LIMIT, 99, who=LAUNCHER)
    assert blame(limit) == ("scheduler-kill", [])
    assert blame(said(3, OOM, 5), limit) == ("cuda-oom", [3])
    assert blame(said(0, GLOO_TIMEOUT, 5, inside("barrier")), limit)[0] == "collective-stall"


def test_an_error_that_the_job_outlived_is_not_why_it_ended():
    limit = said(None, TIME_LIMIT, 5001, who=LAUNCHER)
    answer = conclude(said(None, KEY, 5, line(3)), work(5000), limit).answer
    assert answer.verdict.cause == "scheduler-kill"
    assert [finding.cause for finding in answer.findings] == ["python-exception"]


def test_buffered_output_after_a_fatal_error_does_not_excuse_it():
    assert blame(said(1, KEY, 5, line(3)), work(12)) == ("python-exception", [1])


def test_the_oom_killer_explains_a_sigkill_and_takes_its_rank():
    oom = "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0."
    killed = ended(2, 10, signal="SIGKILL")
    assert blame(killed, said(None, oom, 99, who=LAUNCHER)) == ("host-oom", [2])


def test_a_handled_exception_in_a_job_that_finished_is_no_failure():
    handled = said(0, OOM, 5, handled=True)
    assert blame(handled, work(500), ended(0, code=0)) == ("none", [])


def test_a_crash_after_the_program_ended_is_a_teardown_failure():
    left = Evidence(milestones=(Milestone(Who(0), "exiting", Cite("box", None, "exit")),))
    found = verdict(left, ended(0, signal="SIGSEGV"))
    assert found.cause == "shutdown-race"
    assert found.summary.startswith("the work finished")
    assert "without destroy_process_group" in found.details[0]


def test_a_local_rank_is_global_only_on_a_single_node():
    crash = said(None, KEY, 5, line(3), who=Who(local_rank=1))
    assert blame(crash) == ("python-exception", [1])
    assert blame(crash, Evidence(world_sizes=(16,))) == ("python-exception", [])


def test_a_pid_leads_to_its_rank_and_host():
    table = Evidence(identities=(Who(9, "node2", 51234), Who(0, "node1", 40000)))
    found = verdict(said(None, OOM, 5, who=Who(pid=51234)), table)
    assert (found.ranks, found.hosts) == ((9,), ("node2",))


def test_a_fixed_bug_is_named_only_where_the_log_shows_an_affected_version():
    stuck = said(0, GLOO_TIMEOUT, 5, inside("barrier"))

    def steps(version):
        return " ".join(verdict(stuck, Evidence(versions=(Version("nccl", version),))).next_steps)

    assert "NCCL 2.4.2, and it is fixed in 2.4.6" in steps("2.4.2")
    assert "2.4.6" not in steps("2.28.9")


def test_a_tagged_traceback_stays_the_verdict_under_a_flood_of_buffered_output():
    lost = said(0, PEER_CLOSED, 30, inside("backward"))
    assert blame(said(5, OOM, 5), lost, work(90_000)) == ("cuda-oom", [5])


def test_small_contexts_on_another_ranks_gpu_are_strays_but_a_shared_model_is_not():
    def table(*rows):
        cite = Cite("smi.txt", 1, "row")
        return Evidence(gpu_contexts=tuple(GpuContext(Who(pid=p), g, cite, m) for g, p, m in rows))

    assert blame(table((0, 1, 9000), (0, 2, 520), (1, 2, 9000)))[0] == "stray-context"
    assert blame(table((0, 1, 9000), (1, 1, 400)))[0] == "unknown"


def test_ranks_that_raise_one_error_with_different_values_are_all_culprits():
    errors = [said(rank, f"IndexError: index {rank} is out of bounds", rank) for rank in range(2)]
    other = said(2, "TypeError: unrelated", 90)
    assert blame(*errors, other) == ("python-exception", [0, 1])


def test_an_untagged_error_belongs_to_the_one_rank_that_did_not_wait():
    waited = said(1, GLOO_TIMEOUT, 50, inside("backward"))
    found = verdict(Evidence(world_sizes=(2,)), said(None, OOM, 5), waited)
    assert (found.cause, found.ranks, found.confidence) == ("cuda-oom", (0,), "likely")


def test_a_segfault_outranks_the_transports_complaints():
    complaint = (
        "NCCL WARN NET/IB : Got completion from peer 10.0.0.2<4> with error 12, opcode 0, len "
        "0, vendor err 129"
    )
    assert blame(said(0, complaint, 5), ended(3, signal="SIGSEGV")) == ("native-crash", [3])


def test_a_log_whose_only_line_says_done_shows_no_failure(tmp_path):
    (tmp_path / "job.log").write_text("Done, 3 epochs\n")
    assert firstfault.explain(tmp_path).verdict.cause == "none"


CAUGHT = line(30, function="load_sample")


def test_a_caught_error_with_work_after_it_is_no_failure():
    assert blame(said(None, KEY, 5, CAUGHT), work(9)) == ("none", [])


def test_an_uncaught_error_stands_though_a_progress_bar_follows_it():
    uncaught = (*line(90, function="<module>"), *CAUGHT)
    assert blame(said(None, KEY, 5, uncaught), work(9)) == ("python-exception", [])


def test_a_caught_error_in_the_error_file_does_not_hide_the_time_limit():
    caught = said(None, KEY, 5, CAUGHT, source="job.err")
    limit = said(None, TIME_LIMIT, 6, who=LAUNCHER, source="job.err")
    assert blame(caught, limit, work(500)) == ("scheduler-kill", [])


def test_much_work_after_a_crash_leaves_it_uncertain():
    found = verdict(said(1, KEY, 5, line(19)), ended(1, 20, code=1), work(200))
    assert (found.cause, found.confidence) == ("python-exception", "likely")


def test_a_kill_after_the_trainer_said_done_is_still_a_kill():
    done = said(0, "Training completed in 3.2 hours", 5)
    assert blame(done, ended(0, 9, signal="SIGKILL")) == ("killed", [0])


def test_the_oom_killers_other_victim_does_not_explain_a_ranks_exception():
    kernel = said(
        None, "Out of memory: Killed process 7 (chrome) total-vm:100kB", 1, source="dmesg"
    )
    ranks = Evidence(identities=(Who(0, pid=100),))
    assert blame(kernel, ranks, said(0, KEY, 5, line(3))) == ("python-exception", [0])


def test_an_abort_with_no_message_is_only_possibly_a_native_crash():
    found = verdict(ended(0, signal="SIGABRT", blamed_by="torchrun"))
    assert (found.cause, found.confidence) == ("native-crash", "possible")


def test_talk_of_a_timeout_after_a_lost_peer_does_not_hide_the_kill():
    lost = said(0, "NCCL WARN socketProgress: Connection closed by remote peer n2<400>", 5)
    echo = said(0, "Received a dump signal due to a collective timeout from this local rank", 9)
    assert blame(lost, echo, ended(1, signal="SIGKILL")) == ("killed", [1])


@pytest.mark.parametrize(("at", "time"), [(None, 1.8e9), (50, 5 * 3600.0)])
def test_an_exception_that_mentions_a_kernel_is_no_line_of_the_kernels_log(at, time):
    error = said(1, "RuntimeError: bad kernel: too wide", at, line(19), time=time)
    others = ended(1, code=1, time=0.0), ended(0, at=901, code=1, time=10 * 3600.0)
    untimed = said(1, "RuntimeError: bad kernel: too wide", at, line(19))
    assert verdict(error, *others) == verdict(untimed, *others)


def test_a_recorded_time_is_not_compared_with_a_logs_clock():
    xid = "NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus."
    end = ended(0, code=1, time=3600.0)
    timed, untimed = (said(1, xid, None, time=time) for time in (1.8e9, None))
    assert verdict(timed, end) == verdict(untimed, end)
