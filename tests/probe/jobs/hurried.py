"""Calls in quick succession, which the recorder takes by its fast route. It prints the route."""

import os
import signal
import sys
import time
import weakref

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
x, y = torch.ones(4), torch.ones(4)
gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
CALLS = (
    lambda: dist.all_reduce(x),
    lambda: dist.all_reduce(x, dist.ReduceOp.MAX, async_op=True).wait(),
    lambda: dist.broadcast(x, 0),
    lambda: gather(y, x),
)


def reduce(op):
    dist.all_reduce(x, op)


def is_wrapped():
    return hasattr(dist.ProcessGroup.allreduce, "__wrapped__")


calls, until = 0, float("inf")
while time.monotonic() < until:
    for call in CALLS * 100:
        call()
    calls += 400
    until = min(until, time.monotonic() + 0.6) if is_wrapped() else until
if sys.argv[1] == "functional":
    functional.all_reduce(x, "sum", dist.group.WORLD).tolist()
    calls += 1
if sys.argv[1] == "unseen":
    dist.group.WORLD._get_backend(x.device).allreduce([x]).wait()
    calls += 1
if sys.argv[1] == "patched":
    ours = dist.ProcessGroup.allreduce
    patch = dist.ProcessGroup.allreduce = lambda self, *args: ours(self, *args)
    functional.all_reduce(x, "sum", dist.group.WORLD).tolist()
    assert dist.ProcessGroup.allreduce is patch
if sys.argv[1] == "freed":
    for _ in range(200):
        tensor = torch.ones(4)
        dist.all_reduce(tensor)
    storage = weakref.ref(tensor.untyped_storage())
    del tensor
    while storage():  # Gloo's worker lets go a moment later. The group never falls quiet.
        dist.barrier()
if sys.argv[1] == "one_helper":
    for step in range(3000):
        reduce(dist.ReduceOp.PRODUCT if step == 2000 else dist.ReduceOp.SUM)
        if step % 3 == 0:
            reduce(dist.ReduceOp.SUM)  # the second caller
if sys.argv[1] == "killed":
    for _ in range(more := 1524 - calls % 1024):
        dist.broadcast(x, 0)
    print(calls + more, flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
for _ in range(3):
    dist.all_reduce(x, dist.ReduceOp.MIN)
print(calls + 3, is_wrapped(), x.tolist())
dist.destroy_process_group()
