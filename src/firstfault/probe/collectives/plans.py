"""What is the same each time a line issues a collective, worked out once.

A training loop repeats a few calls for days. Each repeat costs one key and one look-up here.
"""

from __future__ import annotations

import _thread
import sys
from typing import TYPE_CHECKING, Any, Callable, Sequence

from ..box import layout
from ..box.layout import ASYNC, AWAITED, UNKNOWN
from ..box.tables import Plan
from ..exits.exceptions import summarize
from ..torch_api import internals
from .sites import Sites

if TYPE_CHECKING:
    from types import FrameType

    from ..box.tables import GroupRow
    from ..box.writer import BlackBox
    from ..gpu.side import GpuSide
    from .calls import Operator

_MOST_PLANS = 4096


class Plans:
    def __init__(self, box: BlackBox, gpu: GpuSide) -> None:
        self.known: dict[tuple[Any, ...], Plan] = {}
        self.captures = 0
        """How many CUDA graphs are being captured."""
        self.backward_frame: FrameType | None = None
        """The frame that called backward(), while it runs."""
        self.backward_thread = 0
        self.from_native_code = False
        """Some collective was not issued by a function of torch.distributed."""
        self._box, self._gpu = box, gpu
        self._sites = Sites(box)
        self._backward_id = internals.backward_id
        self._last_exception: object = None
        self._dtypes: dict[Any, int] = {}
        self._reduce_ops = internals.reduce_op_numbers()

    def key(
        self, call: Operator, args: tuple[Any, ...], process_group: Any, caller: FrameType | None
    ) -> tuple[Any, ...] | None:
        """All that a plan depends on. None for a call that needs a closer look every time."""
        if self.captures or not call.is_simple or sys.exc_info()[1] is not None:
            return None
        tensor = args[0]
        if call.takes_list:
            if len(tensor) != 1:
                return None
            tensor = tensor[0]
        if not tensor.is_contiguous() or tensor.untyped_storage().nbytes() < tensor.nbytes:
            return None
        detail = None
        if call.inputs_at == 1:
            sent = args[1]
            if not sent.is_contiguous() or sent.untyped_storage().nbytes() < sent.nbytes:
                return None
            detail = (sent.nbytes, sent.dtype)
        try:
            group_name = process_group.group_name
        except RuntimeError:
            return None
        in_backward = self._backward_id() != -1
        site = self._sites.known(caller, self._waiting_frame() if in_backward else None)
        if site is None:
            return None
        return (
            site,
            call,
            group_name,
            tensor.nbytes,
            tensor.dtype,
            tensor.get_device(),
            detail,
            call.reduce_op_at and self._reduce_op(args[call.reduce_op_at], caller),
            args[call.options],
            in_backward,
        )

    def method_key(self, call: Operator) -> Callable[[Any, Any], tuple[Any, ...] | None]:
        """What gives the key of a call of the group's method, to the wrapper of that method.

        It trusts that the storage of a line's tensors is as sound as it was the first time.
        """
        takes_list, has_root = call.takes_list, call.partner_at
        reduces, may_block, reduce_ops = call.reduce_op_at, call.async_at, self._reduce_ops
        plain, modes = internals.PLAIN_TENSORS, internals.dispatch_modes
        callers = internals.REDUCING_CODES if reduces else internals.CALLING_CODES
        frame_at, handled, site_at = sys._getframe, sys.exc_info, self._sites.known
        past_torch = self._sites.past_torch

        def key_of(group: Any, given: Any) -> tuple[Any, ...] | None:
            caller: Any = frame_at(2)
            code = id(caller.f_code)
            if code not in callers or code not in past_torch or self.captures:
                return None
            tensor = given[0][0] if takes_list else given[0]
            if type(tensor) not in plain or tensor.is_sparse or modes() or handled()[1]:
                return None
            if reduces:  # The caller's arguments are cheaper to read than its options.
                arguments = caller.f_locals
                manner = reduce_ops.get(id(arguments["op"])) or self._reduce_op(given[-1], None)
                blocks = not arguments["async_op"]
            else:
                manner = given[-1].rootRank if has_root else 0
                blocks = bool(may_block and not given[-1].asyncOp)
            in_backward = self.backward_frame and self._backward_id() != -1
            waiting = self._waiting_frame() if in_backward else None
            site = site_at(caller.f_back.f_back, waiting, past_torch[code])
            if site is None:
                return None
            return (
                site,
                id(group),
                tensor.nbytes,
                tensor.dtype,
                tensor.get_device(),
                tensor.is_contiguous(),
                takes_list or (type(given[1]) in plain and given[1].nbytes),
                manner,
                blocks,
                in_backward,
            )

        return key_of

    def make(
        self,
        call: Operator,
        args: Sequence[Any],
        group: GroupRow,
        device: str,
        caller: FrameType | None,
    ) -> Plan:
        backend = group.backends.get(device, "")
        flags = call.flags if group.batch is None else layout.COALESCED
        in_backward = self._backward_id() != -1
        if in_backward:
            flags |= layout.IN_BACKWARD
        on_nccl = "nccl" in backend
        if on_nccl and internals.is_capturing():
            flags |= layout.CAPTURED
        if self._note_exception_in_flight():
            flags |= layout.IN_HANDLER
        inputs, outputs = call.tensors(args)
        size_in, size_out, uneven = call.measure(args, inputs, outputs)
        sample = inputs or outputs
        reduce_at, at = call.reduce_op_at, call.async_at
        # The dispatcher leaves out trailing arguments that have their default, which is async.
        blocking = at is not None and at < len(args) and not args[at]
        site = self._sites.find(caller, self._waiting_frame() if in_backward else None)
        self.from_native_code |= not site.from_python
        runs_now = on_nccl and not flags & layout.CAPTURED
        return Plan(
            group=group,
            site=site,
            backend=backend,
            device_type=device,
            on_our_gpu=runs_now and bool(sample) and self._gpu.covers(sample[0].get_device()),
            name=call.number,
            size_in=size_in,
            size_out=size_out,
            dtype=self._dtype(sample[0].dtype) if sample and (size_in or not uneven) else 0,
            reduce_op=0 if reduce_at is None else self._reduce_op(args[reduce_at], caller),
            partner=UNKNOWN if call.partner_at is None else group.member(args[call.partner_at]),
            tag=0 if call.tag_at is None or on_nccl else args[call.tag_at],
            flags=flags | layout.UNEVEN if uneven else flags,
            waiting=AWAITED
            if blocking or call.operator == "monitored_barrier_"
            else ASYNC | AWAITED,
        )

    def remember(self, key: tuple[Any, ...], plan: Plan) -> None:
        if len(self.known) >= _MOST_PLANS:
            self.known.clear()
        self.known[key] = plan

    def _note_exception_in_flight(self) -> bool:
        """`finally: dist.barrier()` hangs before the exception that led there is printed."""
        error = sys.exc_info()[1]
        if not isinstance(error, Exception):
            return False
        identity = (id(error), type(error), id(error.__traceback__))
        if identity != self._last_exception:
            self._last_exception = identity
            self._box.write(layout.EXCEPTION_IN_FLIGHT, summarize(error))
        return True

    def _waiting_frame(self) -> FrameType | None:
        """On a GPU, backward runs in a thread of its own, whose stack has no line of the user's."""
        return None if self.backward_thread == _thread.get_ident() else self.backward_frame

    def _reduce_op(self, boxed: Any, caller: FrameType | None) -> int:
        # The caller's own argument is far cheaper to read, and older torch offers nothing else.
        if caller is not None and id(caller.f_code) in internals.REDUCING_CODES:
            number = self._reduce_ops.get(id(caller.f_locals.get("op")))
            if number is not None:
                return number
        return internals.boxed_reduce_op(boxed)

    def _dtype(self, dtype: Any) -> int:
        if dtype not in self._dtypes:
            names = self._box.about["dtypes"]
            names.append(str(dtype).rpartition(".")[2])
            self._box.write_about()
            self._dtypes[dtype] = len(names)
        return self._dtypes[dtype]
