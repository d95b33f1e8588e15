import numpy as np

from foldin.trainer.fit.validation.holdout import hold_out
from tests.trainer.fit.shops import DAY, corpus_of


def test_a_daily_purchase_stays_in_the_history_and_is_not_asked_for_as_new():
    records = [
        {"user_id": f"u{user}", "item_id": item, "timestamp": day * DAY}
        for user in range(50)
        for day in range(20)
        for item in ("milk", f"treat{day}")
    ]
    corpus = corpus_of([], records)

    holdout = hold_out(corpus, True, 0.2, 0, 0, np.random.default_rng(0))

    assert holdout.corpus.histories.item_counts[corpus.item_row("milk")] == 50
    assert set(corpus.item_ids.take(holdout.known.relevant.indices)) == {
        f"treat{day}" for day in range(16, 20)
    }


def test_a_burst_from_one_user_does_not_take_up_the_late_share():
    records = [
        {"user_id": f"u{user}", "item_id": f"treat{day}", "timestamp": day * DAY}
        for user in range(500)
        for day in range(20)
    ]
    records += [{"user_id": "crawler", "item_id": "milk", "timestamp": 21 * DAY + k} for k in range(20_000)]

    holdout = hold_out(corpus_of([], records), True, 0.2, 0, 0, np.random.default_rng(0))

    assert len(holdout.known) == 500
