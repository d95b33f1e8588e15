"""The one pipeline from a validated query to ranked items, for every item ranking."""

from typing import cast

import numpy as np

from foldin.arrays import NO_ROWS, Array
from foldin.arrays.keytable import MISSING
from foldin.data.catalogue.catalogue import ALL_FIELDS, VARIANTS, filterable, values_at
from foldin.data.catalogue.language import ID_FIELD, Value
from foldin.data.catalogue.selections import select
from foldin.data.features import TEXT_FIELD
from foldin.data.seen import seen_rows
from foldin.ranking.rules.boosts import Boosts
from foldin.ranking.rules.caps import Caps, members, with_seen_variants, with_variants
from foldin.ranking.rules.diversity import diversify, pool_size
from foldin.ranking.rules.freshness import impression_penalties
from foldin.ranking.rules.parsing import parse_rules
from foldin.ranking.search import PageSearch
from foldin.ranking.subjects import SUBJECTS
from foldin.ranking.subjects.subject import Notes, PrecomputedScores
from foldin.retrieval.picking import Ceilings
from foldin.schemas.queries import Explanation, Filter, ItemQuery, Ranked, Ranking
from foldin.snapshot import Snapshot


class _Counted(PrecomputedScores):
    """Puts the items that have no count last, where no boost can lift them."""

    def score(self, rows: Array) -> Array:
        scores = super().score(rows)
        scores[scores <= 0] = -np.inf
        return scores


