import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

from foldin.trainer import Model
from tests.trainer.matrix.planted import DIM, all_scores, kinds, tastes

LIKES = tastes(8, 6, 0.7)[1]


def scores(interactions, features=None):
    model = Model(DIM).fit(interactions, features, epochs=2)
    return all_scores(model, LIKES.shape, item_features=features)


def holding(value, matrix=LIKES):
    changed = sparse.lil_array(matrix, dtype=np.float64)
    changed[2, 3] = value
    return changed


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32, np.float64])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"])
@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csr_matrix])
def test_every_sparse_format_gives_the_same_model(kind, form, dtype):
    interactions, features = (kind(matrix, dtype=dtype).asformat(form) for matrix in (LIKES, kinds(6)))

    assert np.array_equal(scores(interactions, features), scores(LIKES, kinds(6)))


def test_repeats_add_up_and_zeros_mean_nothing_without_touching_the_callers_arrays():
    parts = (
        np.array([1, 0, 2, 1], np.float32),
        np.array([3, 1, 0, 3], np.int32),
        np.array([0] + [4] * 8, np.int32),
    )
    for part in parts:
        part.flags.writeable = False
    untidy = sparse.csr_array(parts, shape=LIKES.shape)

    tidy = sparse.csr_array(([2, 2], ([0, 0], [0, 3])), shape=LIKES.shape)

    assert np.array_equal(scores(untidy), scores(tidy))
    assert (untidy.data.tolist(), untidy.indices.tolist()) == ([1, 0, 2, 1], [3, 1, 0, 3])


def test_repeats_of_small_integers_do_not_wrap_into_dislikes():
    repeated = sparse.coo_array((np.array([100, 100], np.int8), ([0, 0], [1, 1])), shape=LIKES.shape)

    assert scores(repeated)[0].argmax() == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"interactions": LIKES.toarray()}, "interactions must be a 2-D SciPy sparse matrix"),
        ({"interactions": holding(np.nan)}, r"interactions\[2, 3\] is nan"),
        ({"interactions": holding(-np.inf)}, r"interactions\[2, 3\] is -inf"),
        ({"interactions": LIKES * 1j}, "real numbers"),
        (
            {"interactions": sparse.csr_array(([1.0], [99], [0, 1]), shape=(1, 6))},
            "interactions is malformed",
        ),
        ({"item_features": holding(np.nan, kinds(6))}, r"item_features\[2, 3\] is nan"),
        ({"item_features": holding(1e30, kinds(6))}, r"item_features holds a weight of 1e\+30"),
        ({"item_features": kinds(5)}, "item_features has 5 rows, but the interactions need 6"),
        ({"user_features": kinds(7)}, "user_features has 7 rows, but the interactions need 8"),
        ({"sample_weight": LIKES[:3]}, "sample_weight has shape"),
        ({"sample_weight": -LIKES}, "must not be negative"),
        ({"validation": LIKES[:3]}, "validation has shape"),
        ({"validation": -LIKES}, "no positive"),
        ({"epochs": -1}, "epochs must be an integer"),
    ],
)
def test_a_bad_fit_names_its_cause_and_keeps_the_model(arguments, message):
    model = Model(DIM).fit(LIKES, epochs=2)

    with pytest.raises(ValueError, match=message):
        model.fit(**{"interactions": LIKES} | arguments)

    assert np.array_equal(all_scores(model, LIKES.shape), scores(LIKES))


@pytest.mark.parametrize(
    "setting",
    [
        {"loss": "hinge"},
        {"dim": 0},
        {"dim": 2.5},
        {"learning_rate": np.nan},
        {"l2": -1},
        {"threads": 0},
        {"seed": -1},
    ],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} must be"):
        Model(**setting)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.predict(8, 0, kinds(6)), "user_rows holds 8, which is out of range"),
        (lambda model: model.predict(0, [1, -1], kinds(6)), "item_rows holds -1"),
        (lambda model: model.predict(0, [0.5], kinds(6)), "item_rows must be integers"),
        (lambda model: model.predict([0, 1], [0, 1, 2], kinds(6)), "must pair up"),
        (lambda model: model.predict(0, 0), "trained with item_features"),
        (lambda model: model.predict(0, 0, kinds(5)), "7 columns, but the model knows 8"),
        (lambda model: model.fit_partial(LIKES[:4], kinds(6)), "4 users, but the model knows 8"),
        (lambda _: Model().predict(0, 0), "call fit first"),
    ],
)
def test_a_call_that_does_not_match_the_model_is_refused(call, message):
    model = Model(DIM).fit(LIKES, kinds(6), epochs=1)

    with pytest.raises(ValueError, match=message):
        call(model)


def test_no_pairs_have_no_scores():
    assert Model(DIM).fit(LIKES).predict([], []).shape == (0,)


def test_importing_the_package_loads_no_kernel():
    check = "import sys, foldin.trainer; sys.exit('numba' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
