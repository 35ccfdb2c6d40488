"""torch's dispatcher, groups and autograd. Imported only once the job has imported torch."""

from __future__ import annotations

import inspect
import json
from typing import TYPE_CHECKING, Any, Callable, Iterator, NamedTuple

import torch
import torch.distributed.distributed_c10d as c10d
from torch.utils._python_dispatch import TorchDispatchMode

from ..hooks.safety import attempt
from ..hooks.wrapping import hide_frame, surround

if TYPE_CHECKING:
    from ..collectives.calls import Operator

_C = torch._C

Work = c10d.Work
ProcessGroup = c10d.ProcessGroup
Graph = torch.cuda.CUDAGraph
# Taken before we wrap them, so that our own calls do not count as the job's.
is_completed, future_of = Work.is_completed, Work.get_future
backward_id = _C._current_graph_task_id
"""The running backward pass's id, or -1."""
_COUNTING_BACKENDS = {"gloo", "nccl", "nccl-legacy"}
_OPTIONS = {
    getattr(_C._distributed_c10d, f"{name}Options")
    for name in ("Allreduce", "Broadcast", "Allgather", "ReduceScatter")
}


def _codes_of(*names: str) -> set[int]:
    functions = (getattr(c10d, name) for name in names if hasattr(c10d, name))
    return {id(inspect.unwrap(function).__code__) for function in functions}


REDUCING_CODES = _codes_of("all_reduce", "reduce", "reduce_scatter_tensor", "reduce_scatter_single")
"""The functions whose `op` is the reduce op of the operator that they call."""
CALLING_CODES = _codes_of("broadcast", "all_gather_into_tensor", "all_gather_single")
"""The others that pass a group's method one tensor, or two, and options of their own making."""
PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
dispatch_modes = _C._len_torch_dispatch_stack


class GroupFacts(NamedTuple):
    name: str
    description: str
    members: list[int]
    rank: int
    backends: dict[str, str]
    """By device type."""
    nccl_id: int | None
    """Its key in `nccl_progress`. The NCCL backend of torch 2.15 on has none."""
    counter: Callable[[], int] | None
    """How many calls its backends have had. None unless they are Gloo and NCCL."""
    nccl_counter: Callable[[], int] | None
    """NCCL's own number for its latest collective."""


def versions() -> dict[str, str]:
    found = {"torch": str(torch.__version__)}
    if torch.version.cuda:
        found["cuda"] = torch.version.cuda
        if hasattr(_C, "_nccl_version"):
            found["nccl"] = ".".join(map(str, torch.cuda.nccl.version()[:3]))
    return found


def operators(
    namespace: str, names: tuple[str, ...]
) -> Iterator[tuple[str, list[str], Callable[..., Any]]]:
    """(name, its arguments' names, a function that calls the next kernel) for those that exist."""
    for name in names:
        if hasattr(getattr(torch.ops, namespace), name):
            operator = getattr(getattr(torch.ops, namespace), name).default
            arguments = [argument.name for argument in operator._schema.arguments]
            yield name, arguments, operator._handle.redispatch_boxed


def intercept(namespace: str, name: str, hook: Callable[..., Any]) -> Any:
    """Every caller passes BackendSelect: C++ and compiled code, and inference mode too."""
    library = torch.library.Library(namespace, "IMPL")
    library.impl(name, hook, "BackendSelect", with_keyset=True)
    return library


def is_torchs_own(method: str) -> bool:
    """Whether the group has this method, and the job has not replaced it."""
    return type(vars(ProcessGroup).get(method)).__name__ == "instancemethod"


def release(intercepted: Any) -> None:
    intercepted._destroy()


def as_dispatched(call: Operator, group: Any, given: Any) -> tuple[Any, ...] | None:
    """The operator's arguments, from those of the group's method.

    None for a call that something may yet change or stop on its way to the backend.
    """
    if len(given) != call.group_at + 1 or type(given[-1]) not in _OPTIONS or dispatch_modes():
        return None
    *tensors, options = given
    listed = tensors[0] if call.takes_list else tensors
    if type(listed) is not list or not listed or not all(map(is_plain_tensor, listed)):
        return None
    args = [*tensors, group, None, None, None]
    if call.reduce_op_at:
        args[call.reduce_op_at] = options
    if call.partner_at:
        args[call.partner_at] = options.rootRank
    if call.async_at:
        args[call.async_at] = options.asyncOp
    return tuple(args)


def keys_below_hook() -> Any:
    return _C._dispatch_keyset_full_after(_C.DispatchKey.BackendSelect)


def tensor_kind(keyset: Any) -> tuple[str, bool]:
    """(device type, whether the tensors are ordinary dense ones). `meta` covers fake tensors."""
    keys = _C.DispatchKey
    for key, kind in (
        (keys.Meta, ("meta", False)),
        (keys.SparseCUDA, ("cuda", False)),
        (keys.SparseCPU, ("cpu", False)),
        (keys.CUDA, ("cuda", True)),
        (keys.CPU, ("cpu", True)),
    ):
        if keyset.has(key):
            return kind
    return "other", False


def reduce_op_numbers() -> dict[int, int]:
    """The box's number for ReduceOp.SUM and the like, by the id of that constant."""
    constants = c10d.ReduceOp.RedOpType.__members__.values()
    return {id(constant): int(constant) + 1 for constant in constants}


