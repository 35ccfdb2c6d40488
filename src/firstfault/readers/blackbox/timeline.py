"""A box's groups and operations."""

from collections import defaultdict, namedtuple
from typing import Any, cast

import msgspec

from firstfault.evidence import (
    FULL_COVERAGE,
    Frame,
    GroupView,
    Operation,
    Span,
    Tally,
    Timeline,
    Timing,
)
from firstfault.probe.box import layout
from firstfault.readers.blackbox.image import Image, StoredFrame, known


class _Group(msgspec.Struct):
    id: int
    name: str
    description: str
    backend: str
    rank: int
    members: tuple[tuple[int, int, int], ...] | None = None


class _Site(msgspec.Struct):
    frames: list[int]
    issuer: str


_Record = cast(Any, namedtuple("_Record", layout.OPERATION_FIELDS))
_Timed = cast(Any, namedtuple("_Timed", layout.SPAN_FIELDS))
_MAY_BE_OVERWRITTEN = 64
"""Of a full ring, so many of the oldest spans: the rank writes on while its box is copied."""
_decode_site_line = msgspec.json.Decoder(_Site | StoredFrame).decode


def read_timeline(image: Image) -> Timeline:
    tables = _Tables(image)
    operations = tables.operations()
    tallies, transfers = tables.tallies(), tables.transfers()
    is_full = image.header[layout.TALLIES_USED] >= layout.MAX_TALLIES
    views = []
    for number, (group, (issued, finished, has_gaps)) in sorted(tables.groups.items()):
        # A running rank's counters were copied a moment before its operations.
        positions = [
            each.seq or 0
            for each in operations
            if each.group == group.name and each.name not in ("send", "recv")
        ]
        issued = max([issued, *positions])
        views.append(
            GroupView(
                name=group.name,
                description=group.description,
                backend=group.backend,
                members=group.members,
                group_rank=group.rank,
                issued=issued,
                finished=finished,
                tallies=() if has_gaps else _if_unbroken(tallies[number], issued if is_full else 0),
                transfers=tuple(transfers[number]),
                replayed=bool(has_gaps),
                cite=image.cite(
                    f"got to collective #{issued} of group {group.name}, and finished #{finished}"
                ),
            )
        )
    return Timeline(
        who=image.who,
        origin="recorder",
        groups=tuple(views),
        operations=tuple(operations),
        new_group_calls=image.header[layout.NEW_GROUP_CALLS],
        backward_passes=image.header[layout.BACKWARD_PASSES],
        cite=image.cite("kept a record of its collectives"),
        covers=FULL_COVERAGE,
    )


def read_timing(image: Image) -> Timing:
    groups = (group for group, _ in _Tables(image).groups.values())
    views = tuple(GroupView(g.name, g.description, g.backend, g.members) for g in groups)
    return Timing(image.who, read_spans(image), views, image.cite("timed its waits"))


def read_spans(image: Image) -> tuple[Span, ...]:
    """The latest timed waits, in the order in which they were written."""
    groups, written = _Tables(image).groups, image.header[layout.SPANS_WRITTEN]
    numbers = range(max(0, written - layout.MAX_SPANS + _MAY_BE_OVERWRITTEN), written)
    offsets = (layout.SPANS_AT + n % layout.MAX_SPANS * layout.SPAN.size for n in numbers)
    return tuple(
        Span(
            groups[each.group][0].name,
            layout.NAMES[each.name],
            each.seq,
            each.start / 1e9,
            each.duration / 1e9,
            each.step,
            known(each.partner) if each.name <= layout.RECV else None,
            each.tag,
            each.on_gpu,
        )
        for each in (_Timed(*layout.SPAN.unpack_from(image.data, at)) for at in offsets)
        if each.group in groups and each.name < len(layout.NAMES)
    )


def waits_in_a_handler(image: Image) -> bool:
    """Whether an unfinished operation was issued from an except or finally block."""
    records = _Tables(image).records()
    return any(each.state == layout.PENDING and each.flags & layout.IN_HANDLER for each in records)


def _if_unbroken(tallies: list[Tally], at_least: int) -> tuple[Tally, ...]:
    """The latest calls may not be tallied yet. Once the table is full, some never will be."""
    total = sum(each.count for each in tallies)
    positions = sum(each.seq_sum for each in tallies) - total * (total + 1) // 2
    return () if positions & layout.SUM_MASK or total < at_least else tuple(tallies)


