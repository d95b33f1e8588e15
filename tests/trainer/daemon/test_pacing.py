from types import SimpleNamespace

from foldin.store.log import Totals
from foldin.trainer.daemon.pacing import Pacing


def steps(rate, seconds, then_quiet=0):
    """The times at which a trainer learns, while interactions arrive at `rate` a second."""
    pacing, learned_at, found = Pacing(), 0, []
    for tick in range(10 * (seconds + then_quiet)):
        now, totals = tick / 10, Totals(arrived=int(rate * min(tick / 10, seconds)))
        status = SimpleNamespace(totals=totals, generation_due=False, lag_seconds=now - learned_at)
        pacing.observe(status, now)
        if pacing.may_step(status):
            found.append(learned_at := now)
    return found


def test_steady_writes_are_learned_each_second():
    assert steps(1_000, 5) == [0, 1, 2, 3, 4]


def test_a_flood_is_learned_every_half_minute_and_as_soon_as_it_ends():
    assert steps(50_000, 70, then_quiet=1)[:4] == [0, 30, 60, 70.5]
