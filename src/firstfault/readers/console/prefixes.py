"""Who wrote a line and when, from the prefixes that launchers and libraries stack before it.

A logger's own header (level, time, source) is read, but stays in the text.
"""

import re
from functools import lru_cache

from msgspec.structs import replace

from firstfault.evidence import NOBODY, Who, short_host
from firstfault.readers.console.clocks import read_kernel_time, read_time
from firstfault.readers.console.headers import read_header

Piece = tuple[str, Who, float | None]

_ADDRESS = r"\d{1,3}(?:\.\d{1,3}){3}"
_HOST = r"[A-Za-z0-9][\w.-]{0,100}"
_DATE = r"\[?\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:[.,]\d{1,9})?Z?\]?"
_MPI_TAG = r"\[(?:\d{1,9},)?(?:mpirank:)?\d{1,7}(?:,[\w.-]{1,64})?\]<std(?:out|err)>:"
_RAY_TAG = r"\((?:[\w.:<>\[\]-]{1,80},? )?(?:rank=\d{1,7},? )?pid=\d{1,9}(?:, ip=[\w.:]{1,45})?\)"
_NCCL_PROCESS = r"[\w.-]{1,100}:\d{1,9}:\d{1,9} "
_NCCL_DEVICE = r"\[-?\d{1,3}\] (?:\S{1,300}:\d+ (?:\(\S{1,200}\) )?)?(?=NCCL (?:WARN|INFO))"

# A word and a colon start many lines, so pdsh's host counts only before something unmistakable.
# `writers.settle` then finds the same host on the other lines.
_PDSH = (
    rf"(?:{_ADDRESS}|localhost):(?: |$)|(?![A-Z][A-Za-z]*:|slurmstepd|srun:){_HOST}: "
    r'(?=\[rank\d+\]:|\[\d{4}-\d\d-\d\d [\d:,]+\] \[|Traceback \(most|  File "'
    r"|[\w.-]+:\d+:\d+ \[|\[?[WE]\d{3,4} \d\d:|\[[\w :.]{8,24}\] (?:NVRM|nvidia))"
)
# torchrun's --tee writes its role and the local rank with no space after them, and some jobs
# name the role `rank`. torch's own prefix is followed by a space or by a log header.
_TORCH_RANK = (
    r'\[rank\d{1,7}\]:(?:$|(?=\[?[VIWEF](?:\d{3,4})? |\[\d{4}-)| (?! File "|   [^ ]|\[rank\d+\]:))'
)
_OWN_RANK = (
    r"(?!\[rank\d+\]:)\[(?:rank|RANK|global_rank)[ :=_]{0,2}\d{1,7}(?:/\d+)?\]:? "
    r"|\[Rank \d{1,7}(?:/\d+)?\] (?![^\n]{0,80}?(?:NCCL|[Ww]atchdog|ProcessGroup|collective"
    r"|To avoid data|[Cc]ommunicator|Heartbeat))"
    r"|(?:rank|Rank|RANK) ?\d{1,7}(?:/\d+)?(?::| \|) (?!Completed store)"
)
_KINDS = {
    "rank": _TORCH_RANK,
    "own_rank": rf"(?:{_OWN_RANK})(?=.)",
    "tee": r"\[(?:[A-Za-z_]{1,30}\d{1,4}\]:|\d{1,4}\]:(?=.))",
    "mpi": _MPI_TAG,
    "stream": r"std(?:out|err):(?: |$)",
    "ray": rf"{_RAY_TAG} ?",
    "ray_daemon": r"\((?:raylet|autoscaler|gcs_server)[^()]{0,60}\) ?",
    "nccl": rf"(?:{_DATE} )?(?:{_NCCL_PROCESS})?{_NCCL_DEVICE}",
    "ucx": rf"(?:\[\d{{10}}\.\d+\] )?\[{_HOST} {{0,8}}:\d{{1,9}} {{0,6}}"
    r"(?:(?::\d{1,9}){1,2}\] {1,16}|\] (?=\*\*\*|Signal|Failing|\[ ?\d+\] |\w+\.c:))",
    "date": rf"{_DATE}(?::| \|)? (?=\[rank\d+\]:|\[default\d+\]:|\(\w+ pid=)",
}
_OUTERMOST_KINDS = {
    "srun": r" {0,5}\d{1,6}:(?: |$)",
    "pals": r"(?:nid\d+|x\d+c\d+s\d+b\d+n\d+)[\w.-]{0,100} \d{1,6}: ",
    "pdsh": _PDSH,
}


