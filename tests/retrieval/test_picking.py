import numpy as np

from foldin.arrays import NO_ROWS
from foldin.arrays.rowset import RowSet
from foldin.retrieval.picking import Ceilings, best_allowed


def test_a_scan_under_ceilings_finds_what_sorting_does_while_scores_change_and_rows_are_added():
    random, ceilings = np.random.default_rng(0), Ceilings()
    scores, keys = np.zeros(0, np.float32), random.permutation(20_000)
    for added in (5_000, 0, 1, 3_000, 0):
        scores = np.append(scores, -random.integers(0, 500, added).astype(np.float32))
        changed = random.integers(0, len(scores), 5)
        scores[changed] += random.integers(-400, 400, 5)
        ceilings.follow(scores, changed)
        allowed = random.random(len(scores)) < 0.7
        order = np.lexsort((keys[: len(scores)], -scores)).astype(np.int32)
        banned, expected = order[:3], order[3:][allowed[order[3:]]]

        for given in (None, ceilings):
            found = best_allowed(RowSet.of_mask(allowed), banned, scores, keys, 20, given)
            assert found.tolist() == expected[:20].tolist()
    assert len(best_allowed(RowSet.of_rows(order[:2], len(scores)), NO_ROWS, scores, keys, 20)) == 2
