import numpy as np
import pytest

from foldin.schemas.model_settings import ModelSettings
from foldin.trainer.quality.evaluation import evaluate, set_aside
from foldin.trainer.quality.next_actions import NextActions
from tests.data.events import corpus_of, event
from tests.trainer.fit.shops import DAY, copied

ITEMS = 60


def serial_readers(users=300):
    """Each user views eight episodes in a row, starting anywhere and at any time."""
    random = np.random.default_rng(0)
    starts = zip(random.integers(ITEMS, size=users), random.random(users) * 100, strict=True)
    return corpus_of(
        [
            event("view", str((first + k) % ITEMS), f"u{user}", time=(day + k) * DAY)
            for user, (first, day) in enumerate(starts)
            for k in range(8)
        ]
    )


def grocer(users=150):
    """Item 2k is always bought with item 2k + 1, and each household buys two of its three pairs a week."""
    random = np.random.default_rng(0)
    usual = [random.choice(ITEMS // 2, 3, replace=False) for _ in range(users)]
    return corpus_of(
        [
            event("purchase", str(2 * pair + half), f"u{user}", time=week * 7 * DAY + user, order=str(week))
            for user in range(users)
            for week in range(10)
            for pair in random.choice(usual[user], 2, replace=False)
            for half in range(2)
        ]
    )


def cases_of(corpus):
    holdout = set_aside(corpus, 100, 0)
    return holdout, dict(NextActions(corpus, holdout, 100, np.random.default_rng(0)).cases())


def test_the_next_item_is_asked_for_with_all_that_came_before_it_and_nothing_after():
    corpus = serial_readers()

    holdout, cases = cases_of(corpus)

    assert list(cases) == ["next item"]
    case = cases["next item"]
    assert len(case.questions) > 30
    for (item,), user, _ in case.questions:
        whole, known = corpus.sequences.of(user), case.corpus.sequences.of(user)
        assert whole.items[: len(known.items) + 1].tolist() == [*known.items, item]
        assert item not in holdout.corpus.sequences.of(user).items


def test_baskets_are_whole_orders_that_training_has_not_seen():
    corpus = grocer()

    holdout, cases = cases_of(corpus)

    assert list(cases) == ["next basket", "bought together"]
    for relevant, user, _ in cases["next basket"].questions:
        events = corpus.sequences.of(user)
        first_hidden = events.times[events.times > holdout.corpus.newest].min()
        assert set(relevant) == {
            item for item in events.items[events.times == first_hidden] if not holdout.new[item]
        }
    for relevant, _, cart in cases["bought together"].questions:
        assert 1 <= len(cart) < len({*cart, *relevant}) == len(cart) + len(relevant) <= 4


@pytest.mark.parametrize(
    ("shop", "rules"),
    [
        (serial_readers, {"next item": "what came next"}),
        (grocer, {"next basket": "own purchases", "bought together": "same orders"}),
    ],
)
def test_the_model_and_the_rule_both_find_what_was_planted(shop, rules):
    def shipped(function, shared, tasks):
        return (function(copied(shared), task) for task in tasks)

    report = evaluate(shop(), ModelSettings(dim=16), questions=100, mapper=shipped)

    for case, rule in rules.items():
        assert list(report["results"][case]) == ["model", rule]
        for ranker, metrics in report["results"][case].items():
            low, high = report["intervals"][case][ranker]["ndcg"]
            assert 0.3 < low < metrics["ndcg"] <= high  # chance gives 0.1
        model, baseline = (metrics["ndcg"] for metrics in report["results"][case].values())
        assert report["gains"][case]["estimate"] == pytest.approx(model - baseline)
