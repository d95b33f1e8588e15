"""The two item rankings. They differ only in what is scored against and what is withheld."""

from collections.abc import Iterable

import numpy as np

from foldin.arrays import NO_ROWS, Array
from foldin.arrays.keytable import MISSING
from foldin.data.catalogue.catalogue import ALL_FIELDS
from foldin.data.catalogue.language import ID_FIELD
from foldin.data.catalogue.selections import Selection, select
from foldin.data.corpus import Corpus
from foldin.data.features import TEXT_FIELD
from foldin.errors import InvalidInput, NotFound
from foldin.model import Query
from foldin.ranking.boosts import Boosts
from foldin.ranking.caps import Caps
from foldin.ranking.context import NO_CONTEXT, Context
from foldin.ranking.explain import explanations
from foldin.ranking.rules import rules_of
from foldin.ranking.search import PageSearch
from foldin.retrieval.seen import seen_rows
from foldin.retrieval.shortlists import Shortlists
from foldin.schemas.queries import ItemQuery, Ranked, Ranking, RecommendQuery, SimilarQuery
from foldin.schemas.records import Record
from foldin.schemas.weights import USUAL_WEIGHTS, type_name
from foldin.snapshot import Snapshot


def known_item(corpus: Corpus, item_id: str) -> int:
    if (row := corpus.item_row(item_id)) == MISSING:
        raise NotFound(f'item "{item_id}" is unknown; create it first with POST /items', "item_id")
    return row


def _known_rows(corpus: Corpus, ids: list[str], skipped: list[str]) -> Array:
    """Adds the unknown ids to `skipped`."""
    rows = corpus.item_rows(ids)
    if len(unknown := np.flatnonzero(rows == MISSING)):
        skipped += [ids[at] for at in unknown.tolist()]
        return np.delete(rows, unknown)
    return rows


def recommend(snapshot: Snapshot, query: RecommendQuery, context: Context = NO_CONTEXT) -> Ranking:
    corpus = snapshot.corpus
    skipped: list[str] = []
    banned = session = _known_rows(corpus, query.item_ids, skipped) if query.item_ids else NO_ROWS
    user = MISSING if query.user_id is None else corpus.user_row(query.user_id)
    if user != MISSING:
        seen = seen_rows(corpus, user, query.exclude_seen)
        banned = np.concatenate((seen, session)) if len(session) else seen
    subject = snapshot.scorer.for_user(
        corpus, user, session, None if query.user is None else dict(query.user)
    )
    ranking = _ranking(snapshot, query, context, subject, snapshot.indexes.dot, banned, skipped)
    if isinstance(query.exclude_seen, list):
        for word in dict.fromkeys(query.exclude_seen):
            if (name := type_name(word)) not in USUAL_WEIGHTS and name not in corpus.types:
                warning = f'exclude_seen: no interaction has the type "{word}"'
                ranking.setdefault("warnings", []).append(warning)
    return ranking


def similar(snapshot: Snapshot, query: SimilarQuery, context: Context = NO_CONTEXT) -> Ranking:
    corpus, scorer = snapshot.corpus, snapshot.scorer
    if query.item_id is not None:
        row = known_item(corpus, query.item_id)
        subject = scorer.like_item(corpus, row)
    else:
        record: Record = dict(query.item or {})
        length, stored = len(record.get("vector") or ()), corpus.item_dense.shape[1]
        if length and stored and length != stored:
            cause = f"has {length:,} numbers, but the stored items' vectors have {stored:,}"
            raise InvalidInput(f"item.vector: {cause}", "item.vector")
        row = corpus.item_row(record["id"]) if "id" in record else MISSING
        subject = scorer.like_record(corpus, record)
    banned = NO_ROWS if row == MISSING else np.array([row], np.int32)
    return _ranking(snapshot, query, context, subject, snapshot.indexes.cosine, banned, [])


def _ranking(
    snapshot: Snapshot,
    query: ItemQuery,
    context: Context,
    subject: Query | None,
    shortlists: Shortlists | None,
    banned: Array,
    skipped: list[str],
) -> Ranking:
    corpus, catalogue = snapshot.corpus, snapshot.catalogue
    rules = rules_of(query, context)
    eligible = select(corpus, catalogue, rules.filter)
    if query.exclude:
        banned = np.concatenate((banned, _known_rows(corpus, query.exclude, skipped)))
    if context.placed:
        banned = np.concatenate((banned, _known_rows(corpus, list(context.placed), [])))
    search = PageSearch(snapshot, subject, None if query.exact else shortlists, eligible, banned)
    if query.candidates is not None:
        search.candidates = _known_rows(corpus, query.candidates, skipped)
    boosted = [(select(corpus, catalogue, condition), by) for condition, by in rules.boosts]
    if boosted:
        search.boosts = Boosts(boosted)
    if query.max_per:
        search.caps = Caps(catalogue, query.max_per)
    rows, scores = search.page(query.offset, query.n)

    items: list[Ranked] = [
        {"id": item_id, "score": score}
        for item_id, score in zip(corpus.item_ids.take(rows), scores.tolist(), strict=True)
    ]
    if query.fields:
        for item, fields in zip(items, catalogue.fields_of(rows, query.fields), strict=True):
            item["fields"] = fields
    if query.explain:
        for item, explanation in zip(items, explanations(snapshot, subject, rows, scores), strict=True):
            item["explanation"] = explanation
    ranking: Ranking = {
        "items": items,
        "model_version": snapshot.version,
        "source": "popular" if subject is None else "model",
    }
    if skipped:
        ranking["skipped"] = list(dict.fromkeys(skipped))
    if (eligible.absent_fields or boosted or query.max_per or query.fields) and (
        warnings := _warnings(snapshot, query, eligible, (selection for selection, _ in boosted), items)
    ):
        ranking["warnings"] = warnings
    return ranking


def _warnings(
    snapshot: Snapshot,
    query: ItemQuery,
    eligible: Selection,
    boosted: Iterable[Selection],
    items: list[Ranked],
) -> list[str]:
    count_values = snapshot.catalogue.count_values
    unreturned = (
        name
        for name in query.fields or ()
        if name not in (ALL_FIELDS, TEXT_FIELD, ID_FIELD)
        and not any(name in item["fields"] for item in items)
    )
    absent = {
        "filter": eligible.absent_fields,
        "boost": [name for selection in boosted for name in selection.absent_fields],
        "max_per": [name for name in query.max_per or () if not count_values(name)],
        "fields": [name for name in unreturned if not count_values(name)],
    }
    return [
        f'{rule}: no item has the field "{name}"'
        for rule, names in absent.items()
        for name in dict.fromkeys(names)
    ]
