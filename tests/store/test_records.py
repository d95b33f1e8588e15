from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from foldin.arrays.keys import USERS
from foldin.data.changes import PutItems
from foldin.data.corpus import Corpus
from foldin.errors import Conflict, InvalidInput, NotFound
from foldin.store import log, transaction
from foldin.store.facts import history as stored_history
from foldin.store.facts import items, users
from foldin.store.facts.documents import Sent, Written
from foldin.trainer.daemon.sources import read_corpus
from tests.store.writing import eligible, history, logged, record, replayed, sql, write
from tests.waiting import wait_for


def clicks(user_id, *item_ids):
    return [{"user_id": user_id, "item_id": item_id} for item_id in item_ids]


def test_the_last_of_two_records_with_one_id_wins(engine):
    write(engine, items.write_items, [{"id": "a", "text": "first"}, {"id": "a", "text": "last"}])

    assert write(engine, items.get_item, "a") == {"id": "a", "text": "last"}


def test_reposting_unchanged_records_writes_nothing(engine):
    write(engine, items.write_items, [{"id": "a", "features": {"x": 1.5, "y": ["é"]}}])
    write(engine, users.write_users, [{"id": "u", "text": "hi"}])
    versions = " UNION ALL ".join(
        f"SELECT xmin::text, xmax::text FROM foldin.{t}" for t in ("items", "users")
    )
    before = sql(engine, versions)

    assert (
        write(
            engine, items.write_items, [{"features": {"y": ["é"], "x": 1.5}, "id": "a", "text": None}]
        ).unchanged
        == 1
    )
    assert write(engine, users.write_users, [{"text": "hi", "id": "u"}]).unchanged == 1
    assert (sql(engine, versions), len(logged(engine))) == (before, 2)


def test_vectors_of_two_lengths_are_refused_but_all_may_change_together(engine):
    write(engine, items.write_items, [{"id": "a", "vector": [1.0, 2.0]}])

    with pytest.raises(InvalidInput, match="not both 2 and 3"):
        write(engine, items.write_items, [{"id": "b", "vector": [1.0, 2.0, 3.0]}])
    write(engine, items.write_items, [{"id": "a", "vector": [1.0, 2.0, 3.0]}])

    assert replayed(engine).item_vectors.of(np.array([0])).tolist() == [[1, 2, 3]]


def test_named_items_are_eligible_until_a_record_is_sent_and_deleted_ones_stay_gone(engine):
    record(engine, clicks("u", "a", "b", "c"))
    write(engine, items.delete_items, ["c"])
    record(engine, clicks("u", "c"))
    assert eligible(replayed(engine)) == eligible(read_corpus(engine)) == {"a", "b"}

    write(engine, items.write_items, [{"id": "a"}])
    write(engine, items.delete_items, ["a"])
    record(engine, clicks("u", "a", "d"))
    assert eligible(replayed(engine)) == eligible(read_corpus(engine)) == set()


def test_a_merge_is_idempotent_and_late_events_follow_it(engine):
    record(engine, clicks("visitor", "a") + clicks("ann", "b"))
    write(engine, users.write_users, [{"id": "visitor", "features": {"city": "Oslo"}}])
    for pair in ("visitor", "ann"), ("visitor", "ann"), ("ann", "visitor"):
        write(engine, users.merge_users, *pair)
    record(engine, clicks("visitor", "c"))

    assert history(replayed(engine), "ann") == history(read_corpus(engine), "visitor") == ["a", "b", "c"]
    assert [i["item_id"] for i in write(engine, stored_history.user_history, "ann", 2, 0)] == ["c", "b"]
    assert write(engine, users.get_user, "ann") == {"id": "ann", "features": {"city": "Oslo"}}
    assert write(engine, lambda conn: list(users.read_user_ids(conn))) == [["ann"]]


def test_a_shared_device_never_merges_two_people(engine):
    write(engine, users.merge_users, "tablet", "ann")

    with pytest.raises(Conflict):
        write(engine, users.merge_users, "tablet", "bob")


def test_erasing_a_user_leaves_no_trace_of_their_events_record_or_aliases(engine):
    record(engine, clicks("secret-visitor", "secret-item") + clicks("bob", "a") + clicks("secret-ann", "a"))
    write(engine, users.write_users, [{"id": "secret-ann", "text": "secret words"}, {"id": "bob"}])
    write(engine, users.merge_users, "secret-visitor", "secret-ann")

    write(engine, users.delete_user, "secret-ann")

    tables = sql(engine, "SELECT tablename::text FROM pg_tables WHERE schemaname = 'foldin'")
    everything = str([sql(engine, f"SELECT * FROM foldin.{table}") for (table,) in tables])
    assert "bob" in everything
    assert "secret" not in everything
    corpus = replayed(engine)
    assert (history(corpus, "secret-ann"), history(corpus, "bob")) == ([], ["a"])
    assert (corpus.count_users(), write(engine, log.head)[1].stored) == (1, 1)
    assert not np.isin(logged(engine)[0].change.user_keys, USERS.keys(["secret-ann", "secret-visitor"])).any()
    with pytest.raises(NotFound):
        write(engine, users.get_user, "secret-visitor")


