import os
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from foldin.index.blocks import best_in_block, score_block
from foldin.index.nodes import BLOCK


@numba.njit
def score(arrays, places, numbers):
    return score_block(arrays, places, numbers)


@numba.njit
def best(values, first, lanes):
    return best_in_block(values, first, lanes)


@pytest.mark.parametrize("pairs", [0, 2, 34])
def test_a_block_scores_as_numpy_does(pairs):
    random = np.random.default_rng(pairs)
    codes = random.integers(-127, 128, (3, pairs, BLOCK, 2), np.int8)
    scales, biases, radii = random.random((3, 3 * BLOCK), np.float32)
    query, scores = random.integers(-32767, 32768, 2 * pairs, np.int16), np.zeros(2 * BLOCK, np.float32)
    second = slice(BLOCK, 2 * BLOCK)
    dots = np.einsum("psc,pc->s", codes[1].astype(float), query.reshape(pairs, 2))
    expected = 3 + 1e-6 * dots * scales[second] + 2 * biases[second] + 0.5 * radii[second]
    numbers = tuple(np.float32([3, 1e-6, 2, 0.5, np.median(expected)]))

    above = score((codes, scales, biases, radii, query, scores), (BLOCK, 0, BLOCK), numbers)

    np.testing.assert_allclose(scores, [0] * BLOCK + [*expected], atol=1e-4)
    assert above == sum(1 << lane for lane in np.flatnonzero(expected > np.median(expected)))


def test_the_best_of_a_block_is_among_the_lanes_kept():
    values = np.random.default_rng(0).standard_normal(2 * BLOCK, np.float32)
    values[BLOCK + 1], values[BLOCK + 9] = np.inf, np.nan
    kept = np.arange(BLOCK) % 2 == 0
    expected = np.concatenate([values[:BLOCK], np.where(kept, values[BLOCK:], -np.inf)])

    found = best(values, BLOCK, 0x5555)

    assert values.tolist() == expected.tolist()
    assert found == (expected[BLOCK:].max(), BLOCK + expected[BLOCK:].argmax())


@pytest.mark.long
def test_the_index_is_right_on_a_processor_with_no_more_than_its_family_guarantees(tmp_path):
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}

    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-n0", "-q", Path(__file__).parent],
        env=os.environ | plain,
        capture_output=True,
        text=True,
    )

    assert run.returncode == 0, run.stdout
