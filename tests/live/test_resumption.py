"""The time for which a job was suspended is on no rank's clock, whenever we next look."""

import signal
import subprocess
from types import SimpleNamespace

import psutil
import pytest
from live.harness import eventually

from firstfault.live.sample.discovery import Found
from firstfault.live.sample.local_ranks import LocalRanks
from firstfault.live.sample.roster import Roster
from firstfault.live.sample.sampler import _FoundRank


def send(process, number, status):
    process.send_signal(number)
    eventually(lambda: psutil.Process(process.pid).status() == status, status)


@pytest.fixture
def suspended(monkeypatch):
    """Two ranks that a poll has seen stopped for a minute."""
    processes = [subprocess.Popen(["sleep", "600"]) for _ in range(2)]
    clock = SimpleNamespace(now=lambda: 0.0)
    roster = Roster(None, 0, "node", clock)
    roster.ranks = [
        _FoundRank(Found(p.pid, n, n, 2), "node", clock) for n, p in enumerate(processes)
    ]
    monkeypatch.setattr(roster, "refresh", bool)
    ranks = LocalRanks(roster, clock, stall_after_s=3)
    for process in processes:
        send(process, signal.SIGSTOP, "stopped")
    clock.now = lambda: 60.0
    ranks.poll(urgent=False)
    yield ranks, processes
    for process in processes:
        process.kill()
        process.wait()


def quiet_times(ranks):
    return [state.quiet_s for state in ranks.evidence("node.json", with_stacks=False).states]


def test_a_survey_that_meets_a_job_half_resumed_sees_no_stall(suspended):
    ranks, processes = suspended
    assert quiet_times(ranks) == [60, 60]
    send(processes[1], signal.SIGCONT, "sleeping")
    assert quiet_times(ranks) == [0, 0]


def test_a_rank_that_moves_before_the_next_poll_still_resets_all_clocks(suspended):
    ranks, processes = suspended
    send(processes[1], signal.SIGCONT, "sleeping")
    ranks.roster.ranks[1].note_movement()
    ranks.poll(urgent=False)
    assert quiet_times(ranks) == [0, 0]


def test_the_death_of_a_stopped_rank_is_no_resumption(suspended):
    ranks, processes = suspended
    processes[1].kill()
    processes[1].wait()
    ranks.poll(urgent=False)
    assert quiet_times(ranks) == [60]
