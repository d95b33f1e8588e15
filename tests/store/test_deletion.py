import time

import orjson
import pytest
from typer.testing import CliRunner

from foldin.arrays.keys import USERS
from foldin.cli import app
from foldin.errors import InvalidInput, NotFound
from foldin.ranking.answers import rank
from foldin.replica import load_snapshot
from foldin.schemas.queries import PopularQuery, RecommendQuery
from foldin.schemas.segment import Message
from foldin.store import log
from foldin.store.facts import history as stored_history
from foldin.store.facts import imports, tracking, users
from foldin.store.facts.deletion import Selection, count_selected, delete_interactions, undo_merges
from foldin.store.placements import served
from foldin.store.training import read_training
from foldin.trainer.daemon.sources import read_corpus
from tests.store.writing import eligible, history, record, replayed, sql, write


@pytest.fixture
def shop(engine, monkeypatch):
    """Items a to d at the times 1 to 4, of which the last two came from import 1."""
    monkeypatch.setattr(stored_history, "PAGES_PER_READ", 1)
    types = {"a": "view", "b": "Add to cart", "c": "add_to_cart", "d": "purchase"}
    events = [
        {"user_id": user, "item_id": item, "type": type, "timestamp": at, "quantity": 2, "order_id": "o"}
        for user in ["v", *(f"u{k}" for k in range(49))]
        for at, (item, type) in enumerate(types.items(), 1)
    ]
    record(engine, events)
    write(engine, users.merge_users, "v", "ann")
    number = write(engine, imports.begin_import, "interactions", "orders.csv")
    sql(engine, "UPDATE foldin.interactions SET import_number = %(n)s WHERE item_id > 'b'", n=number)
    return engine


@pytest.mark.parametrize(
    ("selection", "left"),
    [
        (Selection(import_number=1), "ab"),
        (Selection(types=["ADD-TO-CART", "like"]), "ad"),
        (Selection(item_ids=["a", "d"]), "bc"),
        (Selection(after=2, before=4), "ad"),
        (Selection(import_number=1, types=["view"]), "abcd"),
    ],
)
def test_deleted_interactions_leave_the_table_the_served_histories_and_the_model(shop, selection, left):
    count = 50 * (4 - len(left))

    assert write(shop, count_selected, selection) == delete_interactions(shop, selection) == count

    for corpus in replayed(shop), read_corpus(shop):
        assert history(corpus, "ann") == history(corpus, "u48") == list(left)
        assert eligible(corpus) == set(left)
    assert write(shop, log.head)[1].stored == 200 - count
    assert write(shop, read_training).asked == bool(count)


def test_no_condition_or_an_unknown_import_deletes_nothing(shop):
    with pytest.raises(InvalidInput, match="say which"):
        delete_interactions(shop, Selection())
    with pytest.raises(NotFound, match=r"number 2; the latest:\n  1 .* orders\.csv"):
        delete_interactions(shop, Selection(import_number=2))

    assert write(shop, log.head)[1].stored == 200


def test_the_command_counts_first_on_request_and_says_where_it_deleted(shop, database_url):
    def delete(*flags):
        words = ["delete", "interactions", *flags, "--database-url", database_url]
        return CliRunner().invoke(app, words, catch_exceptions=False).stdout

    flags = "--item-id", "a", "--item-id", "b", "--before", "1970-01-01T00:00:02"
    assert delete(*flags, "--dry-run").startswith("Would delete 50 interactions from test_")
    assert delete(*flags).startswith("Deleted 50 interactions from test_")
    assert orjson.loads(delete("--import", "1", "--json"))["deleted"] == 100
    with pytest.raises(InvalidInput, match="--after must be ISO 8601"):
        delete("--after", "yesterday")
    assert history(read_corpus(shop), "ann") == ["b"]


def test_deleting_a_whole_import_undoes_the_merges_that_rest_on_it_alone(shop, database_url):
    def delete(*flags):
        words = ["delete", "interactions", "--import", "1", *flags, "--json", "--database-url", database_url]
        return orjson.loads(CliRunner().invoke(app, words, catch_exceptions=False).stdout)["merges_undone"]

    write(shop, users.merge_users, "tablet", "phone")
    write(shop, users.merge_users, "phone", "u1")
    write(shop, users.put_merges, [("u1", "u2"), ("u2", "bob"), ("u3", "bob"), ("u4", "bob")], 1)
    write(shop, users.merge_users, "u3", "bob")
    identified = write(shop, tracking.new_merges, [Message(merge=("u4", "bob"))])
    write(shop, users.put_merges, list(identified.items()))
    write(shop, users.merge_users, "bob", "robert")

    answer = served.Answer(time.time(), USERS.key("robert"), 1, 0, "r", "row", "control", "phone", "[]", b"")
    write(shop, served.record_answers, [answer], served.NEVER)

    assert [delete("--type", "view"), delete("--dry-run"), delete(), delete()] == [0, 2, 2, 0]

    assert dict(sql(shop, "SELECT id, into_id FROM foldin.aliases")) == {
        "v": "ann",
        "tablet": "u1",
        "phone": "u1",
        "u3": "robert",
        "u4": "robert",
        "bob": "robert",
    }
    assert sql(shop, "SELECT user_key FROM foldin.served") == [(USERS.key("u1"),)]
    corpus = read_corpus(shop)
    assert corpus.user_row("tablet") == corpus.user_row("u1") != corpus.user_row("robert")
    assert history(corpus, "u2") == ["a", "b"]


@pytest.mark.parametrize("imported", [[], [("phone", "bob")]])
def test_a_visitor_who_logged_in_as_a_merged_id_leaves_with_that_id(engine, imported):
    write(engine, users.put_merges, [("ann", "bob"), *imported], 1)
    write(engine, users.merge_users, "phone", "ann")

    write(engine, undo_merges, 1)

    assert sql(engine, "SELECT id, into_id FROM foldin.aliases") == [("phone", "ann")]


def test_undoing_a_merge_takes_back_only_the_unedited_records_that_were_inherited(engine):
    owners = ["ann", "cy", "cy's twin", "dee", "phone"]
    write(engine, users.write_users, [{"id": id, "features": {"size": "S"}} for id in owners])
    merges = [("ann", "bob"), ("cy", "cy's twin"), ("dee", "edited"), ("eve", "fay")]
    write(engine, users.put_merges, merges, 1)
    write(engine, users.put_merges, [("bob", "robert"), ("phone", "eve")])
    write(engine, users.patch_user, "edited", {"text": "new"})

    write(engine, undo_merges, 1)

    stored = sql(engine, "SELECT record ->> 'id' FROM foldin.users")
    assert {id for (id,) in stored} == {*owners, "edited"}


@pytest.mark.parametrize("ranking", [PopularQuery(), RecommendQuery()])
def test_an_erased_user_leaves_no_number_and_no_trace_in_what_is_popular(shop, tmp_path, ranking):
    write(shop, users.write_users, [{"id": "rich", "features": {"income": 7_654_321}}])
    record(shop, [{"user_id": "rich", "item_id": item} for item in ("c", "yacht")])
    running = load_snapshot(shop, tmp_path)
    before = rank(running, ranking)["items"]
    assert read_corpus(shop).user_encoder.edges == {}

    write(shop, users.delete_user, "rich")

    for entry in write(shop, log.read, running.position):
        running.apply(entry)
    assert rank(running, ranking)["items"] == rank(load_snapshot(shop, tmp_path), ranking)["items"] != before
