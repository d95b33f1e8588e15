import mmap
import resource

import numpy as np
import pytest
from hypothesis import given, settings

from foldin.arrays import spill
from foldin.data import loading, segments
from foldin.data.changes import NewInteractions
from foldin.data.corpus import Corpus
from foldin.errors import Unavailable
from foldin.progress import quiet
from tests.data.events import change, corpus_of
from tests.data.test_histories import EVENTS, check


def loaded(changes, folder):
    corpus = Corpus()
    loading.load_events(corpus, map(corpus.register, changes), folder, quiet)
    return corpus


def random_events(count):
    rng = np.random.default_rng(0)
    users, items = (
        rng.integers(-(2**62), 2**62, 300)[rng.integers(300, size=count)],
        rng.integers(50, size=count),
    )
    return NewInteractions(
        users,
        list(map(str, range(50))),
        items.astype(np.int32),
        ["view", "purchase", "refund"],
        (types := rng.integers(3, size=count, dtype=np.int32)),
        np.array([1, 5, 0], np.float32)[types],
        rng.integers(1_000, size=count).astype(float),
    )


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(spill, "IN_MEMORY", 1_000)
    monkeypatch.setattr(loading, "RUN_EVENTS", 1_500)
    monkeypatch.setattr(segments, "BLOCK_ROWS", 700)


@settings(max_examples=40)
@given(EVENTS, EVENTS)
def test_a_loaded_corpus_sums_up_its_events_and_takes_more(stored, later):
    corpus = loaded([change(stored[:5]), change(stored[5:])], None)
    check(corpus, stored)

    corpus.apply(change(later))

    check(corpus, stored + later)


def test_events_that_are_sorted_through_files_end_up_as_if_applied_in_memory(small_limits, tmp_path):
    events, expected = random_events(10_000), corpus_of()
    expected.apply(events)
    expected.sequences.compact()
    expected.histories.compact()

    corpus = loaded([events.only(slice(at, at + 400)) for at in range(0, len(events), 400)], tmp_path)
    spill.release_pages()

    assert isinstance(corpus.sequences.pool.times.base, mmap.mmap)
    assert not list(tmp_path.iterdir())
    for lists in "sequences", "histories":
        found, wanted = (getattr(each, lists) for each in (corpus, expected))
        np.testing.assert_equal([found.stops, *found.pool], [wanted.stops, *wanted.pool])
    assert corpus.histories.item_counts.tolist() == expected.histories.item_counts.tolist()
    assert corpus.histories.longest == expected.histories.longest


def test_a_folder_without_room_is_named_in_the_error(small_limits, tmp_path):
    events, limits = random_events(10_000), resource.getrlimit(resource.RLIMIT_FSIZE)
    loaded([events], tmp_path)  # so that no kernel is cached under the limit
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(Unavailable, match=f"cannot write temporary files in {tmp_path}"):
            loaded([events], tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
