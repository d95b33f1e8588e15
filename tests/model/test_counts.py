import numpy as np
import pytest

from foldin.arrays.keys import USERS
from foldin.data.changes import DeleteInteractions, DeleteUser
from tests.ranking.shops import apply, copied, interactions, trained
from tests.shop import shop_interactions, shop_items

EVENTS = [("leaver", "a1"), ("leaver", "b2")]


@pytest.mark.parametrize(
    "undo", [DeleteUser(USERS.keys(["leaver"])), DeleteInteractions(interactions(EVENTS))]
)
def test_popularity_after_a_deletion_equals_that_of_a_worker_that_never_saw_the_events(undo):
    running = trained(shop_items(), [(event["user_id"], event["item_id"]) for event in shop_interactions()])
    restarted = copied(running)

    apply(running, interactions(EVENTS))
    assert running.scorer.popularity.sum() > restarted.scorer.popularity.sum()
    apply(running, undo)

    assert running.scorer.popularity.tolist() == restarted.scorer.popularity.tolist()


def test_deleting_interactions_takes_back_the_bias_that_they_gave():
    shop = trained(shop_items(), [(event["user_id"], event["item_id"]) for event in shop_interactions()])
    burst, row = interactions([(f"ub{k}", "a1") for k in range(15)]), shop.corpus.item_row("a1")
    before = shop.scorer.biases[row]

    apply(shop, burst)
    shop.scorer.refresh(shop.corpus, np.array([row]))  # as the trainer's patch would
    assert shop.scorer.biases[row] != before
    apply(shop, DeleteInteractions(burst))

    assert shop.scorer.biases[row] == before
