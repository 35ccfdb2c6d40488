"""A small DDP job with one fault, chosen by name. `# at NAME` marks the line to be named."""

import ctypes
import logging.handlers
import multiprocessing.pool
import os
import queue
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset

# A job that Slurm has requeued is cured, unless it is told otherwise.
IS_CURED = os.environ.get("SLURM_RESTART_COUNT") and "incurable" not in sys.argv
FAULT = "healthy" if IS_CURED else sys.argv[1]
CULPRIT = int(os.environ.get("CULPRIT", "1"))


def asleep():
    time.sleep(600)  # at asleep


def locked():
    lock = threading.Lock()
    lock.acquire()
    lock.acquire()  # at locked


def spinning():
    libc, cell = ctypes.PyDLL(None), ctypes.c_int()
    libc.pthread_spin_init(ctypes.byref(cell), 0)
    libc.pthread_spin_lock(ctypes.byref(cell))
    libc.pthread_spin_lock(ctypes.byref(cell))  # at spinning


def unrecorded(rank, _world):
    backend = dist.group.WORLD._get_backend(torch.device("cpu"))
    if rank == CULPRIT:
        asleep()
    backend.allreduce([torch.ones(1)]).wait()


def stopped():
    os.kill(os.getpid(), signal.SIGSTOP)  # at stopped


def disk_wait():
    # The parent of a vfork waits uninterruptibly until the child execs, which this one never does.
    os.mkfifo("fifo")
    blocks = [(os.POSIX_SPAWN_OPEN, 0, "fifo", os.O_RDONLY, 0)]
    os.posix_spawn("/bin/true", ["true"], {}, file_actions=blocks)  # at disk_wait


class StuckData(Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        time.sleep(600)  # at worker


def loader():
    next(iter(DataLoader(StuckData(), num_workers=1)))  # at loader


def held():
    while not os.path.exists("release"):
        time.sleep(0.2)


def raises():
    raise ValueError("a label is out of range")  # at raises


def raises_once():
    if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
        raises()


def bad_gpu():
    raise RuntimeError("CUDA error: uncorrectable ECC error encountered")


def killed():
    os.kill(os.getpid(), signal.SIGKILL)  # at killed


def segfault():
    ctypes.string_at(0)  # at segfault


def other_operation():
    dist.broadcast(torch.zeros(5), src=CULPRIT)  # at other_operation


def leaves():
    # A child keeps the sockets open, so the peers notice nothing, as on NCCL.
    if os.fork() == 0:
        os.closerange(0, 3)
        time.sleep(600)
    os._exit(0)


def start_idle_helpers():
    logging.handlers.QueueListener(multiprocessing.Queue()).start()
    threading.Thread(target=queue.Queue().get, daemon=True).start()
    executor, batches = ThreadPoolExecutor(1), iter(DataLoader(range(9), num_workers=1))
    executor.submit(next, batches).result()
    return executor, batches, multiprocessing.pool.ThreadPool(1)


def cycle(rank, world):
    _kept = start_idle_helpers() if os.environ.get("IDLE_HELPERS") else None
    dist.recv(torch.zeros(1), src=(rank - 1) % world)  # at cycle
    dist.send(torch.zeros(1), dst=(rank + 1) % world)


def other_dtype(rank, _world):
    dtype = torch.int32 if rank == CULPRIT else torch.float32
    dist.all_reduce(torch.ones(4, dtype=dtype))  # at other_dtype
    while not os.path.exists("release"):
        dist.barrier()
        time.sleep(0.05)
    os._exit(0)


def endless(_rank, _world):
    while True:
        dist.all_reduce(torch.ones(4))
        time.sleep(0.05)


def healthy():
    pass


def train(rank, world):
    if os.environ.get("UNREADABLE"):
        ctypes.CDLL(None).prctl(4, 0)  # PR_SET_DUMPABLE: nobody may ptrace us.
    if FAULT == "late" and rank == CULPRIT:
        time.sleep(600)  # at late
    # A store of its own for each attempt: the launcher's would hand out dead ranks' addresses.
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    method = f"file://{os.getcwd()}/store{attempt}" if FAULT == "raises_once" else None
    dist.init_process_group("gloo", method, rank=rank, world_size=world)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
    for step in range(6):
        if step == 3:
            print(f"fault {time.time()}\n", end="", flush=True)
            if FAULT in ("cycle", "other_dtype", "endless", "unrecorded"):
                globals()[FAULT](rank, world)
            elif rank == CULPRIT:
                globals()[FAULT]()
        model(torch.ones(2, 4)).sum().backward()  # at backward
    dist.destroy_process_group()


if __name__ == "__main__":
    if "RANK" in os.environ:
        train(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    elif "SLURM_PROCID" in os.environ:
        train(int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"]))
    else:
        torch.multiprocessing.spawn(train, args=(3,), nprocs=3)