def boxed_reduce_op(boxed: Any) -> int:
    """Of an operator's argument, or of a method's options. 0 where torch cannot tell."""
    if type(boxed) in _OPTIONS:
        return int(boxed.reduceOp.op) + 1
    return int(boxed.op()) + 1 if hasattr(boxed, "op") else 0


def keyset_id() -> Callable[[Any], object]:
    return getattr(_C.DispatchKeySet, "raw_repr", str)


def group_names() -> dict[Any, str]:
    """The live groups, oldest first."""
    return c10d._world.pg_names  # type: ignore[no-any-return]


def is_ready(group: Any) -> bool:
    return group in c10d._world.pg_group_ranks


def describe_group(group: Any) -> GroupFacts:
    world = c10d._world
    ranks = world.pg_group_ranks[group]
    pairs = [each.partition(":") for each in world.pg_backend_config.get(group, "").split(",")]
    backends = {device: backend for device, _, backend in pairs if backend}
    # Only a backend can be asked: torch 2.5 and 2.6 refuse for a group that has several.
    known = {name: device for device, name in backends.items() if name in _COUNTING_BACKENDS}
    found = {name: group._get_backend(torch.device(device)) for name, device in known.items()}
    counters = [backend._get_sequence_number_for_group for backend in found.values()]
    nccl = found.get("nccl") or found.get("nccl-legacy")
    counter = counters[0] if len(counters) == 1 else lambda: sum([each() for each in counters])
    description = getattr(group, "group_desc", "")
    return GroupFacts(
        world.pg_names[group],
        "" if description == "undefined" else description,
        sorted(ranks, key=ranks.__getitem__),
        group.rank(),
        backends,
        getattr(nccl, "uid", None),
        counter if backends and {*backends.values()} <= _COUNTING_BACKENDS else None,
        nccl and nccl._get_sequence_number_for_group,
    )


def follow_group_creation(before: Callable[..., None], after: Callable[..., None]) -> None:
    surround(c10d, "_new_group_with_tag", before, after)


def follow_coalescing(
    started: Callable[..., None], ending: Callable[..., None], ended: Callable[..., None]
) -> None:
    surround(ProcessGroup, "_start_coalescing", before=started)
    surround(ProcessGroup, "_end_coalescing", ending, ended)


def follow_backward(before: Callable[..., None], after: Callable[..., None] | None) -> None:
    surround(torch.autograd, "_engine_run_backward", before, after)


def follow_graph_capture(before: Callable[..., None], after: Callable[..., None]) -> None:
    surround(Graph, "capture_begin", before=before)
    surround(Graph, "capture_end", after=after)


def current_device() -> int:
    return int(_C._cuda_getDevice())


def current_stream() -> Callable[[int], int]:
    """What gives a device's current stream, as the driver knows it."""
    return _C._cuda_getCurrentRawStream  # type: ignore[no-any-return]


def is_capturing() -> bool:
    return bool(_C._cuda_isCurrentStreamCapturing())


def nccl_progress() -> dict[int, int]:
    """Per group, NCCL's number of the last operation that its watchdog saw finish.

    It reads counters only and makes no CUDA call. Empty when the Flight Recorder is off.
    """
    dump = getattr(_C._distributed_c10d, "_dump_nccl_trace_json", None)
    status = json.loads(dump(False, True)).get("pg_status", {}) if dump else {}
    return {int(key): int(each["last_completed_collective"]) for key, each in status.items()}


def is_transport_error(error: BaseException) -> bool:
    return isinstance(error, getattr(torch.distributed, "DistError", ()))


def allocation_count(device: int) -> int:
    """How often torch has allocated on a GPU. It creates no context."""
    if not torch.cuda.is_initialized():
        return 0
    return int(_C._cuda_memoryStats(device)["allocation"]["all"]["allocated"])


class OperatorWatch(TorchDispatchMode):  # type: ignore[misc]
    """Shows `callback` the tensors that each operator on this thread reads and writes."""

    supports_higher_order_operators = True

    def __init__(self, callback: Callable[[str, list[Any], list[Any]], None]) -> None:
        super().__init__()
        self._callback = callback

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def start(self) -> None:
        """Modes form a stack, so ours must not sit on one that the job will soon leave."""
        if _C._len_torch_dispatch_stack() == 0:
            _C._push_on_torch_dispatch_stack(self)

    def stop(self) -> None:
        if _C._len_torch_dispatch_stack() == 1 and _C._get_dispatch_stack_at(0) is self:
            _C._pop_torch_dispatch_stack(None)

    def __torch_dispatch__(
        self, operator: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(operator, "namespace", "") == "aten":
            attempt("check for races", self._report, operator, args, kwargs)
        try:
            return operator(*args, **kwargs)
        except BaseException as error:
            hide_frame(error)
            raise

    def _report(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> None:
        if operator.is_view or torch.Tag.inplace_view in operator.tags:
            return
        read: list[Any] = []
        written: list[Any] = []
        for position, argument in enumerate(operator._schema.arguments):
            value = args[position] if position < len(args) else kwargs.get(argument.name)
            values = value if isinstance(value, (list, tuple)) else [value]
            writes = argument.alias_info is not None and argument.alias_info.is_write
            (written if writes else read).extend(filter(is_plain_tensor, values))
        self._callback(operator._schema.name.partition("::")[2], read, written)


def is_plain_tensor(value: Any) -> bool:
    return type(value) in PLAIN_TENSORS and (
        value.layout == torch.strided and not (value.is_nested or value.is_meta)
    )
