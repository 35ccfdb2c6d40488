"""Telling the user a ruling: in the run folder and on standard error, each piece of news once.

Every verdict passes through `_save`, which masks it.
"""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from firstfault import reports
from firstfault.evidence import name_ranks
from firstfault.live import notify, stderr
from firstfault.live.exchange.exchange import Exchange
from firstfault.live.exchange.ownership import DIAGNOSIS, REPORT
from firstfault.live.policy import Ruling, Told
from firstfault.narrative import conclude
from firstfault.narrative.answer import Conclusion
from firstfault.readers.run_folder import restarts
from firstfault.reports.safety import make_safe


class Announcer:
    """`told` is what the user was last told, by any node. A result takes its place."""

    def __init__(self, exchange: Exchange, command: str = "") -> None:
        self._exchange = exchange
        self._notify = notify.Notifier(command, exchange)
        self._mentioned: set[object] = set()
        self._has_saved = False

    def fault(self, ruling: Ruling, told: Told | None) -> Told | None:
        """A suspicion gets one line, and a recurring one such as a checkpoint only once."""
        news = Told(ruling.gist, ruling.hang)
        if news == told:
            return told
        ruling, saved_in = self._save(ruling)
        verdict = ruling.conclusion.answer.verdict
        is_grave = news.is_hung or ruling.evidence.silent_nodes
        subject = verdict.cause, verdict.ranks, verdict.location and verdict.location.function
        if not is_grave and subject in self._mentioned:
            return told
        self._mentioned.add(subject)
        if is_grave or not ruling.hang:
            self._notify.verdict(ruling, saved_in)
            stderr.report(ruling.conclusion, saved_in)
        else:
            stderr.notice(_describe_suspicion(ruling, saved_in))
        return news

    def slowness(self, ruling: Ruling) -> None:
        ruling, saved_in = self._save(ruling)
        self._notify.send("finding", ruling, saved_in)
        stderr.report(ruling.conclusion, saved_in)

    def quietly(self, ruling: Ruling) -> None:
        self._save(ruling)

    def withdrawal(self, ruling: Ruling, told: Told | None) -> None:
        if told or self._has_saved:
            self._notify.withdrawal(*self._save(ruling))
            self._has_saved = False
        if told:
            what = "suspicion" if told.hang == "suspected" else "verdict"
            stderr.notice(f"the job has moved on, so that {what} is withdrawn")

    def ended_hang(self, ruling: Ruling, told: Told | None, end_job: Callable[[], None]) -> None:
        """The verdict is saved before the job is ended, and printed after."""
        ruling, saved_in = self._save(ruling)
        end_job()
        self._notify.verdict(ruling, saved_in)
        if _was_reported(ruling, told):
            stderr.notice(f"{ruling.conclusion.latest.summary}. {stderr.ENDED}")
        else:
            stderr.report(ruling.conclusion, saved_in, ended=True)
        notify.wait()

    def outcome(self, ruling: Ruling, told: Told | None, failed: bool) -> Told:
        ruling, saved_in = self._save(ruling)
        news = Told(ruling.gist, is_final=True)
        ranks = {who.rank for who in ruling.evidence.identities if who.rank is not None}
        if news == told:
            return news
        self._notify.outcome(ruling, saved_in, failed)
        was_sent = ruling.is_fault or failed or ruling.evidence.slow_stretches
        if _is_slow(ruling) and not (was_sent or (told and told.is_final)):
            self._notify.send("finding", ruling, saved_in)
        if not failed and _was_reported(ruling, told):
            stderr.notice(f"as reported above, {ruling.conclusion.answer.verdict.summary}")
        elif not ranks:
            stderr.notice("saw no torch.distributed rank on this machine")
        elif ruling.is_fault or failed or _is_slow(ruling):
            stderr.report(ruling.conclusion, saved_in)
        elif saved_in and not ruling.unseen:
            caveats = ruling.conclusion.answer.verdict.details
            stderr.notice("; ".join((f"no fault in {name_ranks(ranks)}", *caveats)))
        notify.wait()  # Once a node exits, the scheduler may end the command with the job.
        return news

    def _save(self, ruling: Ruling) -> tuple[Ruling, Path | None]:
        """The ruling as it may be shown, and the folder that will always lead to it."""
        self._has_saved = True
        conclusion = make_safe(self._with_history(ruling))
        files = {DIAGNOSIS: reports.as_json(conclusion).encode()}
        is_grave = ruling.is_fault and ruling.hang != "suspected"
        if is_grave or ruling.evidence.silent_nodes or _is_slow(ruling):
            files[REPORT] = reports.as_html(conclusion).encode()
        taken, attempt = self._exchange.save(files), self._exchange.attempt
        folder = attempt.folder if attempt and taken is not None else None
        if folder and conclusion.answer.attempts > 1:
            folder = folder.parent  # One attempt's folder would not show the others.
        if taken:
            kept = " and ".join(map(str, taken))
            stderr.warn_once(
                kept, f"kept {kept}, which is not this run's; the diagnosis is in {folder}"
            )
        return ruling._replace(conclusion=conclusion), folder

    def _with_history(self, ruling: Ruling) -> Conclusion:
        """Only in what the user is told: whether to end a job rests on this attempt alone."""
        if not any(map(restarts.was_restarted, ruling.nodes)):
            return ruling.conclusion
        earlier = restarts.attempts_before(ruling.nodes, self._exchange.older_facts())
        return conclude(replace(ruling.evidence, earlier=earlier))


def _is_slow(ruling: Ruling) -> bool:
    return any(finding.lost is not None for finding in ruling.conclusion.answer.findings)


def _was_reported(ruling: Ruling, told: Told | None) -> bool:
    return bool(told and told.gist == ruling.gist and told.hang != "suspected")


def _describe_suspicion(ruling: Ruling, saved_in: Path | None) -> str:
    verdict = ruling.conclusion.answer.verdict
    what = verdict.summary
    if where := verdict.location:
        what += f" ({Path(where.file).name}:{where.line}, in {where.function})"
    if ruling.unseen:
        return (
            f"{what}; {ruling.unseen:,} of the ranks do not report to this folder, "
            "so run `firstfault explain` on the logs of all nodes"
        )
    return f"{what}; this may be harmless, and the job is left alone{stderr.pointer(saved_in)}"
