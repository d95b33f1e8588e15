"""The stored facts, read into memory at one moment."""

from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path

from sqlalchemy import Connection, Engine

from foldin.arrays.keys import USERS
from foldin.data.catalogue import Catalogue
from foldin.data.changes import Change, NewInteractions, PutItems, PutUsers
from foldin.data.corpus import Corpus
from foldin.data.features import Encoder
from foldin.data.loading import Batch, load_events
from foldin.progress import Progress, quiet
from foldin.store import consistent_view, log
from foldin.store.facts import history, items, users

ENCODER_SAMPLE = 20_000


def fresh_corpus(conn: Connection) -> Corpus:
    """An empty corpus whose buckets suit the stored records."""
    return Corpus(
        Encoder.fit(items.sample_items(conn, ENCODER_SAMPLE)),
        Encoder.fit(users.sample_users(conn, ENCODER_SAMPLE), personal=True),
    )


def _stored_changes(conn: Connection, progress: Progress) -> Generator[Change, None, None]:
    """Changes that take an empty corpus to what is stored. The interactions come last."""
    if items.ever_listed(conn):
        yield PutItems([])
    done, total = 0, items.count_items(conn)
    for records in items.read_items(conn):
        yield PutItems(records)
        progress("reading items", done := done + len(records), total)
    for records in users.read_users(conn):
        yield PutUsers(USERS.keys(record["id"] for record in records), records)
    yield from users.read_merges(conn)
    done, total = 0, log.head(conn)[1].stored
    for change in history.read_for_training(conn):
        yield change
        if isinstance(change, NewInteractions):
            progress("reading interactions", done := done + len(change), total)


def fill(
    conn: Connection,
    corpus: Corpus,
    progress: Progress,
    catalogue: Catalogue | None = None,
    folder: Path | None = None,
) -> None:
    """Read the facts into an empty corpus and catalogue. `conn` must be a consistent view.

    If the events are many, they are kept in temporary files in `folder`.
    """

    def batches(changes: Iterator[Change]) -> Iterator[Batch]:
        for change in changes:
            if isinstance(change, NewInteractions):
                yield corpus.register(change)
            else:
                corpus.apply(change)
            if catalogue is not None:
                catalogue.apply(corpus, change)

    # Closing waits for the query that reads ahead, which must end before the transaction does.
    with closing(_stored_changes(conn, progress)) as changes:
        load_events(corpus, batches(changes), folder, progress)


def read_corpus(engine: Engine, progress: Progress = quiet) -> Corpus:
    with consistent_view(engine) as conn:
        corpus = fresh_corpus(conn)
        fill(conn, corpus, progress)
    return corpus