USER, ITEM = st.sampled_from("uvw"), st.sampled_from("abc")
WRITE = st.one_of(
    st.tuples(st.just(record), st.builds(lambda *click: clicks(*click), USER, ITEM, ITEM)),
    st.tuples(
        st.just(items.write_items),
        st.lists(st.fixed_dictionaries({"id": ITEM, "available": st.booleans()}), min_size=1),
    ),
    st.tuples(st.just(items.delete_items), st.lists(ITEM)),
    st.tuples(st.just(users.write_users), st.lists(st.fixed_dictionaries({"id": USER}))),
    st.tuples(st.just(users.merge_users), USER, USER),
    st.tuples(st.just(users.delete_user), USER),
)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(WRITE, min_size=4, max_size=12))
def test_following_the_log_agrees_with_reading_the_tables(engine, writes):
    sql(engine, "DELETE FROM foldin.changes WHERE seq > 0")
    for table in "items", "users", "aliases", "interactions":
        sql(engine, f"DELETE FROM foldin.{table}")
    followed, position = replayed(engine), log.Position()
    for function, *arguments in writes:
        try:
            record(engine, *arguments) if function is record else write(engine, function, *arguments)
        except Conflict:
            continue
        for entry in write(engine, log.read, position):
            position = entry.position
            followed.apply(entry.change)

    def people(corpus):
        return corpus.count_users(), [history(corpus, user) for user in "uvw"]

    stored = read_corpus(engine)
    assert people(followed) == people(replayed(engine)) == people(stored)
    assert eligible(replayed(engine)) == eligible(stored)
    assert (followed.count_items(), eligible(followed)) == (stored.count_items(), eligible(stored))


@pytest.mark.parametrize("ids", ["ab", "ba"])
@pytest.mark.parametrize("types", [("purchase", "dislike"), ("dislike", "purchase")])
def test_opinions_with_one_timestamp_end_the_same_in_the_log_and_the_table(engine, ids, types):
    same = {"user_id": "u", "item_id": "hat", "timestamp": "2026-03-01"}
    record(engine, [same | {"id": id, "type": type} for id, type in zip(ids, types, strict=True)])

    for corpus in replayed(engine), read_corpus(engine):
        assert corpus.histories.of(0).weights.tolist() == [-3]


