"""Lines made from the format strings of torch 2.16, torchcomms, NCCL 2.32 and the driver."""

import runpy
from pathlib import Path

import pytest

import firstfault
from firstfault import catalog, readers
from firstfault.diagnosis.case import failures
from firstfault.evidence import Cite, GpuHealth, Version, Who

HEADER = "[E0301 10:00:00.000000000 WorkNCCL.cpp:1] [TC][rank={0}][name=0] "
LAST_ERROR = "RuntimeError: NCCL AllReduce failed: {} \nNCCL Last Error: {}"
HINT = " (run with NCCL_DEBUG=WARN for details)"


def verdict_on(folder, text):
    (folder / "job.log").write_text(text + "\n")
    return firstfault.explain(folder).verdict


def xid(number, text="pid=51, name=python, Ch 00000008"):
    return f"Mar  1 10:00:00 node07.lab kernel: NVRM: Xid (PCI:0000:3b:00): {number}, {text}"


def raised(error):
    lines = ["Traceback (most recent call last):", '  File "train.py", line 9, in <module>']
    lines += ["    dist.all_reduce(x)", *error.splitlines()]
    return "\n".join(f"[rank1]: {line}" for line in lines)


@pytest.mark.parametrize(
    "line",
    [
        "[rank{0}]:" + HEADER + "Operation timed out after 600021 ms",
        HEADER + "Aborting process on rank {0} due to timeout - collective operation timed out",
        "E0301 10:00:00.000000 7{0} TorchComm.cpp:1] [TC][rank={0}][name=main] Aborting process "
        "due to timeout on rank {0} - timeout watchdog detected operation timeout",
        "[rank{0}]: RuntimeError: NCCL operation timed out",
    ],
)
def test_the_rank_that_did_not_time_out_is_blamed(tmp_path, line):
    verdict = verdict_on(tmp_path, "\n".join(["world_size=4", *map(line.format, (0, 1, 3))]))
    assert (verdict.cause, verdict.ranks) == ("rank-absent", (2,))


@pytest.mark.parametrize("names", [("0", "0", "3"), ("main", "main", "pp"), ("7", "7", "7")])
def test_a_number_within_a_subgroup_is_not_taken_for_a_rank(tmp_path, names):
    lines = [
        f"[TC][rank={number}][name={name}] Operation timed out after 600021 ms"
        for number, name in zip((1, 2, 0), names, strict=True)
    ]
    assert 3 not in verdict_on(tmp_path, "\n".join(["world_size=4", *lines])).ranks


def test_the_unnamed_stacks_of_aborted_victims_accuse_nobody(tmp_path):
    victim = (
        "[rank{0}]:" + HEADER + "Operation timed out after 600021 ms\n"
        "Fatal Python error: Aborted\n\nThread 0x00007f3a1c5fe740 (most recent call first):\n"
        '  File "/job/train.py", line 44 in reduce_stats\n'
        '  File "/job/train.py", line 91 in <module>\n'
    )
    verdict = verdict_on(tmp_path, "\n".join(["world_size=3", *map(victim.format, (0, 2))]))
    assert (verdict.cause, verdict.ranks) == ("rank-absent", (1,))


def test_a_fatal_event_of_a_queue_pair_is_seen_however_much_it_lists(tmp_path):
    event = (
        "gpu17:5120:5210 [3] NCCL WARN NET/IB : mlx5_2:1 async fatal event on QP (0x7f00) qpn=12 "
        "handle=3 send_cq=1 recv_cq=1 state=6 sq_psn=0 rq_psn=0: local catastrophic error"
    )
    verdict = verdict_on(tmp_path, f"{event}\n{HEADER.format(0)}Operation timed out after 6 ms")
    assert (verdict.cause, verdict.hosts) == ("network", ("gpu17",))


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (LAST_ERROR.format("invalid usage" + HINT, ""), "device-mapping"),
        (LAST_ERROR.format("invalid argument" + HINT, ""), "invalid-tensor"),
        (LAST_ERROR.format("unhandled cuda error", "Cuda failure 2 'out of memory'"), "cuda-oom"),
        (LAST_ERROR.format("internal error", "NET/Socket : no interface found"), "network"),
        ("RuntimeError: Expected tensor on cuda:1 but found tensor on cpu", "invalid-tensor"),
        ("RuntimeError: Tensor list sizes must equal comm_size for all_to_all", "invalid-tensor"),
        ("RuntimeError: Unsupported tensor data type for NCCL", "invalid-tensor"),
        ("RuntimeError: NCCL communicator was aborted after a previous error", "collective-stall"),
    ],
)
def test_the_new_backend_s_exceptions(tmp_path, error, cause):
    assert verdict_on(tmp_path, raised(error)).cause == cause


WATCHDOGS = [
    HEADER.format(1) + "Aborting process on rank 1 due to error - nccl hit async error: ",
    "[rank1]:[E301 10:00:00.000000000 ProcessGroupNCCL.cpp:1] [PG 0 Rank 1] Process group "
    "watchdog thread terminated with exception: NCCL error in: ProcessGroupNCCL.cpp:1, ",
]


def ended(rank, code):
    launcher = "E0301 10:00:02.000000 100 torch/distributed/elastic/multiprocessing/api.py:874]"
    return (
        f"{launcher} failed (exitcode: {code}) local_rank: {rank} (pid: 10{rank}) of binary: python"
    )


