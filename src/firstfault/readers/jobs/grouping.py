"""Joins parts into jobs, by the surest sign first. Each is compared with a few others at most."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import get_args

from firstfault.evidence import YEAR_S
from firstfault.readers.jobs.group import Group, Trait
from firstfault.readers.jobs.labels import words_of
from firstfault.readers.jobs.ordering import newest_first
from firstfault.readers.jobs.spans import START_UP_S

Folder = tuple[str, ...]

_NEIGHBOURS = 16
_PROOFS: frozenset[Trait] = frozenset({"id", "index", "run", "launch", "process"})
"""These settle it. The other traits can be misread, so they leave doubt where names agree."""
_ALL_BUT_TIME = frozenset(get_args(Trait)) - {"time", "run"}
_LATEST_DUMP_S = 3600
_MAY_BE_AN_ID = re.compile(r"\b[1-9]\d\d+$")


def jobs_among(parts: Sequence[Group]) -> list[Group]:
    by_name = _join_streams, _join_namesakes, _join_tasks, _join_siblings
    for step in (*by_name, _join_linked, _place_the_rest):
        step([part for part in parts if not part.joined])
    return newest_first(part for part in parts if not part.joined)


def as_one_job(parts: Sequence[Group]) -> list[Group]:
    """On the user's word. The earlier runs in a file are then attempts."""
    latest = [part for part in parts if not part.age]
    for part in parts:
        if part.age:
            latest[0].earlier += [*part.earlier, *part.files]
            part.joined = latest[0]
        elif part is not latest[0]:
            latest[0].absorb(part)
    return latest[:1]


def _join_streams(groups: Sequence[Group]) -> None:
    """job.out and job.err."""
    logs = (group for group in groups if not group.files[0].node)
    for some in _by(logs, lambda group: (group.label.writer, group.age)):
        if len({words_of(group.files[0].name.rpartition("/")[2]) for group in some}) > 1:
            _join_unless_contradicted(some, but=_ALL_BUT_TIME)


def _join_namesakes(groups: Sequence[Group]) -> None:
    """Files whose names differ only in a rank, a node, a word such as `console`, or by seconds."""
    for some in _by(groups, lambda group: (group.label.folder, group.label.stem, group.age)):
        for launch in filter(None, _by_launch(some)):
            named_by_id = launch[0].label.job.sure and launch[0].label.stem
            _join_unless_contradicted(launch, but=("world", "time", "error") if named_by_id else ())


def _by_launch(groups: Sequence[Group]) -> Iterator[list[Group]]:
    """Each process may put its own start time into its file's name."""
    yield newest_first(group for group in groups if not group.label.undated)
    starts = {g: g.label.stamp for g in groups if g.label.undated and g.label.stamp}
    times = {group: (at.year or 0) * YEAR_S + at.seconds for group, at in starts.items()}
    launch: list[Group] = []
    for group in sorted(times, key=times.__getitem__):
        if launch and times[group] - times[launch[-1]] > START_UP_S:
            yield launch
            launch = []
        launch.append(group)
    yield launch


def _join_unless_contradicted(
    groups: Iterable[Group], but: Iterable[Trait] = (), linked: bool = False
) -> None:
    kept: list[Group] = []
    for group in groups:
        clashes = {other: other.contradiction(group, tuple(but)) for other in kept[-_NEIGHBOURS:]}
        fitting = [other for other, clash in clashes.items() if not clash]
        if not fitting:
            for other, clash in clashes.items():
                if _PROOFS.isdisjoint(clash) and not linked:
                    other.doubt(group)
            kept.append(group)
            continue
        home = fitting[-1] if group.label.undated else fitting[0]
        if (len(fitting) > 1 and not group.label.undated) or (
            not linked and _are_strangers(home, group)
        ):
            group.doubts[group.files[0].name] = None
        home.absorb(group)


def _are_strangers(one: Group, other: Group) -> bool:
    """Such as train.log and nohup.out, with nothing in them to show that they are one job's."""
    return (
        one.label.writer != other.label.writer
        and all(
            g.speaks and not g.label.per_process and not g.label.job.number for g in (one, other)
        )
        and not one.agrees(other)
    )


def _join_tasks(groups: Sequence[Group]) -> None:
    """llama-4242-0.out beside llama-4242.out: an array leaves no file without an index."""

    def family(group: Group) -> Hashable:
        return group.label.job.number, group.age, group.label.shape.rpartition(".")[2]

    for some in _by((group for group in groups if group.label.job.sure), family):
        some.sort(key=lambda group: bool(group.label.job.suffix))
        if not some[0].label.job.suffix and some[1].label.job.suffix:
            _join_unless_contradicted(some, but=("index",), linked=True)