def test_pages_of_a_history_run_through_the_user_and_their_aliases_in_time_order(engine):
    record(engine, [{"user_id": "uvw"[k % 3], "item_id": str(k), "timestamp": k // 2} for k in range(20)])
    write(engine, users.merge_users, "v", "u")

    pages = [write(engine, stored_history.user_history, "u", 3, offset) for offset in range(0, 18, 3)]

    assert [int(found["item_id"]) for page in pages for found in page] == [
        k for k in reversed(range(20)) if k % 3 < 2
    ]


def test_erasing_a_user_whose_interactions_have_expired_still_reaches_running_processes(engine):
    record(engine, [{"user_id": "ann", "item_id": "a", "timestamp": "2001-01-01"}])
    write(engine, stored_history.expire_before, 1e9, *write(engine, stored_history.page_ranges))
    running, position = replayed(engine), write(engine, log.head)[0]

    for _ in range(2):
        write(engine, users.delete_user, "ann")

    for entry in write(engine, log.read, position):
        running.apply(entry.change)
    assert (history(running, "ann"), write(engine, log.head)[1].erasures) == ([], 1)


def test_a_write_tells_new_changed_restored_and_unchanged_records_apart(engine):
    write(engine, items.write_items, [{"id": id} for id in "abc"])
    write(engine, items.delete_items, ["c"])
    batch = [{"id": "a"}, {"id": "b", "text": "edited"}, {"id": "c"}, {"id": "d"}, {"id": "e"}]

    assert write(engine, items.write_items, batch, dry_run=True) == Written(2, 1, 1, 1)
    assert write(engine, items.write_items, batch) == Written(2, 1, 1, 1)
    assert write(engine, items.write_items, batch) == Written(unchanged=5)


@pytest.mark.parametrize("kind", ["item", "user"])
def test_a_batch_of_patches_is_applied_in_order_and_whole_or_not_at_all(engine, kind):
    module = items if kind == "item" else users
    put, patch, get = (getattr(module, name.format(kind)) for name in ("write_{}s", "patch_{}s", "get_{}"))
    write(engine, put, [{"id": "a", "text": "kept", "features": {"x": 1}}, {"id": "b"}])
    patches = [{"id": "a", "features": {"x": None, "y": 1}}, {"id": "b"}, {"id": "a", "features": {"z": 2}}]

    assert write(engine, patch, patches) == Written(changed=1, unchanged=1)
    entries = len(logged(engine))
    assert write(engine, patch, patches) == Written(unchanged=2)
    for bad, error, field in (
        ({"id": "c"}, NotFound, "[1].id"),
        ({"id": "b", "text": 1}, InvalidInput, "[1].text"),
    ):
        with pytest.raises(error) as raised:
            write(engine, patch, [{"id": "a", "text": "lost"}, bad])
        assert raised.value.field == field

    assert write(engine, get, "a") == {"id": "a", "text": "kept", "features": {"y": 1, "z": 2}}
    assert len(logged(engine)) == entries


@pytest.mark.parametrize(("existed", "copied"), [(True, False), (False, False), (False, True)])
def test_two_writers_that_merge_into_one_item_lose_neither_edit(engine, monkeypatch, existed, copied):
    if copied:
        monkeypatch.setattr(items, "FEWEST_COPIED", 1)

    def merge(stored, sent):
        return (stored or {}) | sent

    write(engine, items.write_items, [{"id": "a"}] * existed)
    with ThreadPoolExecutor(1) as pool, transaction(engine) as conn:
        items.write_items(conn, Sent.of([{"id": "a", "text": "first"}], merge))
        pool.submit(write, engine, items.write_items, Sent.of([{"id": "a", "group": "second"}], merge))
        wait_for(lambda: sql(engine, "SELECT pid FROM pg_locks WHERE NOT granted"))

    assert write(engine, items.get_item, "a") == {"id": "a", "text": "first", "group": "second"}


def test_a_record_for_a_merged_id_is_the_users_record(engine):
    write(engine, users.write_users, [{"id": "v", "text": "visitor"}])
    write(engine, users.merge_users, "v", "u")

    write(engine, users.write_users, [{"id": "v", "features": {"city": "Oslo"}}])
    write(engine, users.patch_users, [{"id": "v", "text": "member"}])

    expected = {"id": "u", "features": {"city": "Oslo"}, "text": "member"}
    assert write(engine, lambda conn: list(users.read_users(conn))) == [[expected]]
    for corpus in replayed(engine), read_corpus(engine):
        assert len(corpus.user_features.row(corpus.user_row("v"))[0]) == corpus.feature_counts.sum() == 2


def test_variants_share_their_group_as_a_feature(engine):
    groups = {"s": "shirt", "m": "shirt", "cap": "hat", "sock": None}
    write(engine, items.write_items, [{"id": id, "group": group} for id, group in groups.items()])
    write(engine, items.patch_item, "cap", {"group": None})

    corpus = replayed(engine)
    small, medium, *others = corpus.item_groups[corpus.item_rows(groups)]
    assert (corpus.feature_names[small], medium, others) == ("group:shirt", small, [-1, -1])
    assert corpus.item_features.row(corpus.item_row("m"))[0].tolist() == [small]


def test_only_as_many_deleted_items_are_remembered_as_there_are_live_ones(engine, monkeypatch):
    monkeypatch.setattr(stored_history, "FEWEST_REMEMBERED", 1)
    monkeypatch.setattr(stored_history, "RECORDS_PER_READ", 2)
    ids = [f"day {day}" for day in range(20)]
    write(engine, items.write_items, [{"id": id} for id in ids])
    record(engine, clicks("ann", *ids[5:], "day 0"))
    write(engine, items.delete_items, ids[:17])

    corpus = Corpus()
    corpus.apply(PutItems([{"id": id} for id in ids[17:]]))
    for change in write(engine, lambda conn: list(stored_history.read_for_training(conn))):
        corpus.apply(change)

    assert (history(corpus, "ann"), len(corpus.items)) == ([*ids[15:], "day 0"], 6)
    assert (eligible(corpus), corpus.item_row("day 0")) == (set(ids[17:]), -1)


@pytest.mark.parametrize("extra", [{"text": 'é "\\'}, {"vector": [1.0]}])
def test_a_large_batch_of_new_items_is_stored_like_a_small_one(engine, extra):
    batch = [{"id": f"ü{k}"} | extra for k in range(items.FEWEST_COPIED)]

    assert (
        write(engine, items.write_items, batch).new
        == write(engine, items.write_items, batch).unchanged
        == len(batch)
    )

    stored = sql(engine, "SELECT DISTINCT listed, vector_length FROM foldin.items")
    assert (stored, write(engine, items.get_item, "ü7")) == (
        [(True, 1 if "vector" in extra else None)],
        batch[7],
    )


@pytest.mark.parametrize("step", [1, 7])
def test_a_large_batch_finds_its_stored_items_whether_or_not_others_lie_between(engine, monkeypatch, step):
    monkeypatch.setattr(items, "FEWEST_COPIED", 2)
    stored = [{"id": f"i{k:02}"} for k in range(50)]
    write(engine, items.write_items, stored)
    write(engine, items.delete_items, ["i14"])
    batch = [*stored[7:42:step], {"id": "i42", "text": "edited"}, {"id": "i20b"}]

    assert write(engine, items.write_items, batch) == Written(1, 1, 1, len(batch) - 3)
