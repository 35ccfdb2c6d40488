"""What the in-rank recorder costs, beside the plain job and TORCH_DISTRIBUTED_DEBUG=DETAIL.

    python benchmarks/recorder_cost.py [RUNS [WORKLOAD ...]]

One rank, on NCCL where there is a GPU and on Gloo otherwise. The variants are live processes that
take turns, so that all of them meet the same machine. A process counts with its fastest turn, since
whatever else runs only adds time. Equal processes still differ, so each run starts new ones, and
the table gives the median run, then the least and the most that a variant took against plain.
"""

import os
import subprocess
import sys
import tempfile
import time
from statistics import median

WORKLOADS = (
    "all_reduce",
    "async all_reduce",
    "overlapped add",
    "paced all_reduce",
    "backward",
    "host-bound step",
    "DDP step",
    "FSDP2 step",
    "all_reduce, hooked",
    "host-bound, hooked",
)
"""The last two come after DDP, whose calls from C++ keep the recorder on its slower route."""
SETTLE_S, TIMED_S = 0.42, 0.15
"""A turn is timed only once the recorder has noticed its pace."""
PAUSE_S = 0.004
TURNS = 3


def make_workload(name, device):
    """One repetition."""
    import torch
    import torch.distributed as dist

    if name.startswith("host-bound"):
        return make_decoding_step(device)
    if name in ("DDP step", "FSDP2 step"):
        return make_training_step(name, device)
    small, other = torch.ones(4, device=device), torch.ones(4, device=device)
    weight = torch.ones(4, device=device, requires_grad=True)

    def overlapped():
        work = dist.all_reduce(small, async_op=True)
        for _ in range(10):
            other.add_(1)
        work.wait()

    def paced():
        dist.all_reduce(small)
        repeat_for(PAUSE_S, int)

    return {
        "all_reduce": lambda: dist.all_reduce(small),
        "async all_reduce": lambda: dist.all_reduce(small, async_op=True).wait(),
        "overlapped add": overlapped,
        "paced all_reduce": paced,
        "backward": lambda: weight.sum().backward(),
    }[name.removesuffix(", hooked")]


def make_training_step(name, device):
    import torch
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    width, batch = (1024, (16, 1024)) if device == "cuda" else (256, (4, 128))
    layers = [torch.nn.TransformerEncoderLayer(width, 8, 4 * width) for _ in range(12)]
    model = torch.nn.Sequential(*layers).to(device)
    if name == "DDP step":
        model = torch.nn.parallel.DistributedDataParallel(model)
    else:
        mesh = init_device_mesh(device, (1,))
        for module in (*layers, model):
            fully_shard(module, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters())
    data = torch.randn(batch[1], batch[0], width, device=device)

    def step():
        with torch.autocast("cuda", torch.bfloat16, enabled=device == "cuda"):
            model(data).float().pow(2).mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def make_decoding_step(device):
    """Tensor-parallel decoding of a few tokens: 64 small blocks, each ending in an all_reduce."""
    import torch
    import torch.distributed as dist

    width, dtype = (1024, torch.bfloat16) if device == "cuda" else (64, torch.float32)
    up, down = (torch.randn(width, width, device=device, dtype=dtype) / width for _ in range(2))
    tokens, functional = torch.randn(8, width, device=device, dtype=dtype), torch.nn.functional

    @torch.inference_mode()
    def step():
        state = tokens
        for _ in range(64):
            wide = functional.linear(functional.layer_norm(state, (width,)), up)
            update = functional.linear(functional.silu(wide), down)
            dist.all_reduce(update)
            state = state + update

    return step


def repeat_for(seconds, repeat):
    """How often it was repeated."""
    count, until = 0, time.perf_counter() + seconds
    while time.perf_counter() < until:
        repeat()
        count += 1
    return count


def serve():
    """A variant's process: for each workload named on standard input, print one turn's time."""
    import torch
    import torch.distributed as dist

    device = "cuda" if torch.cuda.is_available() else "cpu"
    backend = "nccl" if device == "cuda" else "gloo"
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    drain = torch.cuda.synchronize if device == "cuda" else lambda: None
    workloads, cores = {}, os.sched_getaffinity(0)
    for line in sys.stdin:
        name = line.strip()
        if name not in workloads:
            os.sched_setaffinity(0, cores)
            workloads[name] = make_workload(name, device)
            workloads[name]()
        # Cores differ in speed. Threads that a workload's first repetition started stay free.
        os.sched_setaffinity(0, {max(cores)})
        repeat_for(SETTLE_S, workloads[name])
        drain()
        start = time.perf_counter()
        count = repeat_for(TIMED_S, workloads[name])
        drain()
        print("seconds", (time.perf_counter() - start) / count, flush=True)
    dist.destroy_process_group()


def take_turn(process, workload):
    """None if the process has crashed."""
    try:
        os.write(process.stdin.fileno(), f"{workload}\n".encode())
    except BrokenPipeError:
        return None
    replies = (line for line in process.stdout if line.startswith("seconds"))
    return next((float(line.split()[1]) for line in replies), None)


def run(workloads, boxes):
    """By workload and variant, the fastest turn, or None after a crash."""
    from firstfault.probe.launch import job_environment

    base = {**os.environ, "RANK": "0", "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    variants = {
        "plain": base,
        "firstfault": job_environment(base, boxes),
        "--check": job_environment(base, boxes, check=True),
        "DETAIL": {**base, "TORCH_DISTRIBUTED_DEBUG": "DETAIL"},
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    command = [sys.executable, __file__, "serve"]
    processes = [subprocess.Popen(command, env=e, text=True, **pipes) for e in variants.values()]
    fastest = {}
    for workload in workloads:
        turns = [[take_turn(each, workload) for each in processes] for _ in range(TURNS)]
        columns = zip(variants, zip(*turns, strict=True), strict=True)
        fastest[workload] = {name: None if None in times else min(times) for name, times in columns}
    for process in processes:
        process.communicate()
    return fastest


def describe(times, plain):
    if None in times:
        return "crashed"
    ratios = [each / base for each, base in zip(times, plain, strict=True)]
    spread = "" if times == plain else f" ({min(ratios):.2f}x to {max(ratios):.2f}x)"
    return f"{median(times) * 1e6:,.1f}{spread}"


def print_table(runs):
    variants = list(next(iter(runs[0].values())))
    print(f"{f'run {len(runs)}, in us':18}" + "".join(f"{name:>30}" for name in variants))
    for workload in runs[0]:
        columns = [[each[workload][name] for each in runs] for name in variants]
        cells = "".join(f"{describe(each, columns[0]):>30}" for each in columns)
        print(f"{workload:18}{cells}", flush=True)


def compare(count, workloads, boxes):
    runs = []
    for _ in range(count):
        runs.append(run(workloads, boxes))
        print_table(runs)  # A run takes minutes, so what is known so far is shown.


if __name__ == "__main__":
    if sys.argv[1:] == ["serve"]:
        serve()
    else:
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            compare(int(sys.argv[1]) if sys.argv[1:] else 3, sys.argv[2:] or WORKLOADS, folder)