class Ranker:
    """One query on one snapshot. It is valid until the snapshot changes, and can give several pages.

    `eligible` holds the items that are available and pass the filters. `banned` holds the rows that the
    query leaves out whatever their fields are.
    """

    def __init__(self, snapshot: Snapshot, query: ItemQuery, filter: Filter | None = None) -> None:
        """`filter` must hold beside the query's own."""
        corpus, catalogue = snapshot.corpus, snapshot.catalogue
        self._snapshot, self._query = snapshot, query
        self._notes = notes = Notes(corpus)
        self._subject = subject = SUBJECTS[type(query)](snapshot, query, notes)
        self.source = subject.scores.source
        rules = parse_rules(query, self._item_values, filter)
        self.eligible = select(corpus, catalogue, rules.filter)
        if self.eligible.warnings:
            notes.warnings += (f"filter: {warning}" for warning in self.eligible.warnings)
        self._boosts = None
        if rules.boosts:
            boosted = [(select(corpus, catalogue, condition), by) for condition, by in rules.boosts]
            notes.warnings += (f"boost: {warning}" for chosen, _ in boosted for warning in chosen.warnings)
            self._boosts = Boosts(boosted)
        self._max_per = query.max_per
        about, seen = subject.items, subject.seen
        if catalogue.variant_count:
            self._max_per, about = (query.max_per or {}) | {VARIANTS: 1}, with_variants(catalogue, about)
            if len(seen):
                seen = with_seen_variants(catalogue, seen, vars(query)["exclude_seen"])
            if subject.record and (group := subject.record.get("group")):
                about = np.concatenate((about, members(catalogue, group)))
        self.banned = joined(seen, about)
        if query.exclude:
            self.banned = joined(self.banned, notes.item_rows(query.exclude))
        self._candidates = subject.only
        if query.candidates is not None:
            self._candidates = _common(self._read_candidates(query.candidates), subject.only)
        self._penalties = None
        if corpus.has_impressions and subject.user != MISSING:
            self._penalties = impression_penalties(corpus, catalogue, subject.user)

    def _item_values(self, name: str) -> list[Value] | None:
        """What `{"$item": name}` stands for, or None if the ranking is about no item."""
        corpus, subject = self._snapshot.corpus, self._subject
        if subject.record is not None:
            own_id = {ID_FIELD: subject.record.get("id")} if name == ID_FIELD else {}
            values = values_at(filterable(subject.record) | own_id, name)
        elif named := getattr(self._query, "item_ids", None) or corpus.item_ids.take(subject.items):
            row = corpus.item_row(named[-1])
            values = [] if row == MISSING else self._snapshot.catalogue.values_named(corpus, row, name)
        else:
            return None
        if not values:
            self._notes.warnings.append(f'$item: the item has no value in the field "{name}"')
        return values

    def _read_candidates(self, ids: list[str]) -> Array:
        """A candidate that the user disliked is named in the answer, as an unknown one is."""
        corpus, user, rows = self._snapshot.corpus, self._subject.user, self._notes.item_rows(ids)
        if user != MISSING and len(disliked := seen_rows(corpus, user, False)):
            self._notes.skipped += corpus.item_ids.take(rows[np.isin(rows, disliked)])
        return rows

    def page(
        self,
        offset: int,
        n: int,
        *,
        banned: Array = NO_ROWS,
        taken: Array = NO_ROWS,
        candidates: Array | None = None,
        counted: bool = False,
    ) -> tuple[Array, Array]:
        """Rows and their scores, best first.

        `banned` rows are left out. So are `taken` rows, which are in the answer already and so also count
        toward `group` and `max_per`. `candidates` narrows the query's own. `counted` ends a ranking by
        counts with the last item that has one.
        """
        snapshot, query = self._snapshot, self._query
        caps = Caps(snapshot.catalogue, self._max_per) if self._max_per else None
        if len(taken):
            banned = joined(banned, with_variants(snapshot.catalogue, taken))
            if caps:
                caps.count(taken)
        own = self._subject.scores
        if counted:
            own = _Counted(own.scan(), cast(Ceilings, own.ceilings))
        search = PageSearch(
            *(snapshot, own, self.eligible, joined(self.banned, banned), query.exact),
            *(_common(candidates, self._candidates), self._penalties, self._boosts, caps),
        )
        if not (query.diversity or counted):
            return search.page(offset, n)
        rows, scores = search.page(0, max(offset + n, pool_size(query.diversity) if query.diversity else 0))
        if counted:
            rows, scores = rows[scores > -np.inf], scores[scores > -np.inf]
        if query.diversity:
            rows, scores = diversify(snapshot, rows, scores, query.diversity, offset + n)
        return rows[offset:], scores[offset:]

    def answer(self, rows: Array, scores: Array) -> Ranking:
        snapshot, query, notes = self._snapshot, self._query, self._notes
        items: list[Ranked] = [
            {"id": item_id, "score": score}
            for item_id, score in zip(snapshot.corpus.item_ids.take(rows), scores.tolist(), strict=True)
        ]
        if query.fields:
            for item, fields in zip(items, snapshot.catalogue.fields_of(rows, query.fields), strict=True):
                item["fields"] = fields
        if query.explain:
            for item, explanation in zip(items, self._explain(rows, scores), strict=True):
                item["explanation"] = explanation
        ranking: Ranking = {"items": items, "model_version": snapshot.version, "source": self.source}
        if notes.skipped:
            ranking["skipped"] = list(dict.fromkeys(notes.skipped))
        if (notes.warnings or query.max_per or query.fields) and (warnings := self._warnings(items)):
            ranking["warnings"] = warnings
        return ranking

    def _warnings(self, items: list[Ranked]) -> list[str]:
        """The query's likely mistakes."""
        query, count_values = self._query, self._snapshot.catalogue.count_values
        unreturned = (
            name
            for name in query.fields or ()
            if name not in (ALL_FIELDS, TEXT_FIELD, ID_FIELD)
            and not any(name in item["fields"] for item in items)
        )
        absent = (
            f'{parameter}: no item has the field "{name}"'
            for parameter, names in (("max_per", query.max_per or ()), ("fields", unreturned))
            for name in names
            if not count_values(name)
        )
        return list(dict.fromkeys([*self._notes.warnings, *absent]))

    def _explain(self, rows: Array, scores: Array) -> list[Explanation]:
        """The subject's own terms, and one more for each rule that changed a score."""
        own = self._subject.scores
        plain = own.score(rows)
        fresh = self._penalties.apply(rows, plain, own.are_log_odds) if self._penalties else plain
        boosted = self._boosts.apply(rows, fresh) if self._boosts else fresh
        changes = {"ignored": fresh - plain, "boost": boosted - fresh}
        if self._query.diversity:
            changes["diversity"] = scores - boosted
        explanations = own.explain(rows)
        for term, amounts in changes.items():
            for explanation, amount in zip(explanations, amounts.tolist(), strict=True):
                if amount:
                    explanation["terms"][term] = amount
        return explanations


def joined(rows: Array, more: Array) -> Array:
    """One list of rows after another. Nothing is copied if either is empty."""
    return np.concatenate((rows, more)) if len(rows) and len(more) else rows if len(rows) else more


def _common(rows: Array | None, others: Array | None) -> Array | None:
    """The rows that are in both, where None stands for all."""
    if rows is None or others is None:
        return others if rows is None else rows
    return np.intersect1d(rows, others).astype(np.int32)