def _join_siblings(groups: Sequence[Group]) -> None:
    """Files or folders side by side, whose names may be those of jobs as well as of nodes."""

    def family(group: Group) -> Hashable:
        label = group.label
        if label.job.suffix:
            return label.job.number
        place = label.folder if label.stem or label.undated else label.folder[:-1]
        return place, bool(label.stem or label.undated or not label.folder), group.age

    candidates = (g for g in groups if g.speaks and (g.label.job.suffix or not g.label.job.sure))
    for some in _by(candidates, family):
        some = newest_first(some)
        if _are_one_job(some):
            is_plain = some[0].label.job.suffix or all(g.names_its_writer for g in some)
            for group in some[1:]:
                if not (is_plain or (group.ranks and some[0].ranks and some[0].meets(group))):
                    group.doubts[group.files[0].name] = None
                some[0].absorb(group)
            continue
        kept: list[Group] = []
        for group in some:
            nodes = [other for other in kept[-_NEIGHBOURS:] if _complete_each_other(other, group)]
            if nodes:
                is_named = group.names_its_writer or group.label.per_process
                if len(nodes) > 1 or not (is_named and group.meets(nodes[0])):
                    group.doubts[group.files[0].name] = None
                nodes[-1].absorb(group)
            else:
                kept.append(group)
        for one, other in pairwise(kept):
            if _may_be_peers(one, other):
                one.doubt(other)


def _are_one_job(family: Sequence[Group]) -> bool:
    """Whether nothing tells any two of them apart, and they look like the shares of a whole."""
    leaders = [g for g in family if not g.ranks or 0 in g.ranks or _may_be_named_by_id(g)]
    victims = sum(group.is_victim for group in family)
    if len(leaders) > 1 and 2 * victims < len(family):
        return False
    whole = Group(family[0].label, [], 0)
    for group in family:
        if not whole.ranks.isdisjoint(group.ranks) or whole.contradiction(
            group, ("index", "launch")
        ):
            return False
        whole.absorb(group)
        group.joined = None
    return True


def _may_be_named_by_id(group: Group) -> bool:
    """On a small cluster an id is as short as the number of a rank or a host."""
    label = group.label
    is_a_share = group.names_its_writer or label.job.suffix
    return not is_a_share and bool(label.job.number or _MAY_BE_AN_ID.search(label.stem))


def _complete_each_other(one: Group, other: Group) -> bool:
    """Different ranks, at work over the same time."""
    has_a_leader = 0 in one.ranks | other.ranks and not _may_be_named_by_id(one)
    return (
        bool(one.ranks and other.ranks)
        and one.ranks.isdisjoint(other.ranks)
        and (one.meets(other) or _were_written_together(one, other))
        and one.label.shape == other.label.shape
        and (has_a_leader or one.is_victim or other.is_victim)
        and not one.contradiction(other, ("index", "launch"))
    )


def _were_written_together(one: Group, other: Group) -> bool:
    """For the logs of single nodes that show no time, such as those in torchrun's --log-dir."""
    return (
        not (one.span and other.span)
        and (one.label.per_process or (one.names_its_writer and other.names_its_writer))
        and abs(one.modified - other.modified) <= START_UP_S
    )


def _may_be_peers(one: Group, other: Group) -> bool:
    """A folder, an id or a time of day each is reason enough, unless one misses its peers."""
    label = one.label
    is_named_apart = not label.stem or label.job.number or label.undated
    return (
        (one.is_victim or other.is_victim or not is_named_apart)
        and one.ranks.isdisjoint(other.ranks)
        and not one.contradiction(other, ("index", "launch"))
    )


def _join_linked(groups: Sequence[Group]) -> None:
    """Files that show the same job id, wandb run, process or timed line, whatever their names."""
    linked: dict[tuple[str, Hashable], list[Group]] = defaultdict(list)
    for group in newest_first(groups):
        for link in group.links:
            linked[link].append(group)
    shared = [link for link, some in linked.items() if len(some) > 1]
    tried = set()
    # An id comes last, since it may be that of a whole array, or of a script with several jobs.
    for link in sorted(shared, key=lambda link: (link[0] == "id", str(link))):
        some = tuple(dict.fromkeys(group.whole for group in linked[link]))
        if len(some) > 1 and (link[0], some) not in tried:
            tried.add((link[0], some))
            # Pids come round again, and a bare number need not be an id.
            is_id = link[0] != "process" and any(group.ids for group in some)
            is_sure = is_id or link[0] in ("wandb", "line")
            _join_unless_contradicted(some, ("world", "time") if is_sure else (), linked=True)


def _place_the_rest(groups: Sequence[Group]) -> None:
    """Files whose names tell no job go to the job that they lie beside."""
    jobs = newest_first(group for group in groups if group.speaks or group.ids)
    _place_logs([g for g in jobs if not (g.label.stem or g.label.undated or g.ids)], jobs)
    below = _by_folder_above(job for job in jobs if not job.joined)
    counted = {group.label.folder for group in groups if set(group.label.stem) == {"0"}}
    homeless, quiet, folders = [], [], defaultdict(list)
    for group in newest_first(g for g in groups if not (g.joined or g.speaks or g.ids)):
        near = _nearest(below, group, least=1)
        if _is_a_job_of_its_own(group, near, group.label.folder in counted):
            quiet.append(group)
        elif _has_a_folder_like_theirs(group, near):
            folders[group.label.folder].append(group)
        elif not _place_beside(group, near):
            homeless.append(group)
    only_job = quiet if len(quiet) == 1 and not jobs else []
    for some in ([*only_job, *homeless], *folders.values()):
        _join_unless_contradicted(some, linked=True)


