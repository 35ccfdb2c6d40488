"""What an event means, by the catalog."""

import re
from typing import Literal, NamedTuple

from msgspec.structs import replace

from firstfault import catalog
from firstfault.catalog import CauseId, Match, Role
from firstfault.catalog.frames import PROGRAM_STARTS
from firstfault.diagnosis.case.activity import activity_of, raised_by_user
from firstfault.diagnosis.case.moment import Moment
from firstfault.evidence import DEFAULT_GROUP, NOBODY, Event, Who

Kind = Role | Literal["exception"]
"""A catalog role, or an ordinary exception that the catalog has no entry for."""

VICTIM_KINDS = ("timeout", "peer-lost")
_OWN_RANK = re.compile(r"(?i)[\w.]{1,100}: (?:\[rank[ :=]?(\d{1,7})\]|rank (\d{1,7})(?::|, node ))")
"""A message that opens with a label for its rank. Elsewhere in it, a rank may be a peer's."""
_TORCHS_NAME = re.compile(r"[\da-f]+")


class Remark(NamedTuple):
    event: Event
    """Of a chain of exceptions, the one that explains the rest."""
    outer: Event
    """The event as it was read; of a chain, the last."""
    kind: Kind
    match: Match | None
    who: Who
    process: int = -1

    @property
    def cause(self) -> CauseId | None:
        return self.match.message.cause if self.match else "python-exception"

    @property
    def moment(self) -> Moment:
        return Moment(self.event.cite, self.outer.time, self.who.host)

    @property
    def is_survivable(self) -> bool:
        """A job can print this message and carry on."""
        return self.match is not None and not self.match.message.fatal

    @property
    def is_the_kernels(self) -> bool:
        """A kernel's log covers other jobs too, and may be in another time zone."""
        text = self.outer.text
        return not self.outer.exception and (" kernel: " in text or "NVRM: " in text)

    @property
    def was_caught(self) -> bool:
        """The traceback of an exception that was caught begins where it was caught."""
        frames = [frame for frame in self.outer.frames[:2] if frame.file != "<string>"]
        at_the_top = bool(frames) and (frames[0].native or frames[0].function in PROGRAM_STARTS)
        return self.outer.handled or (bool(self.outer.exception) and not at_the_top)

    def field(self, name: str) -> str | None:
        return self.match.fields.get(name) if self.match else None

    def number(self, name: str) -> int | None:
        text = self.field(name) or ""
        return int(text) if text.isdecimal() and len(text) < 10 else None

    @property
    def peers(self) -> tuple[int, ...]:
        """The ranks that it says it waited for, where its numbers can be taken as global."""
        if (peer := self.number("peer")) is not None:
            return (peer,)
        number = self.number("group_rank")
        # Only one process can be "[Rank 0]" of the whole job.
        alone = self.who.rank in (None, number or 0) and (
            self.outer.count == 1 or number is not None
        )
        whole_job = alone or self.cause == "rendezvous"
        words = (self.field("group_peers") or "").replace(",", " ").split()
        return tuple(
            int(word) for word in words if whole_job and word.isdecimal() and len(word) < 8
        )


def interpret(event: Event) -> Remark:
    chain = [_read(link, event) for link in (*event.chained, event)]
    if chain[-1].kind == "noise":
        return chain[-1]
    chain = [link for link in chain if link.kind != "noise"]
    # A dead worker or a signal breaks some pipe or queue before it is recognised.
    recognised_late = (
        chain[-1].cause in ("dataloader-worker", "killed") and chain[0].kind != "cause"
    )
    if recognised_late and chain[0].kind != "timeout" and not raised_by_user(chain[0].event.frames):
        return next((link for link in chain if link.kind == "cause"), chain[-1])
    if chain[0].kind in ("cause", *VICTIM_KINDS):
        return chain[0]
    specific = next((link for link in chain if link.kind == "cause"), None)
    # Clean-up code that trips over a dead peer does not replace the error that led to it.
    return specific or (chain[-1] if chain[-1].kind == "exception" else chain[0])


def adopt_group_ranks(remarks: list[Remark]) -> list[Remark]:
    """Some lines give a victim's number in its group only: take it as global if nothing objects."""
    numbered = [(remark, remark.number("group_rank")) for remark in remarks]
    if any(number is not None and r.who.rank not in (None, number) for r, number in numbered):
        return remarks
    names = {remark.field("group_name") for remark in remarks} - {None}
    return [
        remark._replace(who=replace(remark.who, rank=number))
        if number is not None
        and remark.kind in VICTIM_KINDS
        and remark.who == NOBODY
        and _may_be_default(remark.field("group_name"), len(names))
        else remark
        for remark, number in numbered
    ]


def _may_be_default(group: str | None, groups: int) -> bool:
    """torch numbers or hashes its other groups. In torchcomms the job chooses all names."""
    return group in (None, DEFAULT_GROUP) or (
        groups == 1 and not _TORCHS_NAME.fullmatch(group or "")
    )


def _read(link: Event, outer: Event) -> Remark:
    match = catalog.recognise(link.text)
    kind: Kind = match.message.role if match else "exception" if link.exception else "aftermath"
    remark = Remark(_quote_telling_line(link, match), outer, kind, match, outer.who)
    stated = _OWN_RANK.match(link.text) if link.exception and not match else None
    named = {
        name: value
        for name, value in (
            ("rank", int(stated[1] or stated[2]) if stated else remark.number("rank")),
            ("pid", remark.number("pid")),
            ("device", remark.number("device")),
            ("host", remark.field("host")),
        )
        if value is not None and getattr(outer.who, name) is None
    }
    who = replace(outer.who, **named) if named else outer.who
    if "rank" in named or "pid" in named:
        who = replace(who, launcher=False)
    elif activity_of(link.frames).means == "supervise":
        who = replace(who, launcher=True)
    return remark._replace(who=who)


def _quote_telling_line(event: Event, match: Match | None) -> Event:
    """In a message of several lines, the one that says why is often the last."""
    needles = match.message.needles if match else ()
    if not needles or any(needle in event.cite.text for needle in needles):
        return event
    for line in event.text.splitlines()[1:]:
        if any(needle in line for needle in needles):
            text = f"{event.cite.text[:40].rstrip()} ... {line.strip()[:300]}"
            return replace(event, cite=replace(event.cite, text=text))
    return event
