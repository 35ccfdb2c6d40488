"""Collectives in quick succession and then one fault, chosen by name, on rank 1."""

import atexit
import sys
import time

import torch
import torch.distributed as dist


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


dist.init_process_group("gloo")
for step in range(401):
    x = torch.ones(64)
    if step == 400 and dist.get_rank() == 1:
        x = globals()[sys.argv[1]](x)
    dist.all_reduce(x)  # at all_reduce
    dist.broadcast(x, 0)
dist.destroy_process_group()