def _any_of(kinds: dict[str, str]) -> re.Pattern[str]:
    return re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in kinds.items()))


_PREFIX = _any_of(_KINDS | _OUTERMOST_KINDS)
_GLUED = re.compile(
    rf"\[(?:rank|default)\d{{1,7}}\]:|{_MPI_TAG}"
    rf"|(?<![\w.-]){_NCCL_PROCESS}{_NCCL_DEVICE}"
    r"|\[[WEF](?:\d{3,4} [\d:.]{8,18})? \w{1,60}\.[ch]pp:\d+\]"
    r"|(?:WARNING|ERROR):torch\.distributed\.|(?<!\[)[WE]\d{4} [\d:.]{15} +\d+ \S{0,200}?torch/"
    r"|(?:slurmstepd[\w.-]{0,64}|srun): (?:error|Job step)"
)
_SCHEDULER = re.compile(
    r"(?:srun|sbatch|salloc|slurmstepd[\w.-]*|pdsh@[\w.-]+): |=>> PBS: |(?:mpirun|mpiexec|prterun) "
    r"(?:noticed|detected|has exited)|\[[\dT:.-]{19,23}\] error: "
)
_SCHEDULER_STARTS = ("s", "pdsh", "=>>", "mpi", "prte", "[2")
_STARTS_WITHOUT_COLON = ("[", "(", "rank", "Rank", "RANK", "mpi", "prte")
_TEE_INDENT = re.compile(r' File "|   [^ ]')
_NUMBER = re.compile(r"\d+")
_NCCL_FIELDS = re.compile(r"(?:([\w.-]+):(\d+):\d+ )?\[(-?\d+)\] ")
_NCCL_SOURCE = re.compile(r"\] (\S+:\d+) (?:\(\S+\) )?$")
_BARE_FAILURES = ("NCCL WARN Cuda failure", "NCCL WARN HIP failure")
_UCX_FIELDS = re.compile(r"\[([\w.-]+) *:(\d+)")
_RAY_FIELDS = re.compile(r"\b(rank|pid|ip)=([\w.:]+)")
_KERNEL_LINE = re.compile(
    rf"(?:[A-Z][a-z]{{2}} [ \d]\d |[\d-]{{10}}T)\d\d:\S{{5,30}} (?!localhost\b)({_HOST}) kernel: "
)
_VLLM_WORKER = re.compile(r"\(Worker(?:_PP0)?_TP(\d{1,7})(?:_EP\d+)? ")


def split_line(text: str) -> list[Piece]:
    """The line's text, writer and time: several of them where writers collided on one line."""
    who, rest = NOBODY, text
    if text.startswith("[rank"):
        prefix, _, rest = text.partition("]: ")
        who = _torch_rank(prefix) if rest[:1] != " " or not _TEE_INDENT.match(rest) else NOBODY
        if who is NOBODY:
            return _split(text)
    # Most lines hold nothing more, and this is the cheapest way to be sure of that.
    if ":" not in rest and not rest.startswith(_STARTS_WITHOUT_COLON):
        return [(rest, who, None)]
    return _split(text)


@lru_cache(maxsize=1 << 15)
def _torch_rank(prefix: str) -> Who:
    number = prefix.removeprefix("[rank")
    return Who(rank=int(number)) if number.isdecimal() and len(number) <= 7 else NOBODY


def _split(text: str) -> list[Piece]:
    pieces: list[Piece] = []
    may_be_glued = _may_be_glued(text)
    position, outer = 0, NOBODY
    while True:
        start, who, time = _read_prefixes(text, position, outer)
        glued = _GLUED.search(text, start + 1) if may_be_glued else None
        body = text[start : glued.start() if glued else None]
        # Only its source file tells what NCCL was doing when CUDA failed.
        if body.startswith(_BARE_FAILURES) and (
            source := _NCCL_SOURCE.search(text, position, start)
        ):
            body = f"{body.rstrip()} ({source[1]})"
        if glued is None:
            pieces.append(_piece(body, who, time))
            return pieces
        if glued[0].endswith(">:") and text.startswith(glued[0], position):
            # mpirun repeats its tag wherever a read ended, so this is still the same line.
            rest = text[glued.end() :].replace(glued[0], "")
            text, position = text[position : glued.start()] + rest, 0
            continue
        if body.strip():
            pieces.append(_piece(body, who, time))
        position = glued.start()
        outer = NOBODY if glued[0].endswith(">:") else Who(host=who.host, task=who.task)


