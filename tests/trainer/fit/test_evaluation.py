import tomllib

import numpy as np
import orjson
import pytest
from typer.testing import CliRunner

from foldin.cli import app
from foldin.errors import InvalidInput
from foldin.schemas.model_settings import ModelSettings
from foldin.store import notes, transaction
from foldin.trainer.fit.validation.metrics import auc, list_metrics
from foldin.trainer.quality import tuning
from foldin.trainer.quality.evaluation import evaluate, set_aside
from tests.store.writing import record
from tests.trainer.fit.shops import DAY, clustered, copied, corpus_of, likes


def test_metrics_agree_with_a_list_marked_by_hand():
    ndcg, precision, recall, mrr = list_metrics(np.array([[False, True, False, True]]), np.array([3]))[0]

    assert ndcg == pytest.approx((1 / np.log2(3) + 1 / np.log2(5)) / (1 + 1 / np.log2(3) + 1 / 2))
    assert (precision, recall, mrr) == (0.5, 2 / 3, 0.5)
    assert auc(np.array([2, 5]), np.array([1, 2, 3, 4])) == (1.5 + 4) / 8


def test_what_is_asked_for_is_the_latest_and_cannot_be_learned_from():
    items, records = clustered()
    corpus = corpus_of(items, [record | {"timestamp": at * DAY} for at, record in enumerate(records)])

    holdout = set_aside(corpus, 1_000, 0)

    shown = holdout.corpus.histories
    assert shown.pool.times.max() < 0.81 * len(records) * DAY
    assert holdout.new.any()
    assert not shown.item_counts[holdout.new].any()
    for at, user in enumerate(holdout.known.users):
        whole = corpus.histories.of(user)
        assert (
            whole.times[np.isin(whole.items, holdout.known.relevant.row(at))].min() > shown.pool.times.max()
        )
    assert not holdout.visitors.sessions.contains(
        np.array([holdout.visitors.relevant.row(0)] * len(holdout.visitors))
    )[0].any()


def test_evaluation_finds_planted_tastes_in_every_case():
    report = evaluate(corpus_of(*clustered(users=500)), ModelSettings(dim=16))

    assert list(report["results"]) == ["known users", "new items", "visitors"]
    for case in orjson.loads(orjson.dumps(report))["results"].values():
        assert list(case["model"]) == ["ndcg", "precision", "recall", "mrr", "auc", "coverage"]
        assert case["model"]["ndcg"] > 2 * case["popularity"]["ndcg"]
        assert case["model"]["auc"] > 0.9


def test_evaluation_finds_nothing_where_there_is_nothing_to_find():
    rng = np.random.default_rng(0)
    records = [{"user_id": f"u{rng.integers(400)}", "item_id": f"i{rng.integers(300)}"} for _ in range(5_000)]

    results = evaluate(corpus_of([], records), ModelSettings(dim=16))["results"]

    assert results["known users"]["model"]["auc"] == pytest.approx(0.5, abs=0.05)


def test_too_little_data_is_refused_with_the_reason():
    with pytest.raises(InvalidInput, match="too few interactions"):
        evaluate(corpus_of([], likes(["u"], ["i"])), ModelSettings())


def test_tuning_replaces_a_bad_setting_and_sends_its_work_through_the_mapper(monkeypatch):
    monkeypatch.setattr(tuning, "ROUNDS", ({"learning_rate": (1e9, 0.1)},))
    _, records = clustered(users=90)

    def shipped(function, shared, tasks):
        return (function(copied(shared), task) for task in tasks)

    report = tuning.tune(corpus_of([], records), ModelSettings(loss="bpr", learning_rate=1e8), mapper=shipped)

    assert report["changes"] == {"learning_rate": 0.1}
    assert [trial["rejected"] for trial in report["trials"]] == [True, True, False]


def test_a_gain_within_the_noise_does_not_win():
    def trial(gains):
        return tuning.Trial({}, {}, {"known users": np.array(gains)})

    assert not trial([1, 0, 1, 0.3] * 5).beats(trial([0, 1, 0, 1] * 5))
    assert trial([0.1, 1, 0.1, 1] * 5).beats(trial([0, 1, 0, 1] * 5))


@pytest.fixture
def run(engine, database_url, tmp_path, monkeypatch):
    record(engine, clustered(users=90)[1])
    monkeypatch.chdir(tmp_path)
    return lambda *words: (
        CliRunner().invoke(app, [*words, "--database-url", database_url], catch_exceptions=False).stdout
    )


def test_evaluate_prints_a_table_and_keeps_the_report_for_the_console(run, engine):
    table = run("evaluate")

    with transaction(engine) as conn:
        known = notes.get_note(conn, notes.EVALUATION)["results"]["known users"]
    assert f"{known['model']['ndcg']:.4f}" in table
    assert f"{known['popularity']['auc']:.4f}" in table


def test_tune_writes_the_winner_and_keeps_the_rest_of_the_file(run, tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "ROUNDS", ({"learning_rate": (0.1,)},))
    path, before = tmp_path / "foldin.toml", "# ours\nlearning_rate = 1e8\n[type_weights]\nzap = 2\n"
    path.write_text(before)

    assert orjson.loads(run("tune", "--dry-run", "--json"))["changes"] == {"learning_rate": 0.1}
    assert path.read_text() == before
    assert "Wrote learning_rate=0.1" in run("tune")
    assert tomllib.loads(path.read_text()) == {"learning_rate": 0.1, "type_weights": {"zap": 2}}
    assert path.read_text().startswith("# ours")


def test_a_date_that_most_interactions_share_is_not_held_out_whole():
    items, records = clustered()
    corpus = corpus_of(
        items, [record | {"timestamp": DAY * (at >= 2_700)} for at, record in enumerate(records)]
    )

    kept = len(set_aside(corpus, 100, 0).corpus.histories.pool.items)

    assert kept / len(records) == pytest.approx(0.8 * 0.9 * 0.9, abs=0.08)