def _nearest(below: Mapping[Folder, list[Group]], group: Group, least: int) -> list[Group]:
    """The jobs below the innermost of its folders that holds so many."""
    folder = group.label.folder
    outwards = (below.get(folder[:depth], []) for depth in range(len(folder), -1, -1))
    return next((jobs for jobs in outwards if len(jobs) >= least), [])


def _place_logs(logs: Sequence[Group], jobs: Sequence[Group]) -> None:
    """A log joins a job only where the two are alone in a folder and those below it."""
    below = _by_folder_above(jobs)
    for log in logs:
        folder = log.label.folder
        near = _nearest(below, log, least=2)
        others = [g.whole for g in near[:_NEIGHBOURS] if g.whole is not log.whole]
        for other in others:
            depth = min(len(folder), len(other.label.folder))
            if (
                log.joined
                or folder[:depth] != other.label.folder[:depth]
                or other.contradiction(log)
            ):
                continue
            if len(near) > 2:
                other.doubt(log)
                continue
            is_its_own = log.label.per_process or other.label.per_process or other.ids
            if not (other.agrees(log) or (is_its_own and folder == other.label.folder)):
                log.doubts[log.files[0].name] = None
            other.absorb(log)


def _place_beside(group: Group, near: Sequence[Group]) -> bool:
    """A dump, a report or a quiet log joins the nearest job that may have left it."""
    clashes = {job: job.contradiction(group) for job in near[:_NEIGHBOURS]}
    fitting = [job for job, clash in clashes.items() if not clash]
    if not fitting:
        for job, clash in clashes.items():
            if (
                _PROOFS.isdisjoint(clash)
                and job.label.folder == group.label.folder
                and group.has_facts
            ):
                job.doubt(group)
        return False
    home = next((j for j in fitting if j.modified <= group.modified + _LATEST_DUMP_S), fitting[0])
    if len(near) > 1 and group.has_facts:
        group.doubts[group.files[0].name] = None
    home.absorb(group)
    return True


def _is_a_job_of_its_own(group: Group, near: Sequence[Group], counts_from_0: bool) -> bool:
    """A log that shows little is more likely one more job than a part of any, unless beside one."""
    label, evidence = group.label, group.files[0].evidence
    namesakes = sum(job.label.shape == label.shape for job in near[:_NEIGHBOURS])
    if namesakes > 1 and label.is_a_log and not (label.per_process or label.is_report):
        return True
    is_a_log = label.is_a_log and not (evidence.stacks or evidence.timelines)
    if not is_a_log or label.is_report or (group.has_facts and len(near) < 2):
        return False
    is_named = bool(label.stem or label.undated)
    if not near:
        is_a_number = label.stem.isdecimal() and "job" not in label.shape
        may_be_a_rank = is_a_number and counts_from_0 and not _may_be_named_by_id(group)
        return bool(label.folder) or (is_named and not may_be_a_rank)
    # A scheduler gives each job its own .out, while one job may write many a .log.
    is_a_stream = is_named and label.shape.endswith((".out", ".err"))
    if len(near) == 1:
        return is_a_stream and label.shape != near[0].label.shape and not near[0].names_its_writer
    has_a_folder = label.folder != near[0].label.folder[: len(label.folder)]
    is_among_them = any(job.label.folder == label.folder for job in near[:_NEIGHBOURS])
    return has_a_folder or is_a_stream or (is_named and is_among_them)


def _has_a_folder_like_theirs(group: Group, near: Sequence[Group]) -> bool:
    """Where every job has a folder to itself, stacks or dumps in one more are one more job."""
    folder = group.label.folder
    return len(near) > 2 and not any(
        job.label.folder[: len(folder)] == folder[: len(job.label.folder)]
        for job in near[:_NEIGHBOURS]
    )


def _by_folder_above(groups: Iterable[Group]) -> dict[Folder, list[Group]]:
    below: dict[Folder, list[Group]] = defaultdict(list)
    for group in groups:
        for depth in range(len(group.label.folder) + 1):
            below[group.label.folder[:depth]].append(group)
    return below


def _by(groups: Iterable[Group], key: Callable[[Group], Hashable]) -> list[list[Group]]:
    """Those that share a key, where there are several."""
    alike: dict[Hashable, list[Group]] = defaultdict(list)
    for group in groups:
        alike[key(group)].append(group)
    return [some for some in alike.values() if len(some) > 1]