def _may_be_glued(text: str) -> bool:
    return (
        text.find("]:", 14) > 0
        or text.count("[rank") > text.startswith("[rank")
        or "NCCL " in text
        or "pp:" in text
        or "<std" in text
        or "elastic" in text
        or "srun: " in text
        or "slurmstepd" in text
        or "[default" in text
    )


def _read_prefixes(text: str, position: int, who: Who) -> tuple[int, Who, float | None]:
    time = None
    while found := _PREFIX.match(text, position):
        kind = found.lastgroup or ""
        if kind in _OUTERMOST_KINDS and not _is_outermost(kind, who):
            break
        if kind in ("date", "nccl"):
            time = read_time(found[0]) or time
        who = _with_prefix(who, kind, found[0])
        position = found.end()
    return position, who, time


def _is_outermost(kind: str, who: Who) -> bool:
    return who == NOBODY or (kind == "pdsh" and who == Who(task=who.task))


@lru_cache(maxsize=1 << 15)
def _with_prefix(who: Who, kind: str, prefix: str) -> Who:
    if kind in ("nccl", "ucx", "ray", "ray_daemon"):
        return _with_process(who, kind, prefix)
    if kind == "pdsh":
        return replace(who, host=short_host(prefix.rstrip(": ")))
    if kind == "pals":
        host, task = prefix.rstrip(": ").split()
        return replace(who, host=short_host(host), task=int(task))
    numbers = [int(number) for number in _NUMBER.findall(prefix)]
    if kind == "rank" or (kind == "own_rank" and who.rank is None):
        return replace(who, rank=numbers[0])
    if kind == "tee":
        return replace(who, local_rank=numbers[0])
    if kind in ("srun", "mpi"):
        return replace(who, task=numbers[min(1, len(numbers) - 1)])
    return who


def _with_process(who: Who, kind: str, prefix: str) -> Who:
    if kind == "nccl" and (found := _NCCL_FIELDS.search(prefix)):
        if found[1]:
            who = replace(who, host=who.host or short_host(found[1]), pid=int(found[2]))
        return replace(who, device=int(found[3])) if int(found[3]) >= 0 else who
    if kind == "ucx" and (found := _UCX_FIELDS.search(prefix)):
        return replace(who, host=who.host or short_host(found[1]), pid=int(found[2]))
    fields = dict(_RAY_FIELDS.findall(prefix))
    who = replace(
        who,
        host=fields.get("ip", who.host),
        pid=int(fields["pid"]) if "pid" in fields else None,
        launcher=kind == "ray_daemon" or prefix.startswith("(APIServer"),
    )
    if worker := _VLLM_WORKER.match(prefix):
        return replace(who, rank=int(worker[1]))
    if "rank" in fields:
        # vLLM numbers its workers this way, and SkyPilot its nodes.
        number = int(fields["rank"])
        return replace(who, task=number) if ", rank=" in prefix else replace(who, rank=number)
    return who


def _piece(text: str, who: Who, time: float | None) -> Piece:
    if " kernel: " in text and (syslog := _KERNEL_LINE.match(text)):
        who = replace(who, host=short_host(syslog[1]))
    if " kernel: " in text or "] NVRM: " in text:
        time = read_kernel_time(text) or time
    header = read_header(text)
    if text.startswith(_SCHEDULER_STARTS) and _SCHEDULER.match(text):
        # srun labels slurmstepd's lines with a task that has nothing to do with them.
        return text, Who(host=who.host, launcher=True), read_time(text)
    if header is None:
        return text, who, time
    if who.rank is None:
        if header.launcher:
            who = replace(who, launcher=True)
        elif header.rank is not None:
            who = replace(who, rank=header.rank)
    return text, who, time if header.time is None else header.time
