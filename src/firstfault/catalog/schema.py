"""The shapes of the catalog's data files."""

from typing import Literal

import msgspec

CauseId = Literal[
    "python-exception",
    "cuda-oom",
    "host-oom",
    "killed",
    "scheduler-kill",
    "cuda-illegal-access",
    "device-assert",
    "native-crash",
    "invalid-tensor",
    "shutdown-race",
    "gpu-hardware",
    "network",
    "resource-exhausted",
    "rendezvous",
    "device-mapping",
    "environment",
    "ddp-misuse",
    "dataloader-worker",
    "collective-mismatch",
    "rank-absent",
    "deadlock",
    "collective-stall",
    "no-progress",
    "peer-lost",
    "stray-context",
    "async-race",
    "non-finite",
    "replica-divergence",
    "straggler",
    "imbalance",
    "slow-transfers",
    "none",
    "unknown",
]
"""The ids in causes.toml. A misspelt one fails mypy, or the loading of the catalog."""
Restart = Literal["retry", "avoid-hosts", "fix-first"]
Role = Literal["noise", "finished", "cause", "timeout", "peer-lost", "symptom", "aftermath"]
"""What a message says about the process that printed it. Where several match, the first wins.

noise      harmless, however alarming it looks
finished   the job's work is done
cause      this process failed, and the message says why
timeout    it gave up waiting for its peers
peer-lost  a peer, or the store, went away under it
symptom    it failed, but a more specific message would explain how (a bare ncclSystemError)
aftermath  clean-up after some failure; it explains nothing
"""


class CatalogEntry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    id: str


class Cause(CatalogEntry, frozen=True):
    id: CauseId
    title: str
    meaning: str
    next_steps: tuple[str, ...]
    """Used where neither the message nor the evidence gives better ones."""
    watched_steps: tuple[str, ...] = ()
    """In place of `next_steps` for a job that firstfault was already watching."""
    restart: Restart | None = None
    explains: frozenset[CauseId] = frozenset()
    """The errors that it brings about, in whatever order the two were printed."""
    explains_later: frozenset[CauseId] = frozenset()
    """Those that it brings about only where it is shown to have come first."""
    explains_in_collective: frozenset[CauseId] = frozenset()
    """Those that it brings about only where they are raised inside a collective."""
    silent: bool = False
    """It can spoil a job that neither stops nor waits."""


class Message(CatalogEntry, frozen=True):
    """A message that some library really prints.

    Named groups of `pattern` fill `{placeholders}` in the texts, and a `[part with {one}]` is
    dropped when the message lacks it. `{was|were}` agrees with the ranks, and `{call}` is the
    collective that the stack shows.

    These groups also steer the reasoning: `rank`, `pid`, `host` and `device` say whom the message
    is about, `peer` is the global rank that was waited for or lost, and `peer_host` its address.
    `group_rank` and `group_peers` are the printer and such
    ranks by their number in some group, perhaps `group_name`; they count as global only where
    nothing contradicts it.
    """

    needles: tuple[str, ...]
    """Exact, case-sensitive text, one of which the line must hold. The scanner looks for these."""
    role: Role
    example: str
    pattern: str = ""
    """A regular expression that must match as well."""
    cause: CauseId | None = None
    """For a timeout or a lost peer: the verdict when nothing shows more."""
    summary: str = ""
    """A clause that follows "rank 3" or "a rank": "ran out of GPU memory asking for {size}"."""
    about: Literal["rank", "job", "node"] = "rank"
    """For `job` and `node` the summary is a whole clause, and whoever printed it is not blamed."""
    sure: bool = True
    """False where the message has other plausible causes."""
    fatal: bool = True
    """False where a job can print it and carry on: it then counts only in a job that failed."""
    reported_late: bool = False
    """The call that raised it is only the first to notice an earlier fault on the GPU."""
    misleads: str = ""
    """Why a reader would wrongly blame, or misread, this message. Shown under "Not the cause"."""
    next_steps: tuple[str, ...] = ()
    restart: Restart | None = None


class Bug(CatalogEntry, frozen=True):
    """A confirmed bug or pattern. It applies when any message, or all of the frames, are seen."""

    note: str
    """A sentence or two for the next steps, complete without the version."""
    link: str
    causes: tuple[CauseId, ...] = ()
    """The verdicts that it can explain; any when empty."""
    messages: tuple[str, ...] = ()
    frames: tuple[str, ...] = ()
    """Parts of function or file names, all of which one stack must hold."""
    package: str = ""
    """A `Version.name`. A bug is left out when the input shows an unaffected version."""
    since: str = ""
    fixed_in: str = ""
    last_seen_in: str = ""
    """In place of `fixed_in`, for a bug known only from reports. Its note comes last."""
    needs_version: bool = False
    """Too common a picture to mention unless the input shows an affected version."""


class Remedy(CatalogEntry, frozen=True):
    """Advice for an error. It changes no verdict, and is loaded only once there is a crash.

    The first that fits counts. Only one with `within` takes the place of a message's own advice.
    """

    steps: tuple[str, ...]
    needles: tuple[str, ...] = ()
    """Exact text, one of which the error or one that it wraps must hold."""
    within: str = ""
    """A regular expression that some frame's `file:function` must match as well."""
    cause: CauseId = "python-exception"


class Subject(CatalogEntry, frozen=True):
    """What a line announces, where that may be why its rank then stayed away."""

    pattern: str
    about: str
    """Follows "its last output is about"."""
    advice: str
    """Follows "If it stopped there:"."""
    example: str
    if_killed: str = ""
    """Likewise, for a rank that then got SIGKILL."""


class Phrase(CatalogEntry, frozen=True):
    """General words in some advice, which a setup can put more exactly."""

    pattern: str


class Setup(CatalogEntry, frozen=True):
    """A framework, scheduler or accelerator. Of each kind, the first that is seen counts."""

    kind: Literal["framework", "scheduler", "accelerator"]
    signs: tuple[str, ...]
    """Exact text in a log, or in the path of a frame."""
    says: dict[str, str]
    """What replaces each phrase."""
