"""What each rank asked of its process groups, from any source."""

from typing import Literal

from firstfault.evidence.base import Cite, Fact, Frame, Who

DEFAULT_GROUP = "0"
UNNAMED_GROUP = ""
POINT_TO_POINT = frozenset({"send", "recv"})


class Operation(Fact, frozen=True):
    """One collective, send or receive, as one rank issued it. Unknown details stay None."""

    group: str
    name: str
    """From `canonical_operation`."""
    seq: int | None = None
    """A collective's position among its group's collectives, from 1, equal on all members.

    For a send or receive: its position among those with the same group, peer, direction and tag.
    """
    state: Literal["done", "pending", "timed-out", "failed", "unknown"] = "done"
    """`failed` ended with an error other than a timeout, such as a lost connection.

    `unknown` was issued on a backend, or in a way, whose completions the source cannot follow.
    """
    started: bool | None = None
    """Whether the GPU has reached a pending operation."""
    elements_in: int | None = None
    elements_out: int | None = None
    uneven: bool = False
    """Members may legally pass different sizes."""
    dtype: str | None = None
    """torch's Python name, such as `float32`."""
    root: int | None = None
    """A global rank."""
    reduce_op: str | None = None
    peer: int | None = None
    """The global rank of a send's or receive's other end; None for a receive from anyone."""
    tag: int = 0
    is_async: bool | None = None
    """The caller did not wait for it in the same call. DDP's and FSDP's own are async."""
    awaited: bool | None = None
    """The rank is known to be inside the call, or inside wait() on it, right now."""
    coalesced: bool = False
    captured: bool = False
    """Recorded into a CUDA graph: it runs at replay, unseen."""
    in_replay: bool = False
    """It is its group's first in a CUDA graph that is being replayed, and stands for the rest."""
    issuer: str = ""
    """The library that issued it for the user: `DDP`, `FSDP`, `DTensor`, `compiled code`."""
    in_backward: bool = False
    frames: tuple[Frame, ...] = ()
    cite: Cite | None = None

    @property
    def is_unfinished(self) -> bool:
        return self.state not in ("done", "unknown")


class Tally(Fact, frozen=True):
    """All of a rank's collectives of one kind and call site in a group, however long ago."""

    first: Operation
    """The first of them. Its name, dtype, root, reduce op and frames hold for all."""
    count: int
    seq_sum: int
    """The sum of their positions, which locates a single stray one."""


class GroupView(Fact, frozen=True):
    """One rank's view of one process group."""

    name: str
    """The same on all members and different for a group that was created anew."""
    description: str = ""
    backend: str = ""
    members: tuple[tuple[int, int, int], ...] | None = None
    """Global ranks in group order, from `pack_ranks`: a big group must not cost a list per rank."""
    group_rank: int | None = None
    issued: int | None = None
    """The position of the last collective that this rank issued; 0 for none."""
    finished: int | None = None
    """The position of the last collective that it finished; 0 for none."""
    tallies: tuple[Tally, ...] = ()
    """Of every position up to some recent one, or empty."""
    transfers: tuple[tuple[str, int, int, int], ...] = ()
    """(`send` or `recv`, peer, tag, how many this rank has issued); peer -1 is anyone."""
    replayed: bool = False
    """Some may have run unseen, as in a CUDA graph, so positions may legally differ."""
    cite: Cite | None = None


def queues_on_gpu(backend: str) -> bool:
    """The host only queues its operations, and the GPU runs them in that order."""
    return "nccl" in backend


def runs_on_host(backend: str) -> bool:
    """Threads of the host work on its operations, whatever their caller waits for."""
    return "gloo" in backend


class Coverage(Fact, frozen=True):
    """What a source of collectives can show. Its reader declares it."""

    all_unfinished: bool = False
    """It lists every unfinished operation, in the order issued."""
    all_calls: bool = False
    """It saw each call from the start, as the job made it: a group that it lacks was not used."""
    transfers: bool = False
    """Sends and receives are in it."""
    outcomes: bool = False
    """It tells finished from timed out, and at once."""


FULL_COVERAGE = Coverage(all_unfinished=True, all_calls=True, transfers=True, outcomes=True)


class Timeline(Fact, frozen=True):
    """One source's account of one rank's communication."""

    who: Who
    origin: Literal["recorder", "flight-recorder", "log", "ras"]
    """Sources spell some collectives differently, so only equal origins are compared."""
    groups: tuple[GroupView, ...] = ()
    operations: tuple[Operation, ...] = ()
    """In the order issued: the unfinished ones, and the last few finished ones of each group."""
    backward_passes: int | None = None
    new_group_calls: int | None = None
    """How often it has entered new_group, also for groups that it is no member of."""
    cite: Cite | None = None
    covers: Coverage = Coverage()


_NAMES = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "reducescatter": "reduce_scatter",
    "alltoall": "all_to_all",
    "broadcast": "broadcast",
    "reduce": "reduce",
    "gather": "gather",
    "scatter": "scatter",
    "send": "send",
    "isend": "send",
    "recv": "recv",
    "irecv": "recv",
}


def canonical_operation(spelling: str) -> str:
    """One name for `nccl:_all_gather_base`, `ALLGATHER`, `allgather_into_tensor_coalesced_`..."""
    word = spelling.rpartition(":")[2].partition(" ")[0].lower()
    squeezed = word.replace("_", "")
    if "barrier" in squeezed:
        return "barrier"
    return next((name for stem, name in _NAMES.items() if squeezed.startswith(stem)), word)
