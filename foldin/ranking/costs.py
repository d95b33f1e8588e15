"""Which queries take long enough to be worth a thread of their own. Costs are rough, in seconds."""

import orjson

from foldin.arrays.keytable import MISSING
from foldin.data.catalogue.selections import column_cost, selection_cost
from foldin.ranking.boosts import MOST_BANDS
from foldin.ranking.rules import rules_of
from foldin.retrieval.shortlists import NARROW
from foldin.schemas.queries import FeatureQuery, ItemQuery, RecommendQuery, SimilarQuery
from foldin.snapshot import Snapshot

SLOW = 2e-3
COORDINATE_COST = 0.4e-9  # of a vector that is scored
ROW_COST = 0.5e-9  # of a pass over a mask or a column
ID_COST = 1.5e-6
PLACE_COST = 8e-6  # of each place down to the end of the page
TOUCH_COST = 10e-9
CHARACTER_COST = 0.1e-6
SEARCH_COST = 100e-6
LISTED_COST = 1e-6  # of each row in a plain shortlist; behind a rule it is about four times that


def is_slow(snapshot: Snapshot, query: ItemQuery | FeatureQuery) -> bool:
    corpus, dimension = snapshot.corpus, snapshot.scorer.dim
    # Not isinstance, which takes a microsecond on a model of another class.
    if type(query) is not RecommendQuery and type(query) is not SimilarQuery:
        scanned = len(corpus.features) + (0 if snapshot.indexes.dot else len(corpus.eligible))
        return 10 * SEARCH_COST + scanned * (dimension + 50) * COORDINATE_COST > SLOW
    if query.explain:
        return True
    catalogue, items = snapshot.catalogue, len(corpus.eligible)
    rules = rules_of(query)
    cost, scored = selection_cost(catalogue, rules.filter)
    cost += PLACE_COST * (query.offset + query.n) + ID_COST * len(query.exclude or ())
    for condition, _ in rules.boosts:
        cost += selection_cost(catalogue, condition)[0] + SEARCH_COST + ROW_COST * items
    for name in query.max_per or ():
        cost += column_cost(catalogue, name) + SEARCH_COST
    shortlists = snapshot.indexes.dot if type(query) is RecommendQuery else snapshot.indexes.cosine
    if query.candidates is not None:
        cost, scored = cost + ID_COST * len(query.candidates), len(query.candidates)
    elif shortlists and not query.exact and 2 ** len(rules.boosts) <= MOST_BANDS:
        searches = 1 + 4 * (bool(query.filter) + len(rules.boosts) + len(query.max_per or ()))
        cost, scored = cost + LISTED_COST * shortlists.width * searches, NARROW
    cost += (items if scored is None else scored) * dimension * COORDINATE_COST
    record = query.item if isinstance(query, SimilarQuery) else query.user
    if record:
        cost += CHARACTER_COST * len(orjson.dumps(record))
    if type(query) is RecommendQuery:
        cost += ID_COST * len(query.item_ids or ())
        if cost + TOUCH_COST * items > SLOW:  # otherwise no history can be long enough to matter
            user = MISSING if query.user_id is None else corpus.user_row(query.user_id)
            touches = (
                0 if user == MISSING else int(corpus.histories.stops[user] - corpus.histories.starts[user])
            )
            cost += TOUCH_COST * touches if touches or query.item_ids else ROW_COST * items
    return cost > SLOW