class _Tables:
    def __init__(self, image: Image) -> None:
        self._image = image
        self._sites = self._read_sites()
        self.groups: dict[int, tuple[_Group, tuple[int, ...]]] = {}
        counters = layout.GROUP_COUNTERS
        slots = self._slots(
            layout.GROUPS_AT, layout.GROUP_SIZE, layout.GROUPS_USED, layout.MAX_GROUPS
        )
        for offset in slots:
            group = image.slate((offset + counters.size, layout.GROUP_SIZE - counters.size), _Group)
            if group is not None:
                self.groups[group.id] = (group, counters.unpack_from(image.data, offset))

    def records(self) -> list[Any]:
        size, data = layout.OPERATION.size, self._image.data
        slots = self._slots(
            layout.OPERATIONS_AT, size, layout.OPERATIONS_USED, layout.MAX_OPERATIONS
        )
        return [_Record(*layout.OPERATION.unpack_from(data, offset)) for offset in slots]

    def operations(self) -> list[Operation]:
        found = (self._operation(record) for record in sorted(self.records()))
        return [each for each in found if each is not None]

    def tallies(self) -> dict[int, list[Tally]]:
        found = defaultdict(list)
        data = self._image.data
        size = layout.TALLY_SIZE
        for offset in self._slots(layout.TALLIES_AT, size, layout.TALLIES_USED, layout.MAX_TALLIES):
            record = _Record(*layout.OPERATION.unpack_from(data, offset))
            count, seq_sum = layout.TALLY_SUMS.unpack_from(data, offset + layout.OPERATION.size)
            first = self._operation(record._replace(state=layout.DONE))
            if first is not None and count > 0:
                found[record.group].append(Tally(first, count, seq_sum))
        return found

    def transfers(self) -> dict[int, list[tuple[str, int, int, int]]]:
        found = defaultdict(list)
        size = layout.TRANSFER.size
        slots = self._slots(layout.TRANSFERS_AT, size, layout.TRANSFERS_USED, layout.MAX_TRANSFERS)
        for offset in slots:
            count, tag, peer, group, name = layout.TRANSFER.unpack_from(self._image.data, offset)
            if count > 0:
                found[group].append(("send" if name == layout.SEND else "recv", peer, tag, count))
        return found

    def _slots(self, start: int, size: int, used_word: int, most: int) -> range:
        return range(start, start + size * min(self._image.header[used_word], most), size)

    def _read_sites(self) -> dict[int, tuple[tuple[Frame, ...], str]]:
        used = max(0, min(self._image.header[layout.SITES_BYTES], layout.SITES_SIZE))
        frames: list[Frame] = []
        sites: dict[int, tuple[tuple[Frame, ...], str]] = {}
        for line in self._image.data[layout.SITES_AT : layout.SITES_AT + used].splitlines():
            try:
                item = _decode_site_line(line)
                if isinstance(item, _Site):
                    sites[len(sites) + 1] = (tuple(frames[at] for at in item.frames), item.issuer)
                else:
                    frames.append(Frame(*item))
            except (ValueError, IndexError):
                break
        return sites

    def _operation(self, record: Any) -> Operation | None:
        if (
            record.seal != layout.seal(record.serial, record.seq, record.size_in, record.size_out)
            or record.group not in self.groups
            or not 0 < record.state < len(layout.STATES)
            or record.name >= len(layout.NAMES)
        ):
            return None
        frames, issuer = self._sites.get(record.site, ((), ""))
        is_transfer, partner = record.name <= layout.RECV, known(record.partner)
        dtypes, reduce_ops = self._image.about.dtypes, layout.REDUCE_OPS
        state, flags, waiting = record.state, record.flags, record.waiting
        awaited = started = None
        if state == layout.PENDING and waiting & (layout.AWAITED | layout.NOT_AWAITED):
            awaited = bool(waiting & layout.AWAITED)
        if state == layout.PENDING and (stage := self._stage_on_gpu(record.serial)):
            started, state = stage > layout.QUEUED, layout.DONE if stage == layout.PASSED else state
            if flags & layout.IN_REPLAY and stage == layout.REACHED:
                started = None  # It has begun the graph, whose own kernels may come first.
        operation = Operation(
            group=self.groups[record.group][0].name,
            name=layout.NAMES[record.name],
            seq=known(record.seq),
            state=cast(Any, layout.STATES[state]),
            started=started,
            elements_in=known(record.size_in),
            elements_out=known(record.size_out),
            uneven=bool(flags & layout.UNEVEN),
            dtype=dtypes[record.dtype - 1] if 0 < record.dtype <= len(dtypes) else None,
            root=None if is_transfer else partner,
            reduce_op=reduce_ops[record.reduce_op] if record.reduce_op < len(reduce_ops) else None,
            peer=partner if is_transfer else None,
            tag=record.tag,
            is_async=bool(waiting & layout.ASYNC),
            awaited=awaited,
            coalesced=bool(flags & layout.COALESCED),
            captured=bool(flags & layout.CAPTURED),
            in_replay=bool(flags & layout.IN_REPLAY),
            issuer=issuer,
            in_backward=bool(flags & layout.IN_BACKWARD),
            frames=frames,
        )
        return msgspec.structs.replace(operation, cite=self._image.cite(_in_words(operation)))

    def _stage_on_gpu(self, serial: int) -> int:
        at = layout.MARKS_AT + 4 * (serial % layout.MAX_MARKS)
        return layout.stage_of(int.from_bytes(self._image.data[at : at + 4], "little"), serial)


def _in_words(operation: Operation) -> str:
    size = operation.elements_out if operation.elements_in is None else operation.elements_in
    details = [
        f"{size:,} x {operation.dtype}" if size is not None and operation.dtype else "",
        operation.reduce_op or "",
        "" if operation.root is None else f"root {operation.root}",
        "" if operation.peer is None else f"peer {operation.peer}",
    ]
    number = "" if operation.seq is None else f" #{operation.seq}"
    listed = ", ".join(filter(None, details))
    call = f"{operation.name}{number}" + (f" ({listed})" if listed else "")
    state: str = "its end cannot be followed" if operation.state == "unknown" else operation.state
    if operation.state == "pending" and operation.started is not None:
        state += ", and the GPU has " + ("reached it" if operation.started else "not reached it")
    return f"issued {call} in group {operation.group}: {state}"
