"""What the arguments of each c10d operator mean."""

from __future__ import annotations

from time import monotonic
from typing import Any, NamedTuple, Sequence

from ..box import layout

UNKNOWN = layout.UNKNOWN


class _Meaning(NamedTuple):
    name: str
    inputs: int | None
    """The position of the argument that is sent."""
    outputs: int | None
    """The position of the argument that is received."""


_OPERATORS = {
    "allreduce_": _Meaning("all_reduce", 0, 0),
    "allreduce_coalesced_": _Meaning("all_reduce", 0, 0),
    "broadcast_": _Meaning("broadcast", 0, 0),
    "reduce_": _Meaning("reduce", 0, 0),
    "allgather_": _Meaning("all_gather", 1, 0),
    "_allgather_base_": _Meaning("all_gather", 1, 0),
    "allgather_coalesced_": _Meaning("all_gather", 1, 0),
    "allgather_into_tensor_coalesced_": _Meaning("all_gather", 1, 0),
    "reduce_scatter_": _Meaning("reduce_scatter", 1, 0),
    "_reduce_scatter_base_": _Meaning("reduce_scatter", 1, 0),
    "reduce_scatter_tensor_coalesced_": _Meaning("reduce_scatter", 1, 0),
    "alltoall_": _Meaning("all_to_all", 1, 0),
    "alltoall_base_": _Meaning("all_to_all", 1, 0),
    "gather_": _Meaning("gather", 1, 0),
    "gather_into_tensor_": _Meaning("gather", 1, 0),
    "scatter_": _Meaning("scatter", 1, 0),
    "barrier": _Meaning("barrier", None, None),
    "monitored_barrier_": _Meaning("barrier", None, None),
    "send": _Meaning("send", 0, None),
    "recv_": _Meaning("recv", None, 0),
    "recv_any_source_": _Meaning("recv", None, 0),
}
OPERATORS = tuple(_OPERATORS)
METHODS = {
    "allreduce_": ("allreduce",),
    "broadcast_": ("broadcast",),
    "_allgather_base_": ("_allgather_base", "all_gather_single"),
    "_reduce_scatter_base_": ("_reduce_scatter_base", "reduce_scatter_single"),
}
"""The group's Python methods for the operators that jobs call in quick succession."""
FUNCTIONAL = (
    "all_reduce",
    "all_reduce_",
    "broadcast",
    "broadcast_",
    "all_gather_into_tensor",
    "all_gather_into_tensor_out",
    "reduce_scatter_tensor",
    "reduce_scatter_tensor_out",
)
"""The operators through which DTensor and compiled code call those from C++."""


class Operator:
    """One operator of the job's torch. Fields that end in `_at` are positions of arguments."""

    def __init__(self, operator: str, arguments: Sequence[str]) -> None:
        def position(*names: str) -> int | None:
            return next((arguments.index(name) for name in names if name in arguments), None)

        self.operator = operator
        self.name, self.inputs_at, self.outputs_at = _OPERATORS[operator]
        self.streak, self.streak_since = 0, monotonic()
        """How often it has been called, and since when."""
        self.number = layout.NAMES.index(self.name)
        self.is_transfer = self.name in ("send", "recv")
        self.in_place = self.inputs_at == 0 and self.outputs_at == 0
        self.flags = layout.COALESCED if "coalesced" in operator else 0
        self.group_at = arguments.index("process_group")
        self.reduce_op_at = position("reduce_op")
        self.partner_at = position("root_rank", "dst", "src")
        self.tag_at = position("tag")
        self.async_at = position("async_op", "asyncOp")
        self.splits_at = position("output_split_sizes")
        self.options = slice(
            (self.reduce_op_at or self.group_at) + 1, position("timeout", "config")
        )
        """The arguments that are plain values."""
        self.takes_list = not operator.endswith(("_base_", "_into_tensor_"))
        self.is_simple = self.in_place or self.is_transfer or operator.startswith("_")
        """It usually has one tensor to send and one to receive, and only hashable options."""

    def tensors(self, args: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """(inputs, outputs)"""
        if self.in_place:
            return args[0], args[0]
        return (
            [] if self.inputs_at is None else _flatten(args[self.inputs_at]),
            [] if self.outputs_at is None else _flatten(args[self.outputs_at]),
        )

    def measure(
        self, args: Sequence[Any], inputs: list[Any], outputs: list[Any]
    ) -> tuple[int, int, bool]:
        """(elements in, elements out, uneven). What only a root passes stays unknown."""
        sizes_in = [tensor.numel() for tensor in inputs]
        sizes_out = [tensor.numel() for tensor in outputs]
        uneven = False
        if self.operator == "allgather_":
            uneven = len(set(sizes_out)) > 1
        elif self.operator == "reduce_scatter_":
            uneven = len(set(sizes_in)) > 1
        elif self.name == "all_to_all":
            at = self.splits_at
            uneven = at is None or bool(args[at] or args[at + 1])
        return (
            sum(sizes_in) if inputs and self.name != "scatter" else UNKNOWN,
            sum(sizes_out) if outputs and self.name != "gather" else UNKNOWN,
            uneven,
        )


def _flatten(value: Any) -> list[Any]:
    if type(value) is not list:
        return [value]
    if value and type(value[0]) is list:
        return [tensor for inner in value for tensor in inner]
    return value
