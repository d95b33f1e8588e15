import math
from types import SimpleNamespace

from foldin.store.log import Totals
from foldin.trainer.daemon.pacing import Pacing


def steps(rate, seconds, then_quiet=0, ticks_per_commit=1):
    """The times at which a trainer learns, while interactions arrive at `rate` a second."""
    pacing, learned_at, found = Pacing(), 0, []
    for tick in range(10 * (seconds + then_quiet)):
        now, committed_at = tick / 10, math.ceil(tick / ticks_per_commit) * ticks_per_commit / 10
        totals = Totals(arrived=int(rate * min(committed_at, seconds)))
        status = SimpleNamespace(totals=totals, generation_due=False, lag_seconds=now - learned_at)
        pacing.observe(status, now)
        if pacing.may_step(status):
            found.append(learned_at := now)
    return found


def test_steady_writes_are_learned_each_second():
    assert steps(1_000, 5) == [0, 1, 2, 3, 4]


def test_a_flood_is_learned_every_half_minute_and_as_soon_as_it_ends():
    assert steps(50_000, 70, then_quiet=1)[:4] == [0, 30, 60, 70.5]


def test_the_gaps_between_a_streams_commits_are_not_taken_for_pauses():
    assert steps(1_000, 5, ticks_per_commit=2) == [0, 1, 2, 3, 4]
