import numpy as np

from foldin.arrays import packing
from foldin.data.corpus import Corpus
from foldin.data.seen import ignored_impressions, returned_rows, seen_rows, withheld
from tests.data.events import corpus_of, event


def seen(corpus, exclude_seen):
    return set(corpus.item_ids.take(seen_rows(corpus, corpus.user_row("ann"), exclude_seen)))


def test_everything_but_an_impression_is_seen_and_only_a_dislike_is_always_withheld():
    corpus = corpus_of(
        [
            event("read", "read", weight=0),
            event(None, "untyped", weight=0),
            event("impression", "shown"),
            event("view_item_list", "listed"),
            event("impression", "weighed", weight=0.5),
            event("purchase", "returned"),
            event("refund", "returned"),
            event("dislike", "disliked"),
        ]
    )

    assert seen(corpus, True) == {"read", "untyped", "weighed", "returned", "disliked"}
    assert seen(corpus, False) == {"disliked"}
    assert seen(corpus, ["Impression", "never sent"]) == {"shown", "weighed", "disliked"}
    assert corpus.item_ids.take(returned_rows(corpus, 0)) == ["returned"]


def test_any_number_of_types_are_told_apart():
    custom = [event(f"T{k}", str(k), weight=1) for k in range(300)]
    usual = [event("view", "viewed"), event("purchase", "bought"), event("purchase", "viewed", "bob")]
    corpus = packing.loads(Corpus, packing.dumps(corpus_of(custom + usual)))

    assert seen(corpus, ["purchase"]) == {"bought"}
    assert seen(corpus, ["t5", "t57", "t299"]) == {"5", "57", "299"}
    assert np.flatnonzero(withheld(corpus, np.array([1, 0, 1]), ["purchase"])).tolist() == [0, 302, 303]


def test_an_impression_is_ignored_until_the_user_does_something_with_the_item():
    steps = ["impression a", "impression b", "view c", "impression a", "view b", "impression c"]
    corpus = corpus_of([*(event(*step.split()) for step in steps), event("view", "a", "bob")])

    items, times = ignored_impressions(corpus, 0)

    assert (corpus.item_ids.take(items), times.tolist()) == (["c", "a", "a"], [5, 3, 0])
    assert len(ignored_impressions(corpus, 1)[0]) == 0
