"""Legal NCCL programs. Each prints its result, to be compared with a run without firstfault."""

import queue
import sys
import threading
import time

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from shared import capturing, join, network, train
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel


def ddp():
    return train(DistributedDataParallel(network()), 10)


def fsdp2():
    model = network()
    for module in (model[0], model[2], model):
        fully_shard(module)
    return train(model, 10)


def compiled():
    @torch.compile
    def mean_of_squares(x):
        y = x * x
        dist.all_reduce(y)
        return y.mean()

    loss = train(torch.compile(DistributedDataParallel(network())), 5)
    return loss, mean_of_squares(torch.randn(64, device="cuda")).item()


def cuda_graph():
    x = torch.ones(64, device="cuda")
    with capturing(x) as graph:
        dist.all_reduce(x)
        time.sleep(1)  # A CUDA call from any other thread would now spoil the capture.
        dist.all_reduce(x.div_(9), async_op=True).wait()
    for _ in range(40):
        graph.replay()
        time.sleep(0.2)
    return x.sum().item()


def profiled():
    with torch.profiler.profile() as profile:
        loss = train(network(), 3)
    return loss, any("gemm" in event.name for event in profile.events())


def mixed():
    """Transfers and collectives in one group, and then a long time without either."""
    x, y = torch.full((4,), float(rank), device="cuda"), torch.empty(4, device="cuda")
    after, before = (rank + 1) % world, (rank - 1) % world
    dist.barrier()
    for _ in range(3):
        dist.all_reduce(x)
        ring = [dist.P2POp(dist.isend, x, after), dist.P2POp(dist.irecv, y, before)]
        for work in dist.batch_isend_irecv(ring):
            work.wait()
    if rank == 0:
        dist.send(x, 1)
    elif rank == 1:
        dist.recv(y, 0)
    shares = [torch.empty(peer, device="cuda") for peer in range(world)]
    dist.all_gather(shares, torch.ones(rank, device="cuda"))
    received = torch.empty(world * rank, device="cuda")
    sent = torch.ones(sum(range(world)), device="cuda")
    dist.all_to_all_single(received, sent, [rank] * world, list(range(world)))
    dist.reduce(torch.empty(0, device="cuda"), dst=0)
    with dist._coalescing_manager(device=x.device):
        dist.all_reduce(x)
        dist.all_reduce(y)
    dist.all_gather_object([None] * world, "a" * rank)
    dist.all_reduce(x, async_op=True).wait()
    dist.broadcast(x, src=1)
    try:
        dist.all_reduce(torch.ones(1))
    except RuntimeError:
        time.sleep(8)
    return x.sum().item(), y.sum().item()


def hurried():
    """Calls in quick succession, then a pause, a graph, and calls from C++."""
    alone, _ = dist.new_subgroups(1)  # Ranks on one GPU reduce slowly.
    x, y = torch.full((4,), float(rank), device="cuda"), torch.empty(4, device="cuda")
    for step in range(2000):
        dist.all_reduce(x, group=alone)
        dist.all_reduce(x, group=alone, async_op=True).wait()
        dist.all_gather_into_tensor(y, x, group=alone)
        dist.reduce_scatter_tensor(x, y, group=alone)
        dist.broadcast(x, src=rank, group=alone)
        if step % 50 == 0:
            dist.all_reduce(x, dist.ReduceOp.MAX)
    torch.cuda.synchronize()
    time.sleep(7)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(x)
    graph.replay()
    total = functional.all_reduce(x, "sum", dist.group.WORLD).sum().item()
    dist.all_reduce(x)
    return total, train(DistributedDataParallel(network()), 3)


def idle_server():
    x = torch.ones(4, device="cuda")
    with capturing(x) as graph:
        dist.all_reduce(x)
    requests = queue.Queue()
    for delay in (0, 9):
        threading.Timer(delay, requests.put, [None]).start()
        requests.get()
        graph.replay()
        total = x.sum().item()
    return total


def long_kernels():
    """Every rank waits for a kernel of its own, for longer than a stall may last."""
    dist.barrier()
    torch.cuda._sleep(16 * 10**9)
    return torch.ones(1, device="cuda").item()


def long_before_a_collective():
    x = torch.ones(1, device="cuda")
    dist.all_reduce(x)
    torch.cuda._sleep((16 + 2 * rank) * 10**9)  # They end a second apart.
    dist.all_reduce(x)
    return x.item()


rank, world = join()
result = globals()[sys.argv[1]]()
if rank == 0:
    print("result", result, torch.cuda.max_memory_allocated() >> 20, flush=True)
dist.destroy_process_group()
