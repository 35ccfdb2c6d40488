"""Finds the call site of a collective, and writes each distinct one into the box once."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Iterator

from ..box import frames, layout
from ..box.writer import to_json

if TYPE_CHECKING:
    from types import CodeType, FrameType

    from ..box.writer import BlackBox

_USER_FRAMES = 2
# Enough to reach the framework's call that the user made, which lies outermost.
_LIBRARY_FRAMES = 64
_MOST_SITES = 8192
_MOST_BRANCHES = 100_000
_END = -2
"""In place of an instruction, where the stack ends."""
# The innermost match wins.
ISSUERS = (
    ("/torch/nn/parallel/distributed.py", "DDP"),
    ("/torch/distributed/algorithms/", "DDP"),
    ("/torch/distributed/fsdp/", "FSDP"),
    ("/torch/distributed/_composable/fsdp/", "FSDP"),
    ("/torch/distributed/tensor/", "DTensor"),
    ("/torch/distributed/_tensor/", "DTensor"),
    ("/torchinductor_", "compiled code"),
    ("/torch/_inductor/", "compiled code"),
    ("/torch/_functorch/_aot_autograd/", "compiled code"),
    ("<eval_with_key>", "compiled code"),
)
_AUTOGRAD_ENTRY = ("/torch/autograd/graph.py", "/torch/autograd/__init__.py")


class Site:
    """`from_python` says that a function of torch.distributed made the call, and gets its Work."""

    __slots__ = ("frames", "from_python", "issuer", "number")

    def __init__(self, number: int, stack: list[list[Any]], issuer: str) -> None:
        self.number, self.frames, self.issuer = number, stack, issuer
        self.from_python = bool(stack) and stack[-1][1].endswith("/distributed_c10d.py")


class Sites:
    def __init__(self, box: BlackBox) -> None:
        self._box = box
        self._places: dict[int, Any] = {}
        """A tree that branches on each frame's instruction and code, and ends in sites."""
        self.past_torch: dict[int, Any] = {}
        """By the code of a function of torch.distributed, its branch beyond its decorator."""
        self._unknown = Site(0, [], "")
        # Hashing a code object is slow, so its id stands for it, and `_codes` keeps the id valid.
        self._codes: dict[int, CodeType] = {}
        self._frame_numbers: dict[tuple[Any, ...], int] = {}
        self._made = self._written = self._branches = 0

    def known(
        self, frame: FrameType | None, backward: FrameType | None, node: Any = None
    ) -> Site | None:
        """The site of the call that `frame` is making. The stack goes on at `backward`."""
        node = node or self._places
        try:
            while type(node) is dict:
                if frame is None:
                    if backward is None:
                        return node[_END]  # type: ignore[no-any-return]
                    frame, backward = backward, None
                node = node[frame.f_lasti][id(frame.f_code)]
                frame = frame.f_back
        except KeyError:
            return None
        return node  # type: ignore[no-any-return]

    def find(self, frame: FrameType | None, backward: FrameType | None) -> Site:
        site = self.known(frame, backward)
        if site is not None or self._made >= _MOST_SITES or self._branches >= _MOST_BRANCHES:
            return site or self._unknown
        path: list[FrameType] = []
        steps: list[int] = []
        wanted = _USER_FRAMES
        for each in _outwards(frame, backward):
            path.append(each)
            steps += each.f_lasti, id(each.f_code)
            self._codes[id(each.f_code)] = each.f_code
            wanted -= not frames.is_library(each.f_code.co_filename)
            if not wanted:
                break
        else:
            steps.append(_END)
        node, site = self._places, self._make(path)
        for step in steps[:-1]:
            self._branches += step not in node
            node = node.setdefault(step, {})
        node[steps[-1]] = site
        if len(path) > 2 and path[1].f_code.co_filename.endswith("/c10d_logger.py"):
            self.past_torch[steps[1]] = self._places[steps[0]][steps[1]][steps[2]][steps[3]]
        return site

    def _make(self, path: list[FrameType]) -> Site:
        inner_first = [
            frames.describe(each.f_code, each.f_lineno)
            for each in path
            if frames.OWN_DIR not in each.f_code.co_filename
        ]
        issuer = _issuer([each[1] for each in inner_first])
        library_budget = iter(range(_LIBRARY_FRAMES))
        stack = [
            each
            for each in inner_first
            if not frames.is_library(each[1]) or next(library_budget, None) is not None
        ][::-1]
        self._made += 1
        return Site(self._write(stack, issuer), stack, issuer)

    def _write(self, stack: list[list[Any]], issuer: str) -> int:
        """The site's number, or 0 when the box has no room left."""
        numbers = self._frame_numbers
        new = [each for each in dict.fromkeys(map(tuple, stack)) if each not in numbers]
        added = {each: len(numbers) + offset for offset, each in enumerate(new)}
        listed = [numbers.get(each, added.get(each)) for each in map(tuple, stack)]
        lines = [*new, {"frames": listed, "issuer": issuer}]
        data = b"".join(to_json(line) + b"\n" for line in lines)
        used = self._box.words[layout.SITES_BYTES]
        if used + len(data) > layout.SITES_SIZE:
            return 0
        self._box.memory[layout.SITES_AT + used : layout.SITES_AT + used + len(data)] = data
        self._box.words[layout.SITES_BYTES] = used + len(data)
        numbers.update(added)
        self._written += 1
        return self._written


def _outwards(*starts: FrameType | None) -> Iterator[FrameType]:
    for frame in starts:
        while frame is not None:
            yield frame
            frame = frame.f_back


def _issuer(files: list[str]) -> str:
    """The library that issued the collective, judged by the frames below the user's own."""
    if files and files[0].endswith(_AUTOGRAD_ENTRY):
        return "DDP"  # Its reducer is the C++ code that communicates straight from the engine.
    for file in files:
        if not frames.is_library(file):
            break
        for mark, issuer in ISSUERS:
            if mark in file:
                return issuer
    return ""
