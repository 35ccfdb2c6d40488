"""What the GPU jobs have in common. Their ranks share one GPU, by posing as different hosts."""

import os
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist


def join():
    rank = int(os.environ["RANK"])
    os.environ.update(NCCL_HOSTID=f"host{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    torch.cuda.set_device(0)
    timeout = timedelta(seconds=int(os.environ.get("JOB_TIMEOUT_S", "600")))
    dist.init_process_group("nccl", timeout=timeout)
    torch.manual_seed(0)
    return rank, dist.get_world_size()


@contextmanager
def capturing(tensor):
    dist.all_reduce(tensor)  # NCCL connects at its first call, which a graph cannot hold.
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        yield graph


def network():
    layers = [torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 64)]
    return torch.nn.Sequential(*layers).cuda()


def train(model, steps, before_step=lambda step: None):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(steps):
        before_step(step)
        loss = model(torch.randn(8, 64, device="cuda") + dist.get_rank()).pow(2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        value = loss.item()
    return value
