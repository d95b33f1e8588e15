import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from foldin.data.changes import DeleteItems, Position
from foldin.errors import Unavailable, UnreadableFormat
from foldin.store import log, transaction
from foldin.store.facts import items
from tests.store.writing import logged, record, sql, write


def test_a_reader_misses_nothing_when_writers_commit_out_of_order(engine):
    def writer(name):
        rng = random.Random(name)
        for k in range(25):
            with transaction(engine) as conn:
                conn.exec_driver_sql("SELECT txid_current()")  # begun in one order, committed in another
                time.sleep(rng.random() / 200)
                log.append(conn, DeleteItems([f"{name}-{k}"]))
                time.sleep(rng.random() / 500)
                if k % 5 == 0:
                    conn.rollback()

    position, seen = Position(), []
    with ThreadPoolExecutor(6) as pool:
        writers = [pool.submit(writer, name) for name in range(6)]
        while not all(w.done() for w in writers) or position != write(engine, log.head)[0]:
            for entry in write(engine, log.read, position):
                position = entry.position
                seen += entry.change.ids

    assert [w.exception() for w in writers] == [None] * 6
    assert sorted(seen) == sorted(f"{name}-{k}" for name in range(6) for k in range(25) if k % 5)


def test_a_large_write_is_logged_in_small_entries_with_exact_totals(engine):
    record(engine, [{"user_id": f"u{k}", "item_id": f"i{k % 7}"} for k in range(4_500)])
    write(engine, items.write_items, [{"id": f"i{k}"} for k in range(150)])

    totals = write(engine, log.head)[1]
    assert (totals.stored, totals.edits) == (4_500, 150)
    assert [len(entry.change) for entry in logged(engine)[:3]] == [2_000, 2_000, 500]


def test_a_reader_notices_a_log_that_was_rewound_and_written_again(engine):
    write(engine, items.write_items, [{"id": "before"}])
    position = write(engine, log.head)[0]
    sql(engine, "DELETE FROM foldin.changes WHERE seq > 0")
    for name in "ab":
        write(engine, items.write_items, [{"id": name}])

    with pytest.raises(log.LostPosition):
        write(engine, log.read, position)


@pytest.mark.parametrize(
    ("change", "cause"), [("kind = 'poke'", 'unknown kind "poke"'), ("format = 99", "has format 99")]
)
def test_an_entry_from_a_later_version_is_refused_by_name(engine, change, cause):
    write(engine, items.write_items, [{"id": "a"}])
    sql(engine, f"UPDATE foldin.changes SET {change} WHERE seq = 1")

    with pytest.raises(UnreadableFormat, match=f"entry 1 .*{cause}.*upgrade foldin"):
        logged(engine)


def test_nothing_is_written_once_a_later_version_has_upgraded_the_database(engine):
    sql(engine, "UPDATE foldin.changes SET format = format + 1")

    with pytest.raises(Unavailable, match="another version"):
        write(engine, items.write_items, [{"id": "a"}])
    assert sql(engine, "SELECT * FROM foldin.items") == []


def test_pruning_spares_what_is_needed_or_recent(engine):
    for name in "abcd":
        write(engine, items.write_items, [{"id": name}])

    write(engine, log.prune, needed=3, grace_seconds=60)
    assert len(logged(engine)) == 4

    write(engine, log.prune, needed=3, grace_seconds=0)
    assert sql(engine, "SELECT seq FROM foldin.changes ORDER BY seq") == [(3,), (4,)]
    with pytest.raises(log.LostPosition):
        logged(engine)
