"""Has the GPU write into the box how far it has come, where a stuck rank cannot hide it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..box import layout
from ..box.layout import MARK_MASK, MAX_MARKS, PASSED, QUEUED, REACHED
from ..torch_api import internals

if TYPE_CHECKING:
    from ..box.writer import BlackBox
    from .driver import Driver


class Marks:
    """Needs a current context. Raises RuntimeError where the driver cannot write into the box."""

    def __init__(self, box: BlackBox, driver: Driver, device: int) -> None:
        size = 4 * MAX_MARKS
        self._words: Any = box.memory[layout.MARKS_AT : layout.MARKS_AT + size].cast("I")
        self._write = driver.stream_writer()
        self._address = driver.share_with_gpu(box.address + layout.MARKS_AT, size)
        self._device, self._stream = device, internals.current_stream()

    def before(self, serial: int) -> None:
        """The stream gets here once the operation's inputs are ready."""
        at, mark = serial % MAX_MARKS, serial << 2 & MARK_MASK
        self._words[at] = mark | QUEUED
        if self._write(self._stream(self._device), self._address + 4 * at, mark | REACHED, 0):
            self._words[at] = 0

    def after(self, serial: int) -> bool:
        """For an operation that runs on the current stream. False if no mark could be queued."""
        at, mark = serial % MAX_MARKS, serial << 2 & MARK_MASK
        return not self._write(self._stream(self._device), self._address + 4 * at, mark | PASSED, 0)

    def stage(self, serial: int) -> int:
        return layout.stage_of(self._words[serial % MAX_MARKS], serial)
