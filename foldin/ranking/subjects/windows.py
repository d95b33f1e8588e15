"""`/popular` and `/trending`: counts of distinct users in windows of time."""

from foldin.data.corpus import Corpus
from foldin.ranking.subjects.subject import Notes, PrecomputedScores, Subject
from foldin.retrieval.windows import Window
from foldin.schemas.queries import PopularQuery, TrendingQuery
from foldin.snapshot import Snapshot

DAY = 86_400
SHORTEST = 1e-7  # seconds. No two times are closer, and the inverse of a far smaller number is infinite.


def window_of(corpus: Corpus, query: PopularQuery) -> Window:
    types = None if query.types is None else tuple(sorted(corpus.type_codes(query.types)))
    return Window(max(query.days * DAY, SHORTEST), types, type(query) is TrendingQuery)


def popular(snapshot: Snapshot, query: PopularQuery, notes: Notes) -> Subject:
    """Answers a TrendingQuery too."""
    notes.check_types("types", query.types or ())
    window = window_of(snapshot.corpus, query)
    scores, ceilings = snapshot.windows.scores(snapshot.corpus, window)
    term = "trend" if window.trending else "popularity"
    return Subject(PrecomputedScores(scores, ceilings, term), *notes.user_and_items(query))
