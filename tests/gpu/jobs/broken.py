"""Broken NCCL programs. Rank 1 is always the one at fault."""

import os
import signal
import sys
import time

import torch
import torch.distributed as dist
from shared import capturing, join, network, train
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel


def fetch_batch(step):
    if rank == 1 and step == 3:
        time.sleep(3600)


def absent_rank():
    train(DistributedDataParallel(network()), 10, fetch_batch)


def absent_under_fsdp2():
    train(fully_shard(network()), 10, fetch_batch)


def stuck_launch():
    x = torch.ones(1024, device="cuda")
    for step in range(5000):
        fetch_batch(step)
        dist.all_reduce(x)


def absent_from_a_ring():
    x, y = torch.ones(4, device="cuda"), torch.empty(4, device="cuda")
    dist.barrier()
    for step in range(5):
        fetch_batch(step)
        send = dist.P2POp(dist.isend, x, (rank + 1) % world)
        for work in dist.batch_isend_irecv([send, dist.P2POp(dist.irecv, y, (rank - 1) % world)]):
            work.wait()
        y.sum().item()
    dist.barrier()


def op_mismatch():
    x = torch.ones(1024, device="cuda")
    for step in range(5):
        if rank == 1 and step == 3:
            dist.broadcast(x, src=0)
        else:
            dist.all_reduce(x)
        x.sum().item()


def killed_rank():
    def die(step):
        if rank == 1 and step == 3:
            os.kill(os.getpid(), signal.SIGKILL)

    train(DistributedDataParallel(network()), 10, die)


def stuck_kernel():
    x = torch.ones(1024, device="cuda")
    for step in range(5):
        if rank == 1 and step == 3:
            torch.cuda._sleep(10**12)
        dist.all_reduce(x)
        x.sum().item()


def device_assert():
    table = torch.nn.Embedding(4, 4).cuda()

    def look_up(step):
        table(torch.tensor([9 if rank == 1 and step == 3 else 0], device="cuda"))

    train(DistributedDataParallel(network()), 10, look_up)


def reduce_with(make_bad):
    for step in range(5):
        x = torch.ones(64, 64, device="cuda")
        dist.all_reduce(make_bad(x) if rank == 1 and step == 3 else x)
        x.sum().item()


def cpu_tensor():
    reduce_with(lambda x: x.cpu())


def strided_tensor():
    reduce_with(lambda x: x.repeat(1, 2)[:, ::2])


def empty_tensor():
    reduce_with(lambda x: x[:0])


def async_race():
    for _ in range(3):
        x = torch.ones(1024, device="cuda")
        work = dist.all_reduce(x, async_op=True)
        if rank == 1:
            x[:8].sum()
        work.wait()


def absent_from_a_replay():
    x = torch.ones(1024, device="cuda")
    with capturing(x) as graph:
        for _ in range(3):
            dist.all_reduce(x, dist.ReduceOp.MAX)
    for step in range(5):
        fetch_batch(step)
        graph.replay()
        x.sum().item()


def absent_from_direct_calls():
    from cupy.cuda import nccl

    shared = [nccl.get_unique_id()]
    dist.broadcast_object_list(shared)
    communicator = nccl.NcclCommunicator(world, shared[0], rank)
    x = torch.ones(256, device="cuda")
    for step in range(5):
        fetch_batch(step)
        communicator.allReduce(*[x.data_ptr()] * 2, 256, nccl.NCCL_FLOAT32, nccl.NCCL_MAX, 0)
        x.sum().item()


def absent_without_counters():
    x = torch.ones(1024, device="cuda")
    for step in range(5):
        fetch_batch(step)
        dist.all_reduce(x)
        x.sum().item()


def in_a_hurry(last_call):
    """Ranks on one GPU reduce slowly, so each makes its quick calls in a group of its own."""
    alone, _ = dist.new_subgroups(1)
    x = torch.ones(4, device="cuda")
    for step in range(41):
        for _ in range(100):
            dist.all_reduce(x, group=alone)
        if rank == 1 and step == 40:
            last_call(x)
        dist.all_reduce(x, dist.ReduceOp.MAX)
    x.sum().item()


def absent_in_a_hurry():
    in_a_hurry(lambda _: fetch_batch(3))


def mismatch_in_a_hurry():
    in_a_hurry(lambda x: dist.broadcast(x, src=0))


def stuck_before_a_replay():
    x = torch.ones(1024, device="cuda")
    with capturing(x) as graph:
        dist.all_reduce(x, dist.ReduceOp.MAX)
    for step in range(5):
        torch.cuda._sleep(10**12 if (rank, step) == (1, 3) else 1000)
        graph.replay()
        x.sum().item()


if sys.argv[1] == "absent_without_counters":
    del dist.ProcessGroupNCCL.uid  # As the NCCL backend of torch 2.15 has none.
rank, world = join()
globals()[sys.argv[1]]()
dist.destroy_process_group()
