"""Filling a corpus with all the stored events, in memory that does not grow with their number.

This is an external sort. Events come in the table's order, and are written out in runs that are sorted by
user. Then each block of users is gathered from all the runs, and its lists are written out in turn.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from foldin.arrays import NO_ROWS, Array, grow_to
from foldin.arrays.csr import bounds_of, counting_sort
from foldin.arrays.spill import Spill, release_pages, spills
from foldin.data.corpus import Corpus
from foldin.data.histories import Histories, HistoryEntries
from foldin.data.segments import block_edges
from foldin.data.sequences import Events, Sequences
from foldin.progress import Progress

RUN_EVENTS = 2**22

Batch = tuple[Array, Events]  # events, after the row of each one's user


def _runs(batches: Iterable[Batch]) -> Iterator[list[tuple[Array, ...]]]:
    run: list[tuple[Array, ...]] = []
    size = 0
    for users, events in batches:
        run.append((users, *events))
        if (size := size + len(users)) >= RUN_EVENTS:
            yield run
            run, size = [], 0
    if size:
        yield run


def _write_runs(batches: Iterable[Batch], spill: Spill) -> tuple[list[int], Array]:
    """Returns the bounds of the runs, and how many events each user has."""
    bounds, totals = [0], np.zeros(0, np.int64)
    for run in _runs(batches):
        users = np.concatenate([batch[0] for batch in run])
        counts = np.bincount(users)
        order = counting_sort(users, bounds_of(counts))
        spill.append(np.concatenate(column)[order] for column in zip(*run, strict=True))
        run.clear()
        bounds.append(spill.length)
        totals = grow_to(totals, len(counts))
        totals[: len(counts)] += counts
    return bounds, totals


def _blocks(columns: list[Array], run_bounds: list[int], edges: Array) -> Iterator[Batch]:
    """The events of the users from each edge to the next."""
    cuts = np.zeros((len(edges), len(run_bounds) - 1), np.int64)
    for run, (start, stop) in enumerate(pairwise(run_bounds)):
        cuts[:, run] = start + columns[0][start:stop].searchsorted(edges.astype(np.int32))
        release_pages()
    for starts, stops in pairwise(cuts.tolist()):
        parts = list(map(slice, starts, stops))
        users, *events = (
            np.concatenate([column[:0], *(column[part] for part in parts)]) for column in columns
        )
        release_pages()
        yield users, Events(*events)


def load_events(corpus: Corpus, batches: Iterable[Batch], folder: Path | None, progress: Progress) -> None:
    """Give a corpus that has no events those that its `register` returned. Long columns go in `folder`."""
    blanks = (NO_ROWS, *Events.blank()), Events.blank(), HistoryEntries.blank()
    with spills(folder, *blanks) as (runs, all_events, all_entries):
        run_bounds, event_counts = _write_runs(batches, runs)
        event_counts = grow_to(event_counts, len(corpus.users))
        entry_counts, edges = np.zeros_like(event_counts), block_edges(event_counts)
        item_counts, lone_counts = corpus.histories.item_counts, corpus.histories.lone_counts
        blocks = _blocks(runs.read(), run_bounds, edges)
        for (first, stop), (users, events) in zip(pairwise(edges.tolist()), blocks, strict=True):
            sequences, histories = Sequences(), Histories(item_counts=item_counts, lone_counts=lone_counts)
            sequences.grow(stop - first)
            histories.grow(stop - first)
            histories.update(sequences, sequences.add(users - first, events))
            histories.compact()
            entry_counts[first:stop] = histories.lengths
            all_events.append(sequences.pool)  # new lists have no spare room, so this is compact too
            all_entries.append(histories.pool)
            progress("sorting interactions", all_events.length, runs.length)
        corpus.sequences.pack(event_counts, Events(*all_events.read()))
        corpus.histories.pack(entry_counts, HistoryEntries(*all_entries.read()))
        corpus.histories.longest = int(entry_counts.max(initial=0))
