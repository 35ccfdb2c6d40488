"""The GPU jobs, and what must be said of each: live on a GPU, and from its recording anywhere."""

from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
RECORDINGS = ROOT / "tests" / "fixtures" / "gpu"
BROKEN, HEALTHY = "tests/gpu/jobs/broken.py", "tests/gpu/jobs/healthy.py"
NANS, SLOW = "tests/gpu/jobs/nans.py", "tests/gpu/jobs/slow.py"
ILLEGAL_ACCESS = ("examples/illegal_access.py", "cuda-illegal-access", "crashed")
STRAY_STORE = ("tests/gpu/jobs/stray_store.py", "cuda-illegal-access", "crashed")


class Case(NamedTuple):
    name: str
    """Up to a hyphen, it is also the script's argument."""
    script: str
    cause: str = "none"
    ends: str = "well"
    """`well` with exit code 0, `hung` with 124, or `crashed` with any other."""
    line: str = ""
    """Part of the source line that the verdict must point to."""
    says: str = ""
    check: bool = False
    ranks: tuple[int, ...] = (1,)


CASES = [
    *(Case(name, HEALTHY) for name in ("ddp", "compiled", "cuda_graph", "profiled")),
    *(Case(name, HEALTHY) for name in ("idle_server", "long_kernels", "hurried")),
    Case("long_before_a_collective", HEALTHY),
    Case("stuck_before_a_replay", BROKEN, "collective-stall", "hung", says="GPU of rank 1 never"),
    Case("fsdp2", HEALTHY, check=True),
    Case("mixed", HEALTHY, check=True),
    Case("absent_rank", BROKEN, "rank-absent", "hung", "time.sleep", "DDP"),
    Case("absent_under_fsdp2", BROKEN, "rank-absent", "hung", "time.sleep", "all_gather"),
    Case("absent_from_a_ring", BROKEN, "rank-absent", "hung", "time.sleep"),
    Case("stuck_launch", BROKEN, "rank-absent", "hung", "time.sleep", "all_reduce #4"),
    Case("stuck_kernel-marked", BROKEN, "collective-stall", "hung", says="GPU of rank 1 never"),
    Case("absent_from_a_replay", BROKEN, "rank-absent", "hung", "time.sleep", "CUDA graph"),
    Case("absent_from_direct_calls", BROKEN, "rank-absent", "hung", "time.sleep"),
    Case("absent_without_counters", BROKEN, "rank-absent", "hung", "time.sleep", "all_reduce #4"),
    Case("absent_in_a_hurry", BROKEN, "rank-absent", "hung", "time.sleep", "all_reduce #41"),
    Case("mismatch_in_a_hurry", BROKEN, "collective-mismatch", "hung", "dist.broadcast"),
    Case("late_gpu", SLOW, "straggler"),
    Case("bad_gradient", NANS, "non-finite", says="step 8", check=True),
    Case("skipped_update", NANS, "replica-divergence", says="step 10", check=True),
    Case("op_mismatch", BROKEN, "collective-mismatch", "hung", "dist.broadcast"),
    Case("killed_rank", BROKEN, "killed", "crashed", says="SIGKILL"),
    Case("device_assert-raised", BROKEN, "device-assert", "crashed", says="assert triggered"),
    Case("device_assert-named", BROKEN, "device-assert", "crashed", says="indexSelect", check=True),
    Case("cpu_tensor", BROKEN, "invalid-tensor", "crashed", "dist.all_reduce", "CPU tensor"),
    Case("strided_tensor", BROKEN, "invalid-tensor", "crashed", "dist.all_reduce", "not dense"),
    Case("empty_tensor", BROKEN, "invalid-tensor", "hung", "dist.all_reduce", "empty"),
    Case("async_race", BROKEN, "async-race", "well", "x[:8].sum()", check=True),
    Case(
        "bad_tensor", "examples/bad_tensor.py", "invalid-tensor", "crashed", "dist.reduce", "freed"
    ),
    Case("crash_at_exit", "examples/crash_at_exit.py", "shutdown-race", "crashed", "string_at"),
    Case("stuck_item", "examples/stuck_item.py", "rank-absent", "hung", "batches.get()", ".item()"),
    Case("illegal_access-raised", *ILLEGAL_ACCESS, says="illegal memory access"),
    Case("illegal_access-named", *ILLEGAL_ACCESS, says="copy_row", check=True),
    Case("stray_store-aborted", *STRAY_STORE, check=True),
    Case(
        "silent_corruption",
        "examples/silent_corruption.py",
        "collective-mismatch",
        line="ReduceOp.MAX",
        says="async-race",
        check=True,
    ),
]
OF_FORMAT_1 = [
    Case("stuck_kernel", BROKEN, "collective-stall", "hung", ranks=()),
    Case("device_assert", BROKEN, "device-assert", "crashed", says="indexSelect"),
    Case("illegal_access", *ILLEGAL_ACCESS, says="copy_row"),
    Case("stray_store", *STRAY_STORE),
]
"""Recordings only. Version 0.1.0 set no marks, and let torch raise once a kernel was named."""


def assert_right(case, diagnosis, report):
    """`diagnosis` is the JSON form, and `report` the terminal's."""
    verdict = diagnosis["verdict"]
    if case.script == SLOW:
        assert verdict["cause"] == "none", report
        (verdict,) = diagnosis["findings"]
    assert verdict["cause"] == case.cause, report
    assert verdict["ranks"] == ([] if case.cause == "none" else list(case.ranks)), report
    assert case.says in " ".join(report.split()) + str(diagnosis)
    if case.cause == "none":
        assert not diagnosis["findings"], report
    if case.line:
        assert verdict["location"]["file"].endswith(Path(case.script).name), report
        source = (ROOT / case.script).read_text().splitlines()
        assert case.line in source[verdict["location"]["line"] - 1], report