@pytest.mark.parametrize("watchdog", WATCHDOGS)
@pytest.mark.parametrize(
    "error",
    ["unhandled system error", "internal error - please report this issue to the NCCL developers"],
)
class TestTheWatchdogAbortsOverAnErrorOfNccl:
    def test_that_error_is_the_verdict(self, tmp_path, watchdog, error):
        verdict = verdict_on(tmp_path, f"{watchdog}{error}\n{ended(1, -6)}")
        assert (verdict.cause, verdict.ranks) == ("network", (1,))

    @pytest.mark.parametrize("code", [-6, -11])
    def test_another_rank_s_crash_still_explains_it(self, tmp_path, watchdog, error, code):
        verdict = verdict_on(tmp_path, f"{watchdog}{error}\n{ended(2, code)}")
        assert (verdict.cause, verdict.ranks) == ("native-crash", (2,))


def test_a_kernel_s_fault_that_the_watchdog_meets_is_that_rank_s(tmp_path):
    lines = [
        "CUDA error during end event query: an illegal memory access was encountered",
        "Aborting process on rank {0} due to error - timeout watchdog detected operation error",
    ]
    verdict = verdict_on(tmp_path, "\n".join((HEADER + line).format(3) for line in lines))
    assert (verdict.cause, verdict.ranks) == ("cuda-illegal-access", (3,))


@pytest.mark.parametrize(("group", "ranks"), [("0", (0,)), ("5", ())])
def test_only_the_default_group_s_first_rank_is_known(tmp_path, group, ranks):
    keys = f"/default_pg/{group}//cuda//{group}/nccl_storekey_0"
    error = f"torch.distributed.DistStoreError: wait timeout after 600000ms, keys: {keys}"
    verdict = verdict_on(tmp_path, raised(error))
    assert (verdict.cause, verdict.ranks) == ("rank-absent", ranks)


def test_a_warning_that_names_its_function_keeps_its_host_and_source(tmp_path):
    line = (
        "gpu17:51:52 [3] transport/nvls.cc:9 (nvlsMap) NCCL WARN Cuda failure 1 'invalid argument'"
    )
    verdict = verdict_on(tmp_path, line)
    assert "nvls transport" in verdict.summary
    (event,) = readers.read([tmp_path]).events
    assert (event.who.host, event.who.pid, event.who.device) == ("gpu17", 51, 3)


@pytest.mark.parametrize("event", ["port active(9)", "client reregistration(17)", "LID change(11)"])
def test_a_routine_event_on_a_port_is_no_fault(event):
    assert not catalog.recognise(f"NCCL WARN NET/IB : mlx5_2:1 Got non-fatal async event: {event}")


def test_the_driver_s_version_in_a_newer_table(tmp_path):
    verdict_on(tmp_path, "| NVIDIA-SMI 610.88    KMD Version: 610.88    CUDA UMD Version: 13.3 |")
    assert readers.read([tmp_path]).versions == (Version("driver", "610.88"),)


def health(*xids):
    return GpuHealth(Who(), Cite("", None, ""), xids=xids)


@pytest.mark.parametrize("number", [46, 48, 64, 74, 79, 95, 109, 136, 143, 146, 150, 158, 171])
def test_an_xid_that_needs_a_reset_has_its_host_avoided(tmp_path, number):
    verdict = verdict_on(tmp_path, xid(number))
    assert (verdict.cause, verdict.hosts, verdict.restart) == (
        "gpu-hardware",
        ("node07",),
        "avoid-hosts",
    )
    assert failures.is_hardware_fault(health(43, number))
    assert not failures.points_to_software(health(43, number))
    after = catalog.recognise(xid(45, f"Ch 00000008 caused by previous Xid {number}"))
    assert after.message.cause == "gpu-hardware"


@pytest.mark.parametrize("number", [13, 31, 32, 43, 69, 137])
def test_an_application_s_xid_accuses_no_gpu(tmp_path, number):
    assert verdict_on(tmp_path, xid(number)).cause == "cuda-illegal-access"
    assert failures.points_to_software(health(number, 45))


@pytest.mark.parametrize("number", [63, 93, 106, 141, 157, 160, 161])
def test_a_harmless_xid_is_noise(number):
    assert catalog.recognise(xid(number)).message.role == "noise"
    assert not failures.is_hardware_fault(health(number))


def test_an_xid_that_we_do_not_know_points_nowhere():
    assert not failures.is_hardware_fault(health(999))
    assert not failures.points_to_software(health(999))


@pytest.mark.parametrize(
    ("lines", "restart"),
    [
        (
            [xid(94, "RST: No, D-RST: No"), "RuntimeError: CUDA error: uncorrectable ECC error"],
            "retry",
        ),
        ([xid(94, "RST: Yes, D-RST: No")], "avoid-hosts"),
        ([xid(94, "RST: No, D-RST: No"), xid(64)], "avoid-hosts"),
    ],
)
def test_a_contained_error_needs_no_other_node_unless_more_is_wrong(tmp_path, lines, restart):
    assert verdict_on(tmp_path, "\n".join(lines)).restart == restart


def test_a_text_may_be_gone_only_where_the_record_says_so():
    pytest.importorskip("hyperscan")
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "check_torch.py"))
    record = {"cpu": {"old": ["2.4"], "new": ["2.13"]}, "cuda": {"gpu": ["2.4"]}}
    assert script["vanished"](record, "2.6", {"cpu": {"old"}}) == {}
    assert script["vanished"](record, "2.20", {"cpu": {"old"}}) == {"new": "2.13"}
    assert script["vanished"](record, "2.13", {"cpu": {"new"}, "cuda": set()}) == {"gpu": "2.4"}
