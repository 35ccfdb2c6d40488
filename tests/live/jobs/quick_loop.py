"""Collectives in quick succession and then one fault, chosen by name, on rank 1."""

import atexit
import sys
import time

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional


def wider_dtype(x):
    return x.double()  # Gloo aborts a peer in the middle of that call.


def slow_to_exit(_x):
    atexit.register(time.sleep, 600)
    dist.destroy_process_group()
    sys.exit()


def slow_to_save(_x):
    dist.destroy_process_group()
    time.sleep(600)


def slow_to_clean_up(x):
    try:
        return {}["label"]
    finally:
        slow_to_save(x)


def raises(_x):
    return {}["label"]  # at raises


dist.init_process_group("gloo")
if sys.argv[1] == "raises":
    dist.all_reduce(torch.ones(8)[::2])  # Gloo takes it, and gives wrong numbers.
for step in range(401):
    x = torch.ones(64)
    if step == 400 and dist.get_rank() == 1:
        x = globals()[sys.argv[1]](x)
    if step == 400 and "functional" in sys.argv:
        functional.all_reduce(x, "sum", dist.group.WORLD).tolist()  # at functional
    dist.all_reduce(x)  # at all_reduce
    dist.broadcast(x, 0)
dist.destroy_process_group()
